"""A gate's inspectors: the light ones, and a process for each project and other one."""

import logging
import time
from collections.abc import Iterable, Sequence

from flowtap.monitor.gate.assignments import Assignment
from flowtap.monitor.gate.inspectors import remote
from flowtap.monitor.gate.inspectors.base import Ends, Spec
from flowtap.monitor.gate.inspectors.chain import Chain, Link
from flowtap.monitor.gate.inspectors.payloads import Payloads
from flowtap.monitor.gate.inspectors.remote import Poll, Remote

LOG = logging.getLogger(__name__)

_RESTART_SECONDS = 1


class Staff:
    def __init__(self, specs: Sequence[Spec], poll: Poll, stall_seconds: float) -> None:
        self._poll, self._stall_seconds = poll, stall_seconds
        self._light = {spec.name: spec.make() for spec in specs if spec.is_light}
        self._heavy = {spec.name: spec for spec in specs if not spec.is_light}
        for spec in self._heavy.values():
            remote.try_out(spec)
        self._payloads: dict[str, Payloads] = {}
        # By project and name.
        self._remotes: dict[tuple[str, str], Remote] = {}
        self._started: dict[tuple[str, str], float] = {}

    def load(self, assignments: Iterable[Assignment]) -> None:
        wanted = {
            (assignment.project_id, name)
            for assignment in assignments
            for rules in assignment.rules
            for name in rules.inspectors
            if name in self._heavy
        }
        for key in self._started.keys() - wanted:
            del self._started[key]
            if unwanted := self._remotes.pop(key, None):
                unwanted.stop("no rule names it")
        for project in self._payloads.keys() - {project for project, _ in wanted}:
            self._payloads.pop(project).close()
        for key in wanted - self._started.keys():
            self._start(key)

    def _start(self, key: tuple[str, str]) -> None:
        project, name = key
        self._started[key] = time.monotonic()
        self._remotes.pop(key, None)
        try:
            if project not in self._payloads:
                self._payloads[project] = Payloads()
            self._remotes[key] = Remote(
                self._heavy[name],
                self._payloads[project],
                self._poll,
                self._stall_seconds,
            )
        except OSError as error:
            LOG.error("cannot start the inspector %s: %s", name, error)

    def tick(self, seconds: float) -> None:
        for key, started in list(self._started.items()):
            if (each := self._remotes.get(key)) and not each.fault:
                each.tick(seconds)
            elif time.monotonic() > started + _RESTART_SECONDS:
                self._start(key)

    def chain(self, project: str, names: Sequence[str], ends: Ends) -> Chain:
        links = [
            Link(name, self._light.get(name), self._remotes.get((project, name)))
            for name in names
        ]
        return Chain(links, ends, self._payloads.get(project))

    def close(self) -> None:
        self.load(())
