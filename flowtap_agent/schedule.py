"""Say when each of the enforcer's recurring chores is due."""

import time
from collections.abc import Callable

# A chore that reads many flows takes at most one part in so many of the time.
_DUTY = 20


class Chore:
    """It is due at once, and then at each interval."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._due = 0.0

    @property
    def seconds_left(self) -> float:
        return self._due - time.monotonic()

    def put_off(self) -> None:
        self._due = time.monotonic() + self._interval

    def take_turn(self) -> bool:
        """Whether it is due. If so, the caller does it now."""
        if is_due := self.seconds_left <= 0:
            self.put_off()
        return is_due

    def run_sparingly(self, work: Callable[[], None]) -> None:
        """Do the work if it is due, and rest longer after work that took long."""
        if self.take_turn():
            start = time.monotonic()
            work()
            self._due = max(self._due, start + (time.monotonic() - start) * _DUTY)
