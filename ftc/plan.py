"""The changes that take the contracts that exist to those that a policy wants."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from flowtap.model.contract import Action, Status
from ftc.contract import Contract, Stored, Uncovered
from ftc.engine.evaluation import Facts
from ftc.errors import FtcError
from ftc.language import schema
from ftc.scope import Scope
from ftc.verdict import Verdict


class ViolationError(FtcError):
    """The policy derives ``error`` rows, so nothing may change."""


class Update(NamedTuple):
    old: Stored
    new: Contract


class Swap(NamedTuple):
    """Gives the contracts of one link another action or order.

    The API changes one contract at a time and wants all of a link to agree, so
    all but one must go first. That one changes in place, without a gap.
    """

    delete: list[Stored]
    update: Update | None
    create: list[Contract]


@dataclass
class Plan:
    scope: Scope
    owners: tuple[str, ...]
    create: list[Contract] = field(default_factory=list)
    update: list[Update] = field(default_factory=list)
    swap: list[Swap] = field(default_factory=list)
    delete: list[Stored] = field(default_factory=list)
    unchanged: list[Stored] = field(default_factory=list)
    # No longer wanted, but kept because its port is not served otherwise.
    held: list[Stored] = field(default_factory=list)
    # What the policy asks for and no contract can give.
    refused: list[Uncovered] = field(default_factory=list)
    # The ports that the policy sends traffic to.
    destinations: frozenset[str] = frozenset()
    # Each port's project, or None if the facts do not list the ports.
    projects: Mapping[str, str] | None = None

    @property
    def creations(self) -> list[Contract]:
        return self.create + [new for swap in self.swap for new in swap.create]

    @property
    def updates(self) -> list[Update]:
        return self.update + [swap.update for swap in self.swap if swap.update]

    @property
    def deletions(self) -> list[Stored]:
        return self.delete + [old for swap in self.swap for old in swap.delete]

    @property
    def pending(self) -> bool:
        return bool(self.create or self.update or self.swap or self.delete)

    @property
    def uncovered(self) -> list[Uncovered]:
        failed = (s for s in self.unchanged if s.status == Status.ERROR)
        return sorted({*self.refused, *(stored.as_uncovered() for stored in failed)})

    def project_of(self, contract: Contract) -> str:
        port = contract.dst_port_id if contract.provider else contract.src_port_id
        return self.scope.project_id or (self.projects or {})[port]

    def divide(
        self,
        stale: Iterable[Stored],
        current: Iterable[Stored],
        refused: Iterable[Uncovered],
    ) -> tuple[list[Stored], list[Stored]]:
        """Split stale contracts into those to delete and those that must stay."""
        # A monitor cannot be watched, and its old contracts would block others.
        unserved = {uncovered.port_id for uncovered in refused} - self.destinations
        idle = {stored.contract.src_port_id for stored in current if stored.idle}
        delete: list[Stored] = []
        held: list[Stored] = []
        for old in stale:
            port = old.contract.src_port_id
            stays = port in unserved or (port in idle and old.status == Status.ACTIVE)
            (held if stays else delete).append(old)
        return delete, held


def make(
    verdict: Verdict, existing: Iterable[Stored], facts: Facts, scope: Scope
) -> Plan:
    """Raises `ViolationError` if the verdict has errors.

    Of ``existing``, only contracts of the verdict's owners are considered.
    """
    if verdict.errors:
        rows = "".join(f"\n  {row}" for row in verdict.errors)
        raise ViolationError(f"the policy derives errors, so nothing changes:{rows}")
    plan = Plan(scope, verdict.owners, refused=list(verdict.uncovered))
    if schema.PORTS in facts:
        plan.projects = {str(row[0]): str(row[1]) for row in facts[schema.PORTS]}

    old: dict[object, list[Stored]] = defaultdict(list)
    # Of duplicates, the one that works is met first and is kept.
    for stored in sorted(existing, key=lambda s: (s.idle, s.id)):
        if stored.contract.owner in verdict.owners:
            old[stored.contract.link].append(stored)
    new: dict[object, list[Contract]] = defaultdict(list)
    for contract in _servable(verdict.contracts, plan):
        new[contract.link].append(contract)

    stale = []
    for link, wanted in new.items():
        stale += _plan_link(wanted, old.pop(link, []), plan)
    stale += (stored for group in old.values() for stored in group)
    plan.delete, plan.held = plan.divide(stale, plan.unchanged, plan.refused)
    return plan


def _servable(contracts: Collection[Contract], plan: Plan) -> list[Contract]:
    sound = []
    for contract in contracts:
        if reason := _objection(contract, plan):
            plan.refused.append(Uncovered(contract.src_port_id, reason))
        else:
            sound.append(contract)
    plan.destinations = frozenset(c.dst_port_id for c in sound if not c.provider)
    servable = []
    for contract in sound:
        if contract.src_port_id in plan.destinations and not contract.provider:
            plan.refused.append(Uncovered(contract.src_port_id, _IS_MONITOR))
        else:
            servable.append(contract)
    return servable


_IS_MONITOR = "it is a monitor's own port, which cannot be watched; leave it out"


def _objection(contract: Contract, plan: Plan) -> str | None:
    source, destination = contract.src_port_id, contract.dst_port_id
    if contract.provider and not plan.scope.admin:
        return "only an admin's policy may ask for a provider contract"
    if source == destination:
        return _IS_MONITOR
    if plan.projects is None:
        return None
    where = "the cloud" if plan.scope.project_id is None else "the project"
    if source not in plan.projects and not contract.provider:
        return f"{where} has no port with this id"
    if destination not in plan.projects:
        return f"{where} has no port with the destination's id, {destination}"
    if not contract.provider and plan.projects[source] != plan.projects[destination]:
        return f"its destination {destination} is another project's; use provider"
    return None


def _plan_link(wanted: list[Contract], old: list[Stored], plan: Plan) -> list[Stored]:
    """Plan the contracts of one source and destination. Returns the stale ones."""
    wanted = _agreeing(wanted, old, plan)
    if any(stored.contract.stage != wanted[0].stage for stored in old):
        updates, create, delete = _pair(wanted, old, most=1)
        plan.swap.append(Swap(delete, updates[0] if updates else None, create))
        return []
    missing = dict.fromkeys(wanted)
    unwanted = []
    for stored in old:
        if stored.contract in missing:
            del missing[stored.contract]
            plan.unchanged.append(stored)
        else:
            unwanted.append(stored)
    updates, create, stale = _pair(list(missing), unwanted, most=len(missing))
    plan.update += updates
    plan.create += create
    return stale


def _agreeing(wanted: list[Contract], old: list[Stored], plan: Plan) -> list[Contract]:
    """Where rules disagree, what is in force stays; failing that, the stricter."""
    in_force = {stored.contract.stage for stored in old}
    action, order = stage = min(
        {contract.stage for contract in wanted},
        key=lambda s: (s not in in_force, s[0] != Action.REDIRECT, s[1]),
    )
    for contract in wanted:
        if contract.stage != stage:
            reason = (
                f"its contracts to {contract.dst_port_id} must agree in action and "
                f"order, but one is {action} at {order} and another {contract.action} "
                f"at {contract.order}; make the rules agree"
            )
            plan.refused.append(Uncovered(contract.src_port_id, reason))
    return [contract for contract in wanted if contract.stage == stage]


def _pair(
    new: list[Contract], old: list[Stored], most: int
) -> tuple[list[Update], list[Contract], list[Stored]]:
    """Match up to ``most`` pairs; return them, and what is left of each side."""
    updates: list[Update] = []
    # Like with like first, so that no flow passes from one contract to another.
    for fields in (("owner", "flow", "direction"), ("owner", "flow"), ("owner",)):
        waiting = defaultdict(list)
        for stored in reversed(old):
            waiting[tuple(getattr(stored.contract, f) for f in fields)].append(stored)
        unmatched = []
        for contract in new:
            alike = waiting[tuple(getattr(contract, f) for f in fields)]
            if alike and len(updates) < most:
                updates.append(Update(alike.pop(), contract))
            else:
                unmatched.append(contract)
        taken = {update.old.id for update in updates}
        new, old = unmatched, [stored for stored in old if stored.id not in taken]
    return updates, new, old
