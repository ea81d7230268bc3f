"""Carry a plan out, so that no port is left unwatched and none holds up another.

All state is in the cloud, so after an interruption a new plan finishes the job.
"""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from openstack.exceptions import HttpException, NotFoundException

from flowtap.client.api import Client
from flowtap.model.contract import Status, fixed_by
from ftc.cloud import books, contracts
from ftc.cloud.session import failing_as
from ftc.compile.books import peers
from ftc.compile.contract import Contract, Stored, Uncovered, as_json
from ftc.compile.plan import Plan, Swap, Update
from ftc.placement import slices

_BULK = 100
# After these statuses the server has stored nothing. A gateway's 502 or 504 gives no
# such promise.
_REFUSALS = (400, 403, 404, 409, 413, 500)
# A single port may hit a fault in the server, but this many failures mean that the
# server is broken.
_MOST_FAULTS = 30


@dataclass
class Outcome:
    created: list[Stored] = field(default_factory=list)
    updated: list[Stored] = field(default_factory=list)
    deleted: list[Stored] = field(default_factory=list)
    # No longer wanted, but kept because its port is not served otherwise.
    held: list[Stored] = field(default_factory=list)
    uncovered: list[Uncovered] = field(default_factory=list)


def apply(
    client: Client, plan: Plan, *, wait: bool = False, timeout: float = 60
) -> Outcome:
    """Raises `CloudError` only if the cloud as a whole fails.

    With ``wait``, a contract that is not ``ACTIVE`` after ``timeout`` seconds
    leaves its port uncovered. Without, only a working contract's successor is
    waited for.
    """
    with failing_as("finish applying (it is safe to run again)"):
        return _Run(client, plan, timeout).finish(wait)


class _Run:
    def __init__(self, client: Client, plan: Plan, timeout: float) -> None:
        self._client = client
        self._plan = plan
        self._timeout = timeout
        self._outcome = Outcome()
        self._current = {stored.id: stored for stored in plan.unchanged}
        self._refused: dict[Contract | Update, str] = {}
        self._put_off: list[Uncovered] = []
        self._replaced: list[Stored] = []
        self._undeletable: list[Uncovered] = []
        self._full_projects: dict[str, str] = {}
        self._faults = 0

    def finish(self, wait: bool) -> Outcome:
        plan = self._plan
        written = [
            change if change.new is None else books.write(self._client, change)
            for change in plan.books
        ]
        self._create(plan.create)
        for swap in plan.swap:
            self._swap(swap)
        for update in plan.update:
            self._update(update)
        self._note_origins()

        stale = plan.delete + plan.held + self._replaced
        while stale:
            self._await_successors(stale)
            delete, stale = plan.divide(stale, self._current.values(), self._refusals())
            if not delete:
                break
            for old in delete:
                self._delete(old)
            # What was deleted may have been in the way, or have used up a quota.
            self._retry()
        self._outcome.held = stale
        # An update that was refused has left its contract's old rules in force.
        olds = [*stale, *(c.old for c in self._refused if isinstance(c, Update))]
        named = {name for old in olds for name in peers(old.contract.rules) or ()}
        for change in written:
            books.tidy(self._client, change, named)

        if wait:
            books.await_all(self._client, written, self._timeout)
            self._settle(lambda stored: stored.idle and stored.status != Status.ERROR)
        held = {old.contract.src_port_id for old in stale}
        failing = [
            stored.as_uncovered()
            for stored in self._current.values()
            if stored.status == Status.ERROR
            or (stored.idle and (wait or stored.contract.src_port_id in held))
        ]
        self._outcome.uncovered = sorted(
            {*self._refusals(), *failing, *self._undeletable}
        )
        return self._outcome

    def _await_successors(self, stale: list[Stored]) -> None:
        ports = {s.contract.src_port_id for s in stale if s.status == Status.ACTIVE}
        self._settle(
            lambda s: s.status == Status.BUILD and s.contract.src_port_id in ports
        )

    def _refusals(self) -> list[Uncovered]:
        refused = [
            Uncovered((c.new if isinstance(c, Update) else c).src_port_id, reason)
            for c, reason in self._refused.items()
        ]
        return self._plan.refused + self._put_off + refused

    def _retry(self) -> None:
        refused, self._refused = self._refused, {}
        self._full_projects.clear()
        for change in refused:
            if isinstance(change, Update):
                self._update(change)
        self._create([change for change in refused if isinstance(change, Contract)])

    def _create(self, wanted: Sequence[Contract]) -> None:
        by_project: dict[str, list[Contract]] = {}
        for contract in wanted:
            by_project.setdefault(self._plan.project_of(contract), []).append(contract)
        for project, group in by_project.items():
            for at in range(0, len(group), _BULK):
                self._create_bulk(project, group[at : at + _BULK])

    def _create_bulk(self, project: str, batch: Sequence[Contract]) -> None:
        """A bulk is all or nothing, so halve it until the offenders stand alone."""
        if project in self._full_projects:
            self._refused |= dict.fromkeys(batch, self._full_projects[project])
            return
        bodies = [
            {**body_of(c, project), "origin": self._plan.origin_of(c).as_json()}
            for c in batch
        ]
        try:
            made = self._client.create_flowtaps(bodies)
        except HttpException as error:
            reason = self._reason(error)
            if "FlowTapDuplicate" in error.response.text:
                rest = self._adopt(batch)
                if len(rest) < len(batch):
                    self._create_bulk(project, rest)
                    return
            if len(batch) > 1:
                self._create_bulk(project, batch[: len(batch) // 2])
                self._create_bulk(project, batch[len(batch) // 2 :])
                return
            self._refused[batch[0]] = reason
            if "OverQuota" in error.response.text:
                self._full_projects[project] = reason
            return
        for stored in map(contracts.as_stored, made):
            self._current[stored.id] = stored
            self._outcome.created.append(stored)

    def _adopt(self, batch: Sequence[Contract]) -> list[Contract]:
        """Take those that another run has made meanwhile, and return the others."""
        missing = dict.fromkeys(batch)
        plan = self._plan
        for stored in contracts.owned(self._client, plan.scope, plan.owners):
            if stored.contract in missing:
                del missing[stored.contract]
                self._current[stored.id] = stored
        return list(missing)

    def _update(self, update: Update) -> None:
        changes = update.new.changes_from(update.old.contract)
        changes["origin"] = self._plan.origin_of(update.new, update.old).as_json()
        if update.new.monitor_id:
            # Takes frames back from its slices, also those newer than the plan.
            changes["exclude"] = update.new.exclude
        try:
            if "rules" in changes:
                self._gather(update.old)
            changed = self._client.update_flowtap(update.old.id, **as_json(changes))
            for each in update.old.slices:
                self._client.delete_flowtap(each.id)
        except HttpException as error:
            self._refused[update] = self._reason(error)
            return
        stored = self._current[changed.id] = contracts.as_stored(changed)
        self._outcome.updated.append(stored)

    def _gather(self, old: Stored) -> None:
        if old.ceded:
            exclude = list(slices.whole_of(old).exclude)
            self._client.update_flowtap(old.id, exclude=exclude)
        for each in old.slices:
            self._client.delete_flowtap(each.id)

    def _delete(self, old: Stored) -> None:
        try:
            for each in (old, *old.slices):
                self._client.delete_flowtap(each.id)
        except HttpException as error:
            reason = f"contract {old.id} cannot be deleted: {self._reason(error)}"
            self._undeletable.append(Uncovered(old.contract.src_port_id, reason))
        else:
            self._outcome.deleted.append(old)

    def _swap(self, swap: Swap) -> None:
        unserved = self._plan.unserved(self._refusals())
        if objection := swap.objection(unserved) or self._restage(swap):
            self._put_off.append(objection)
            return
        self._create(swap.create)
        for update in swap.update:
            self._update(update)
        self._replaced += swap.delete

    def _restage(self, swap: Swap) -> Uncovered | None:
        first, *others = (e.id for old in swap.olds for e in (old, *old.slices))
        new = swap.news[0]
        changes: dict[str, Any] = {"action": new.action, "order": new.order}
        if new.action != swap.olds[0].contract.action:
            changes |= fixed_by(new.action) | {"delivery": new.delivery}
        try:
            self._client.update_flowtap(first, together_with=others, **changes)
        except HttpException as error:
            return Uncovered(new.src_port_id, self._reason(error))
        return None

    def _note_origins(self) -> None:
        for stored in self._plan.unchanged:
            origin = self._plan.origin_of(stored.contract, stored)
            if origin != stored.origin:
                with contextlib.suppress(NotFoundException):
                    self._client.update_flowtap(stored.id, origin=origin.as_json())

    def _settle(self, unsettled: Callable[[Stored], bool]) -> None:
        """Unlike the client's wait, this outlasts a contract that has failed."""
        deadline = time.monotonic() + self._timeout
        pause = 0.1
        while any(map(unsettled, self._current.values())):
            if time.monotonic() >= deadline:
                return
            time.sleep(pause)
            pause = min(pause * 1.5, 2)
            owned = contracts.owned(self._client, self._plan.scope, self._plan.owners)
            latest = {stored.id: stored for stored in owned}
            for id_, stored in self._current.items():
                self._current[id_] = latest.get(id_) or dataclasses.replace(
                    stored, status=Status.ERROR, status_detail="it has been deleted"
                )

    def _reason(self, error: HttpException) -> str:
        self._faults += error.status_code == 500
        if error.status_code not in _REFUSALS or self._faults > _MOST_FAULTS:
            raise error
        return " ".join(str(error.details or error).split())


def body_of(contract: Contract, project: str) -> dict[str, Any]:
    given = {name: getattr(contract, name) for name in ("owner", "flow", "action")}
    given |= contract.address
    return as_json({**given, **contract.options(), "project_id": project})
