"""Which project is served next. It has no clock and no threads of its own."""

import math

# A pass that takes longer marks its project as slow, until one does not.
SLOW_SECONDS = 5
_LONGEST_PAUSE = 60


class Schedule:
    """One pass at a time for each project, and places that slow ones cannot take."""

    def __init__(self, places: int, debounce: float) -> None:
        self._places = places
        self._debounce = debounce
        self._due: dict[str, float] = {}
        # Those that only a resync asked for. They yield to real changes.
        self._routine: set[str] = set()
        self._started: dict[str, float] = {}
        # When each of the projects that were served just now may be served again.
        self._resting: dict[str, float] = {}
        self._slow: set[str] = set()
        self._failures: dict[str, int] = {}

    @property
    def idle(self) -> bool:
        return not self._started

    def changed(self, project: str, now: float) -> None:
        """A quiet project is served at once, and a busy one once for many events.

        Later events do not put the pass off, or a busy project would get none.
        """
        self._routine.discard(project)
        self._no_later_than(project, max(now, self._resting.get(project, now)))

    def resync(self, project: str, now: float) -> None:
        if project not in self._due:
            self._routine.add(project)
            self._due[project] = now

    def start(self, now: float) -> str | None:
        """The project to serve now, if there is one and a place for it."""
        ready = [project for project in self._startable() if self._due[project] <= now]
        if not ready:
            return None
        project = min(ready, key=lambda p: (p in self._routine, self._due[p]))
        del self._due[project]
        self._routine.discard(project)
        self._started[project] = now
        self._resting = {p: until for p, until in self._resting.items() if until > now}
        self._resting[project] = now + self._debounce
        return project

    def finish(self, project: str, now: float, failed: bool = False) -> None:
        if now - self._started.pop(project) > SLOW_SECONDS:
            self._slow.add(project)
        else:
            self._slow.discard(project)
        failures = self._failures.pop(project, 0)
        if failed:
            self._failures[project] = failures + 1
            pause = min(2 ** min(failures, 10), _LONGEST_PAUSE)
            self._no_later_than(project, now + pause)

    def next_start(self) -> float:
        """When `start` will have an answer, unless something happens before."""
        return min((self._due[p] for p in self._startable()), default=math.inf)

    def _no_later_than(self, project: str, time: float) -> None:
        self._due[project] = min(self._due.get(project, math.inf), time)

    def _startable(self) -> list[str]:
        if len(self._started) >= self._places:
            return []
        crowded = len(self._slow & self._started.keys()) >= self._places // 2
        return [
            project
            for project in self._due
            if project not in self._started and not (crowded and project in self._slow)
        ]
