"""What a port and a project may hold in memory, and how long one call may take.

Time is estimated from the size of the work, not measured, so that the same bytes
always get the same verdict. Nothing is refused for its rate: the caller shares the
time between projects, which it can do only if every call is short.
"""

from collections.abc import Callable
from typing import Final

from flowtap.monitor.gate.protocols.findings import OverLimit

MIB: Final = 2**20
PORT_BYTES: Final = 32 * MIB
PROJECT_BYTES: Final = 128 * MIB
ALL_BYTES: Final = 1024 * MIB
CALL_SECONDS: Final = 0.5


class Budget:
    """A project's memory, or a port's within its project's."""

    def __init__(self, project: "Budget | None" = None) -> None:
        self._project = project
        self._most = PORT_BYTES if project else PROJECT_BYTES
        self.held = 0

    def share(self, projects: int) -> None:
        """Take a project's equal part of the member."""
        self._most = min(PROJECT_BYTES, ALL_BYTES // projects)

    def hold(self, size: int) -> None:
        """Take memory, or with a negative size give it back."""
        if size > 0 and self.held + size > self._most:
            owner = "port" if self._project else "project"
            raise OverLimit(
                f"the {owner}'s open connections and requests need more than "
                f"{self._most // 1024} KiB at the monitor; keep fewer open at once"
            )
        if self._project is not None:
            self._project.hold(size)
        self.held += size


class Meter:
    """A port's budget, and the call that is being answered."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.now = 0.0
        self._seconds = 0.0
        #: An inspector's, who is given each HTTP request's method, target, headers and
        #: body.
        self.onlooker: Callable[..., None] | None = None

    def begin_call(self, now: float) -> None:
        self.now = now
        self._seconds = 0.0

    def work(self, seconds: float) -> None:
        """Ask before work that a few bytes can make large.

        It may overdraw, so that any one piece can be done.
        """
        if self._seconds > CALL_SECONDS:
            raise OverLimit(
                "the requests that were sent together take too long to judge; "
                "send fewer at once, or give the port fewer rules with patterns"
            )
        self._seconds += seconds
