"""One pass over one project: bring each policy's contracts and status up to date."""

import contextlib
import logging
from collections.abc import Collection, Iterable

from openstack import exceptions

from flowtap.client.api import Client
from flowtap.client.resources import FlowTapPolicy
from ftc.cloud import books, contracts, inventory
from ftc.cloud.apply import apply
from ftc.cloud.session import failing_as
from ftc.compile.contract import Stored
from ftc.errors import CloudError, FtcError
from ftc.language import schema
from ftc.language.diagnostics import PolicyError
from ftc.language.values import Row
from ftc.scope import Scope
from ftc.serve import status
from ftc.serve.status import Standing
from ftc.stored.evaluator import Evaluator, Text
from ftc.stored.policies import Mode

LOG = logging.getLogger(__name__)

_LISTED = ["id", "project_id", "revision_number", *Standing._fields]
_PORT_STATUS = schema.TABLES[schema.PORTS].index("status")


class Project:
    """Remembers only what can be worked out again, so any worker can take over."""

    def __init__(self, client: Client, project_id: str, keep: float) -> None:
        self._client = client
        # A member's view and rights, although the token is an admin's.
        self._scope = Scope(project_id)
        self._keep = keep
        self._texts: dict[str, Text] = {}
        self._evaluators: dict[str, Evaluator] = {}
        self._facts: dict[str, list[Row]] = {}
        # The policies that this pass has applied.
        self._applied: set[str] = set()

    @property
    def has_policies(self) -> bool:
        return bool(self._texts)

    def serve(self) -> bool:
        """False, or a `CloudError`, means that it should soon be tried again."""
        shown = self._read_policies()
        if not shown:
            return True
        self._evaluators = {
            id: evaluator
            for id, evaluator in self._evaluators.items()
            if id in shown
            and evaluator.is_current(self._texts[id], self._texts.values())
        }
        # Before the facts, which then have all of these ports as they are bound.
        with failing_as("list the new ports"):
            unjudged = self._client.unjudged_ports(self._scope.project_id or "")
        self._applied = set()
        try:
            # At once, rather than the ports again for each policy that adds a table.
            with contextlib.suppress(FtcError):
                if known := self._evaluators.values():
                    self._fetch(table for e in known for table in e.compiled.tables)
            done = [self._serve(shown[id]) for id in sorted(shown, key=self._urgency)]
        finally:
            self._facts = {}
        enforcing = {p.id for p in self._texts.values() if p.mode != Mode.AUDIT}
        if unjudged and enforcing <= self._applied:
            with failing_as("release the new ports"):
                self._client.report_judged_ports(unjudged)
        return all(done)

    def _read_policies(self) -> dict[str, FlowTapPolicy]:
        shown, texts = {}, {}
        with failing_as("read the policies"):
            for policy in self._client.policies(
                project_id=self._scope.project_id, fields=_LISTED
            ):
                if not self._scope.holds(policy.project_id):
                    continue
                text = self._texts.get(policy.id)
                if text is None or text.revision != policy.revision_number:
                    try:
                        policy = p = self._client.get_policy(policy)
                    except exceptions.NotFoundException:
                        continue
                    text = Text(p.id, p.revision_number, p.name, p.mode, p.text)
                shown[policy.id], texts[policy.id] = policy, text
        self._texts = texts
        return shown

    def _urgency(self, id: str) -> tuple[bool, bool]:
        """What is known to work goes first, so that a runaway cannot hold it up."""
        evaluator = self._evaluators.get(id)
        return bool(evaluator and evaluator.failing), evaluator is None

    def _serve(self, shown: FlowTapPolicy) -> bool:
        policy = self._texts[shown.id]
        existing: list[Stored] = []
        done = True
        try:
            existing = contracts.owned(self._client, self._scope, [policy.id])
            standing = self._enforce(policy, existing)
        except CloudError as error:
            LOG.warning("Policy %s: %s", policy.id, error)
            standing = status.of_failure(
                f"ftc serve {error.summary}, and will try again."
            )
            done = False
        except FtcError as error:
            standing = status.of_failure(_cause(error), existing, self._running_ports())
        except Exception:
            LOG.exception("Policy %s met a fault in ftc", policy.id)
            standing = status.of_failure("ftc serve failed; its log has the cause.")
            done = False
        if standing != (shown.status, shown.status_detail, shown.uncovered):
            self._report(policy, standing)
        return done

    def _enforce(self, policy: Text, existing: Collection[Stored]) -> Standing:
        if policy.id not in self._evaluators:
            project = self._texts.values()
            self._evaluators[policy.id] = Evaluator(policy, project, self._keep)
        evaluator = self._evaluators[policy.id]
        compiled = evaluator.compiled
        self._fetch(compiled.tables)
        had = books.owned(self._client, self._scope, [policy.id])
        said, changes = evaluator.plan(self._facts, existing, self._scope, had)
        # No waiting: a contract's new status brings the next pass.
        outcome = apply(self._client, changes, timeout=0)
        self._applied.add(policy.id)
        counts = [len(outcome.created), len(outcome.updated), len(outcome.deleted)]
        if any(counts):
            LOG.info(
                "Policy %s: %d created, %d updated, %d deleted", policy.id, *counts
            )
        return status.of_contracts(
            [*changes.unchanged, *outcome.updated, *outcome.created],
            outcome.uncovered,
            self._running_ports(),
            [
                *said.warnings,
                *(f"not run: {action}" for action in said.not_executed),
                *(f"warning: {each.in_one_line()}" for each in compiled.warnings),
            ],
            said.absent,
        )

    def _fetch(self, tables: Iterable[str]) -> None:
        if missing := {*tables, schema.PORTS} - self._facts.keys():
            self._facts |= inventory.fetch(
                self._client.connection, missing, self._scope, for_plan=not self._facts
            )

    def _running_ports(self) -> set[str]:
        ports = self._facts.get(schema.PORTS, ())
        return {str(port[0]) for port in ports if port[_PORT_STATUS] == "ACTIVE"}

    def _report(self, policy: Text, standing: Standing) -> None:
        # A policy that has changed or gone meanwhile has its own notification.
        overtaken = exceptions.ConflictException, exceptions.NotFoundException
        with failing_as("report a status"), contextlib.suppress(*overtaken):
            self._client.report_policy_status(
                policy.id, policy.revision, **standing._asdict()
            )
            LOG.info("Policy %s is %s", policy.id, standing.status)


def _cause(error: FtcError) -> str:
    if isinstance(error, PolicyError):
        return "\n".join(each.in_one_line() for each in error.errors)
    return str(error)
