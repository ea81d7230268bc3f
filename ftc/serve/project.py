"""One pass over one project: bring each policy's contracts and status up to date."""

import contextlib
import logging
import time
from collections.abc import Iterable

from openstack import exceptions

from flowtap.client.api import Client
from flowtap.client.resources import FlowTapPolicy
from ftc import sandbox
from ftc.cloud import inventory
from ftc.cloud.apply import apply
from ftc.cloud.session import failing_as
from ftc.compile.books import peers
from ftc.compile.contract import Uncovered
from ftc.compile.verdict import Verdict
from ftc.errors import CloudError, FtcError
from ftc.language import schema
from ftc.language.diagnostics import PolicyError
from ftc.language.values import Row
from ftc.scope import Scope
from ftc.serve import settled, status
from ftc.serve.mirror import Mirror, News
from ftc.serve.settled import Settled
from ftc.serve.status import Census, Standing
from ftc.stored.evaluator import Evaluator, Text
from ftc.stored.policies import Mode
from ftc.stored.roster import Roster

LOG = logging.getLogger(__name__)

_LISTED = ["id", "project_id", "revision_number", *Standing._fields]


class Project:
    """Remembers only what can be worked out again, so any worker can take over."""

    def __init__(self, client: Client, project_id: str, resync_interval: float) -> None:
        self._client = client
        # A member's view and rights, although the token is an admin's.
        self._scope = Scope(project_id)
        self._resync_interval = resync_interval
        self._mirror = Mirror(client, project_id)
        self._settled: dict[str, Settled] = {}
        # When every policy is next evaluated, whatever has changed.
        self._settled_until = 0.0
        self._texts: dict[str, Text] = {}
        self._evaluators: dict[str, Evaluator] = {}
        self._facts: dict[str, list[Row]] = {}
        # The policies that this pass has applied.
        self._applied: set[str] = set()

    @property
    def has_policies(self) -> bool:
        return bool(self._texts)

    def has_port(self, id: str) -> bool:
        """From any thread. A port that it has yet to fetch does not count."""
        return id in self._mirror.ports

    def unsettle(self) -> None:
        """From any thread. The next pass evaluates every policy."""
        self._settled_until = 0.0

    def serve(self) -> bool:
        """False, or a `CloudError`, means that it should soon be tried again."""
        # Taken first, so that a pass which fails leaves none that has missed its news.
        before, self._settled = self._settled, {}
        if is_resync := time.monotonic() >= self._settled_until:
            # Later than the resync, which only one of several workers makes.
            self._settled_until = time.monotonic() + 2 * self._resync_interval
        shown = self._read_policies()
        if not shown:
            return True
        news = self._mirror.refresh(doubting=is_resync)
        self._evaluators = {
            id: evaluator
            for id, evaluator in self._evaluators.items()
            if id in shown
            and evaluator.is_current(self._texts[id], self._texts.values())
        }
        before = {id: before[id] for id in before.keys() & self._evaluators.keys()}
        if is_resync or news.others:
            before = {}
        self._applied = set()
        try:
            # At once, rather than the subnets again for each policy that adds a table.
            with contextlib.suppress(FtcError):
                if due := [e for id, e in self._evaluators.items() if id not in before]:
                    self._fetch(table for each in due for table in each.compiled.tables)
            done = [
                self._serve(shown[id], before.get(id), news)
                for id in sorted(shown, key=self._urgency)
            ]
        finally:
            self._facts = {}
        enforcing = {p.id for p in self._texts.values() if p.mode != Mode.AUDIT}
        if news.unjudged and enforcing <= self._applied:
            with failing_as("release the new ports"):
                self._client.report_judged_ports(news.unjudged)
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

    def _serve(self, shown: FlowTapPolicy, before: Settled | None, news: News) -> bool:
        policy = self._texts[shown.id]
        done = True
        try:
            standing = (before and self._follow(before, news)) or self._enforce(policy)
            self._applied.add(policy.id)
        except CloudError as error:
            LOG.warning("Policy %s: %s", policy.id, error)
            standing = status.of_failure(
                f"ftc serve {error.summary}, and will try again."
            )
            done = False
        except FtcError as error:
            kept = self._mirror.owned(policy.id)
            standing = status.of_failure(_cause(error), kept, self._mirror.running)
        except Exception:
            LOG.exception("Policy %s met a fault in ftc", policy.id)
            standing = status.of_failure("ftc serve failed; its log has the cause.")
            done = False
        if standing != (shown.status, shown.status_detail, shown.uncovered):
            self._report(policy, standing)
        return done

    def _follow(self, before: Settled, news: News) -> Standing | None:
        made = before.follow(self._client, self._scope, self._mirror, news)
        if made is None:
            return None
        if made:
            LOG.info("Policy %s: %d created for replicas", before.owner, len(made))
        self._settled[before.owner] = before
        return self._standing(before.owner, before.said, before.census, before.refused)

    def _enforce(self, policy: Text) -> Standing:
        if policy.id not in self._evaluators:
            project = self._texts.values()
            self._evaluators[policy.id] = Evaluator(
                policy, project, self._resync_interval / 2
            )
        evaluator = self._evaluators[policy.id]
        compiled = evaluator.compiled
        self._fetch(compiled.tables)
        existing = self._mirror.owned(policy.id)
        had = list(filter(None, [self._mirror.book(policy.id, afresh=True)]))
        said, changes = evaluator.plan(self._facts, existing, self._scope, had)
        # No waiting: a contract's new status brings the next pass.
        outcome = apply(self._client, changes, timeout=0)
        counts = [len(outcome.created), len(outcome.updated), len(outcome.deleted)]
        if any(counts):
            LOG.info(
                "Policy %s: %d created, %d updated, %d deleted", policy.id, *counts
            )
        current = [*changes.unchanged, *outcome.updated, *outcome.created]
        census = Census(current, self._mirror.running)
        if settled.is_final(changes, outcome, current):
            wanted = [
                *(stored.contract for stored in changes.unchanged),
                *(update.new for update in changes.updates),
                *changes.creations,
            ]
            most, refused = sandbox.TENANT_LIMITS.contracts, changes.refused
            self._settled[policy.id] = Settled(
                policy.id,
                said,
                Roster(compiled.likeness, self._facts, said, wanted, refused, most),
                census,
                refused,
                reads_tags=changes.tags is not None,
                has_book=any(peers(each.rules) is not None for each in wanted),
            )
        return self._standing(policy.id, said, census, outcome.uncovered)

    def _standing(
        self,
        id: str,
        said: Verdict,
        census: Census,
        refused: Iterable[Uncovered],
    ) -> Standing:
        compiled = self._evaluators[id].compiled
        return status.of_contracts(
            census,
            refused,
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
                self._client.connection,
                missing,
                self._scope,
                for_plan=not self._facts,
                ports=[port for _, port in sorted(self._mirror.ports.items())],
            )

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
