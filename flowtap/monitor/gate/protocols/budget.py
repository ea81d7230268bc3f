"""What each port and each project may use of the judge's memory and time.

Time is estimated from the size of the work, not measured, so that the same traffic
always gets the same verdict. Only work that a few bytes can make large is charged.
"""

from flowtap.monitor.gate.protocols.findings import OverLimit

MIB = 2**20
PORT_BYTES = 32 * MIB
PROJECT_BYTES = 128 * MIB
ALL_BYTES = 1024 * MIB
# Seconds of work: what is earned each second, and what can be saved up. A burst
# must end well before the member's missed probes would count as its death.
PORT_RATE, PORT_BURST = 0.25, 0.5
ALL_RATE, PROJECT_BURST = 0.5, 0.8
# No more than a frame costs anyway. So a client that uses up a service's share
# does not stop its small requests.
FREE_SECONDS = 1e-4
# Such small pieces are charged after all when one call has so much of them.
FREE_CALL_SECONDS = 0.05
# To cut one MySQL message or AMQP frame from its stream.
MESSAGE_SECONDS = 5e-6


class Budget:
    """A project's, or a port's within its project's."""

    def __init__(self, project: "Budget | None" = None) -> None:
        self._levels = (self, project) if project else (self,)
        self._owner = "port" if project else "project"
        self._most = PORT_BYTES if project else PROJECT_BYTES
        self._rate = PORT_RATE if project else ALL_RATE
        self._burst = self._seconds = PORT_BURST if project else PROJECT_BURST
        self._earned_at = 0.0
        self.held = 0

    def share(self, projects: int) -> None:
        """Take a project's equal part of the member."""
        self._most = min(PROJECT_BYTES, ALL_BYTES // projects)
        self._rate = ALL_RATE / projects

    def hold(self, size: int) -> None:
        """Take memory, or with a negative size give it back."""
        for level in self._levels:
            if size > 0 and level.held + size > level._most:
                raise OverLimit(
                    f"the {level._owner}'s open connections and requests need more "
                    f"than {level._most // 1024} KiB at the monitor"
                )
        for level in self._levels:
            level.held += size

    def work(self, seconds: float, now: float) -> None:
        """Ask before the work. It may overdraw, so that any one piece can be done."""
        for level in self._levels:
            earned = max(0.0, now - level._earned_at) * level._rate
            level._seconds = min(level._burst, level._seconds + earned)
            level._earned_at = now
            if level._seconds <= 0:
                raise OverLimit(
                    f"the {level._owner} sends large or ever new requests faster "
                    "than its share of the monitor can read them"
                )
        for level in self._levels:
            level._seconds -= seconds


class Meter:
    """A budget, and the time of the call that is being answered."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.now = 0.0
        self._small = 0.0

    def begin_call(self, now: float) -> None:
        self.now, self._small = now, 0.0

    def work(self, seconds: float) -> None:
        if seconds >= FREE_SECONDS:
            self.budget.work(seconds, self.now)
            return
        self._small += seconds
        if self._small >= FREE_CALL_SECONDS:
            self.budget.work(self._small, self.now)
            self._small = 0.0
