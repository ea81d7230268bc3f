"""Tell a hung engine from a slow one, and space out the restarts of a failing one."""

import tenacity

# An engine is busy above this share of the CPU that it may use. One that waits for a
# lock or is stopped uses far less.
_BUSY = 0.1
_BUSY_PATIENCE = 6

# The first restart comes at once, the second after half a second.
_PAUSES = tenacity.wait_chain(tenacity.wait_none(), tenacity.wait_exponential(0.25, 30))
_STABLE_SECONDS = 60


class Watchdog:
    def __init__(self, timeout: float, now: float) -> None:
        self._timeout = timeout
        self._progress_at = now
        self._seen: tuple[object, int | None, int] = (None, None, 0)

    def observe(
        self, now: float, beat: object, taken: int | None, delivered: int
    ) -> None:
        """``beat`` changes while the engine lives; ``taken`` while it reads frames.

        ``delivered`` counts the frames sent to it.
        """
        last_beat, last_taken, last_delivered = self._seen
        reading = taken is None or taken != last_taken or delivered == last_delivered
        if beat != last_beat and reading:
            self._progress_at = now
            self._seen = beat, taken, delivered

    def silence(self, now: float) -> float:
        return now - self._progress_at

    def is_hung(self, now: float, cpu: float) -> bool:
        patience = _BUSY_PATIENCE if cpu >= _BUSY else 1
        return self.silence(now) > self._timeout * patience


class Backoff:
    def __init__(self) -> None:
        self._failures = tenacity.RetryCallState(tenacity.Retrying(), None, (), {})

    def after(self, seconds_up: float) -> float:
        """How long to wait before the next start."""
        if seconds_up >= _STABLE_SECONDS:
            self._failures.attempt_number = 1
        pause = _PAUSES(self._failures)
        self._failures.prepare_for_next_attempt()
        return pause
