"""Notice changes in the policy and in the project, and pass them on."""

import time
from collections.abc import Callable
from typing import NamedTuple

from flowtap.pods.cloud.project import Project
from flowtap.pods.policy import PolicyFiles
from ftc.engine.evaluation import Facts
from ftc.language import schema
from ftc.language.program import Program

# Kubelets pass a new policy on at different times, and until then a node reads the
# tables of the old one.
_LINGER_SECONDS = 600


class Inputs(NamedTuple):
    program: Program
    #: The cloud's tables that it takes to plan it.
    facts: Facts
    #: Those that the nodes need.
    published: Facts


class Follower:
    def __init__(
        self, files: PolicyFiles, project: Project, changed: Callable[[], None]
    ) -> None:
        self._files, self._project, self._changed = files, project, changed
        self._needed_at: dict[str, float] = {}
        self._marks: dict[str, str] = {}
        #: The last that were read whole. For any thread.
        self.inputs: Inputs | None = None

    def step(self) -> None:
        self._files.refresh()
        program, now = self._files.program, time.monotonic()
        needed = program.datasource_tables - schema.CLUSTER_TABLES
        recent = (t for t, at in self._needed_at.items() if now - at < _LINGER_SECONDS)
        names = needed.union(recent)
        marks = self._project.marks()
        facts = self._project.tables(names, marks)
        self._needed_at |= dict.fromkeys(needed, now)
        planned = needed | schema.MONITOR_TABLES | {schema.PORTS}
        inputs = Inputs(
            program,
            {table: facts[table] for table in planned},
            {table: facts[table] for table in names},
        )
        if (inputs, marks) != (self.inputs, self._marks):
            self.inputs, self._marks = inputs, marks
            self._changed()
