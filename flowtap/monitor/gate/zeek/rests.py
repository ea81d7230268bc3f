"""After a project's costly batch, leave the inspector to the others for as long.

An inspector cannot be interrupted, and a client sends its next request only once the
last is answered. Taking turns would thus give it one request for each costly batch.
"""

from typing import Final

#: A batch that takes longer than this is costly. It is also how long an inspector
#: stands idle for the others' next request, before every rest ends.
NOTICEABLE_SECONDS: Final = 0.02


class Rests:
    """Projects go by their lanes' numbers, and times by one monotonic clock."""

    def __init__(self) -> None:
        self._ends: dict[int, float] = {}
        self._last_answer = 0.0

    def __contains__(self, project: int) -> bool:
        """Whether its last batch was costly."""
        return project in self._ends

    def note(self, project: int, took: float, now: float, is_alone: bool) -> None:
        """The inspector has answered for a batch."""
        self._last_answer = now
        self._ends.pop(project, None)
        if took > NOTICEABLE_SECONDS:
            self._ends[project] = now if is_alone else now + took

    def left(self, project: int, now: float, is_idle: bool) -> float:
        """The seconds until the project may have its next batch."""
        end = self._ends.get(project, now)
        if is_idle:
            end = min(end, self._last_answer + NOTICEABLE_SECONDS)
        return max(end - now, 0.0)
