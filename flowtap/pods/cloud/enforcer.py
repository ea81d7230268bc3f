"""Give the project's ports the contracts and addresses that the policy asks for."""

import functools
import logging
from collections.abc import Iterable

from flowtap.model.alert import printable
from flowtap.model.rules import Mode
from flowtap.pods.cloud.cluster import ClusterTables
from flowtap.pods.cloud.follower import Follower
from flowtap.pods.cloud.project import Kept, Project
from ftc.cloud.apply import apply
from ftc.compile import audit, plan, safeguard, verdict
from ftc.compile.books import StoredBook
from ftc.compile.contract import Stored
from ftc.compile.verdict import Verdict
from ftc.engine.evaluation import Facts
from ftc.language.program import Program

LOG = logging.getLogger(__name__)

#: What was refused, as for a quota, is asked for again after this long.
RETRY_SECONDS = 30


class Enforcer:
    def __init__(
        self, follower: Follower, cluster: ClusterTables, project: Project, mode: Mode
    ) -> None:
        self._follower, self._cluster, self._project = follower, cluster, project
        self._mode = mode
        self._said = Kept[Verdict](RETRY_SECONDS)
        self._applied = Kept[None](RETRY_SECONDS)
        self._notes: set[str] = set()

    def step(self) -> None:
        """Nothing changes until both the cloud and the cluster have been read whole."""
        if not (inputs := self._follower.inputs):
            return
        program = inputs.program
        if (of_cluster := self._cluster.facts(program.datasource_tables)) is None:
            return
        facts = {**inputs.facts, **of_cluster}
        said = self._said.get((program, facts), lambda: self._decide(program, facts))
        owned = self._project.owned()
        self._applied.get(
            (program, facts, owned), lambda: self._apply(program, facts, said, *owned)
        )

    def _owners(self, program: Program) -> dict[str, str]:
        # One for all files, so that a file which is removed takes its contracts along.
        return self._project.scope.owners(program.policies, self._project.owner)

    def _decide(self, program: Program, facts: Facts) -> Verdict:
        said = verdict.decide(program, facts, self._owners(program))
        return audit.of(said) if self._mode is Mode.AUDIT else said

    def _apply(
        self,
        program: Program,
        facts: Facts,
        said: Verdict,
        existing: list[Stored],
        books: list[StoredBook],
    ) -> None:
        owners = self._owners(program)
        find = functools.partial(safeguard.slips, program, facts, owners, None)
        said = safeguard.outlast_slips(said, existing, find)
        changes = plan.make(said, existing, facts, self._project.scope, books)
        # No waiting: a contract's new status changes a mark, and so brings a step.
        done = apply(self._project.client, changes, timeout=0)
        counts = len(done.created), len(done.updated), len(done.deleted)
        if any(counts):
            LOG.info("Contracts: %d created, %d updated, %d deleted", *counts)
        uncovered = (
            f"Port {u.port_id} is not covered: {u.reason}" for u in done.uncovered
        )
        self._note((*said.warnings, *uncovered))

    def _note(self, lines: Iterable[str]) -> None:
        old, self._notes = self._notes, set(lines)
        for line in sorted(self._notes - old):
            LOG.warning("%s", printable(line))
