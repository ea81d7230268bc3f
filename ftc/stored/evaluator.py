"""Compile and evaluate one stored policy, doing nothing twice."""

import hashlib
import time
from collections.abc import Collection
from typing import NamedTuple

from ftc import sandbox
from ftc.compile import plan, safeguard
from ftc.compile.books import StoredBook
from ftc.compile.contract import Stored
from ftc.compile.verdict import Verdict
from ftc.engine.evaluation import Facts
from ftc.errors import FtcError, LimitError
from ftc.language import schema
from ftc.language.diagnostics import PolicyError
from ftc.language.program import as_prefix
from ftc.scope import Scope
from ftc.stored import confined, trial

# A policy that ran into a limit rests for this many times as long as that took.
_REST = 10


class Text(NamedTuple):
    """A policy at one revision."""

    id: str
    revision: int
    name: str
    mode: str
    text: str


class Evaluator:
    def __init__(self, policy: Text, project: Collection[Text], keep: float) -> None:
        """A verdict is reused for ``keep`` seconds, as a policy may read the clock."""
        self.policy = policy
        others = {p.name: p.text for p in project if p.name and p.id != policy.id}
        try:
            self.compiled = sandbox.call(
                confined.compile_, (policy.name, policy.text, others)
            )
        except LimitError:
            message = "with the policies that it reads, it is too large to compile"
            self.compiled = confined.Compiled(None, FtcError(message))
        self._inputs = self._relevant(project)
        self._keep = keep
        self._until = 0.0
        self._digest = b""
        self._result: Verdict | FtcError | None = None
        self._resting = False

    def is_current(self, policy: Text, project: Collection[Text]) -> bool:
        return policy == self.policy and self._relevant(project) == self._inputs

    @property
    def failing(self) -> bool:
        return isinstance(self._result, FtcError)

    def plan(
        self,
        facts: Facts,
        existing: Collection[Stored],
        scope: Scope,
        books: Collection[StoredBook] = (),
    ) -> tuple[Verdict, plan.Plan]:
        """Raises `FtcError`."""
        # An empty text is more often a failed copy than a wish to stop watching.
        if self.compiled.empty and existing:
            raise FtcError(trial.EMPTY)
        inputs = self.compiled.program, self._used(facts), self.policy.id
        said = safeguard.outlast_slips(
            self.decide(facts),
            existing,
            lambda olds: sandbox.call(confined.slips, (*inputs, olds)),
        )
        # Not the tags that another policy has had fetched, which come and go.
        known = {**inputs[1], schema.PORTS: facts[schema.PORTS]}
        return said, plan.make(said, existing, known, scope, books)

    def _used(self, facts: Facts) -> Facts:
        tables = self.compiled.tables | (schema.MONITOR_TABLES & facts.keys())
        return {table: facts[table] for table in sorted(tables)}

    def decide(self, facts: Facts) -> Verdict:
        """Raises `FtcError`."""
        if self.compiled.error:
            raise self.compiled.error.with_traceback(None)
        used = self._used(facts)
        digest = hashlib.sha256(repr(used).encode()).digest()
        if time.monotonic() >= self._until or not (
            self._resting or digest == self._digest
        ):
            self._evaluate(used)
            self._digest = digest
        assert self._result is not None
        if isinstance(self._result, FtcError):
            # Its traceback would otherwise grow with each pass.
            raise self._result.with_traceback(None)
        return self._result

    def _evaluate(self, facts: Facts) -> None:
        began = time.monotonic()
        arguments = (self.compiled.program, facts, self.policy.id, self.policy.mode)
        self._resting, self._until = False, began + self._keep
        try:
            self._result = sandbox.call(confined.decide, arguments)
        except FtcError as error:
            self._result = error
            # A mistake in the rules may be mended by the very next change of a tag.
            if not isinstance(error, PolicyError) or any(
                each.code == "limit" for each in error.errors
            ):
                self._resting = True
                self._until = began + (time.monotonic() - began) * (1 + _REST)

    def _relevant(self, project: Collection[Text]) -> set[Text]:
        wanted = self.compiled.consulted
        return {p for p in project if wanted is None or as_prefix(p.name) in wanted}
