"""The changes that take the contracts that exist to those that a policy wants."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import NamedTuple

from flowtap.model.contract import Action, Status
from flowtap.model.roles import Role, may_use_monitor
from flowtap.model.rules.books import Sets
from ftc.compile import books, monitors
from ftc.compile.books import BookChange, StoredBook
from ftc.compile.contract import Contract, Origin, Stored, Uncovered
from ftc.compile.monitors import Monitor
from ftc.compile.verdict import Verdict
from ftc.engine.evaluation import Facts
from ftc.errors import FtcError
from ftc.language import schema
from ftc.scope import Scope


class ViolationError(FtcError):
    """The policy derives ``error`` rows, so nothing may change."""


class Update(NamedTuple):
    old: Stored
    new: Contract


class Swap(NamedTuple):
    """Gives the contracts of one link another action or order.

    The API wants all of a link to agree, so all of `olds` change in one call. The
    rest follows as for any other contract.
    """

    delete: list[Stored]
    update: list[Update]
    create: list[Contract]

    @property
    def olds(self) -> list[Stored]:
        return [update.old for update in self.update] + self.delete

    @property
    def news(self) -> list[Contract]:
        return [update.new for update in self.update] + self.create

    @property
    def loses_frames(self) -> bool:
        kept = {new.frames for new in self.news}
        return any(old.contract.frames not in kept for old in self.olds)

    def objection(self, unserved: Collection[str]) -> Uncovered | None:
        """Why it must wait: it would take frames from a port that is unserved."""
        source, destination, _ = self.news[0].link
        if source not in unserved or not self.loses_frames:
            return None
        reason = (
            f"its contracts to {destination} keep their action and order until "
            "all that the policy asks for it can be served"
        )
        return Uncovered(source, reason)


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
    monitors: Mapping[str, Monitor] = field(default_factory=dict)
    # Each port's tags, or None if the policy does not read them.
    tags: Mapping[str, tuple[str, ...]] | None = None
    # By owner, the addresses that the rules refer to.
    sets: Mapping[str, Sets] = field(default_factory=dict)
    books: list[BookChange] = field(default_factory=list)
    # The file of each owner that is named after one.
    files: Mapping[str, str] = field(default_factory=dict)

    @property
    def creations(self) -> list[Contract]:
        return self.create + [new for swap in self.swap for new in swap.create]

    @property
    def updates(self) -> list[Update]:
        return self.update + [update for swap in self.swap for update in swap.update]

    @property
    def deletions(self) -> list[Stored]:
        return self.delete + [old for swap in self.swap for old in swap.delete]

    @property
    def pending(self) -> bool:
        return bool(
            self.create or self.update or self.swap or self.delete or self.books
        )

    @property
    def uncovered(self) -> list[Uncovered]:
        failed = (s for s in self.unchanged if s.status == Status.ERROR)
        return sorted({*self.refused, *(stored.as_uncovered() for stored in failed)})

    def project_of(self, contract: Contract) -> str:
        if self.scope.project_id:
            return self.scope.project_id
        if contract.provider and contract.monitor_id:
            return self.monitors[contract.monitor_id].project_id
        port = contract.dst_port_id if contract.provider else contract.src_port_id
        return (self.projects or {}).get(port, "")

    def origin_of(self, contract: Contract, old: Stored | None = None) -> Origin:
        file = self.file_of(old) if old else self.files.get(contract.owner)
        if self.tags is None or contract.action in (Action.FORWARD, Action.BLOCK):
            return Origin(file)
        return Origin(file, self.tags.get(contract.src_port_id, ()))

    def file_of(self, old: Stored) -> str | None:
        """Another checkout of the same folder does not count as another file."""
        noted, given = old.origin.file, self.files.get(old.contract.owner)
        if (
            noted
            and given
            and PurePath(noted).parent.name == PurePath(given).parent.name
        ):
            return noted
        return given

    def unserved(self, refused: Iterable[Uncovered]) -> set[str]:
        """The ports that must lose none of the contracts that they have."""
        # A monitor cannot be watched, and its old contracts would block others.
        return {uncovered.port_id for uncovered in refused} - self.destinations

    def divide(
        self,
        stale: Iterable[Stored],
        current: Iterable[Stored],
        refused: Iterable[Uncovered],
    ) -> tuple[list[Stored], list[Stored]]:
        """Split stale contracts into those to delete and those that must stay."""
        unserved = self.unserved(refused)
        # Only a block can be a block's successor, and it is no other contract's.
        idle = {
            (s.contract.src_port_id, s.contract.is_block) for s in current if s.idle
        }
        delete: list[Stored] = []
        held: list[Stored] = []
        for old in stale:
            port = old.contract.src_port_id
            awaits = (port, old.contract.is_block) in idle
            stays = port in unserved or (awaits and old.status == Status.ACTIVE)
            (held if stays else delete).append(old)
        return delete, held


def refuse_errors(verdict: Verdict) -> None:
    if verdict.errors:
        rows = "".join(f"\n  {row}" for row in verdict.errors)
        raise ViolationError(f"the policy derives errors, so nothing changes:{rows}")


def make(
    verdict: Verdict,
    existing: Iterable[Stored],
    facts: Facts,
    scope: Scope,
    existing_books: Iterable[StoredBook] = (),
) -> Plan:
    """Raises `ViolationError` if the verdict has errors.

    Of ``existing``, only contracts of the verdict's owners are considered.
    """
    refuse_errors(verdict)
    plan = Plan(scope, verdict.owners, refused=[*verdict.uncovered, *verdict.stranded])
    plan.sets, plan.monitors = verdict.books, monitors.of(facts)
    if schema.PORT_TAGS in facts:
        plan.tags = schema.tags_by_port(facts)
    if schema.PORTS in facts:
        plan.projects = {str(row[0]): str(row[1]) for row in facts[schema.PORTS]}

    old: dict[object, list[Stored]] = defaultdict(list)
    # Of duplicates, the one that works is met first and is kept.
    for stored in sorted(existing, key=lambda s: (s.idle, s.id)):
        if stored.contract.owner in verdict.owners:
            old[stored.contract.link].append(stored)
    new: dict[object, list[Contract]] = defaultdict(list)
    names = {str(row[2]) for row in facts.get(schema.PORTS, ())}
    for contract in _servable(verdict.contracts, names, plan):
        new[contract.link].append(contract)

    stale = []
    for link, wanted in new.items():
        stale += _plan_link(wanted, old.pop(link, []), plan)
    stale += (stored for group in old.values() for stored in group)
    stale += _put_off_lossy_swaps(plan)
    stale += _replace_lossy_updates(plan)
    plan.delete, plan.held = plan.divide(stale, plan.unchanged, plan.refused)
    ruled = (c for group in new.values() for c in group if c.rules)
    plan.books = books.changes(
        verdict.books,
        ((plan.project_of(contract), contract) for contract in ruled),
        (
            (old.project_id or plan.project_of(old.contract), old.contract)
            for old in plan.held
            if old.contract.rules
        ),
        (book for book in existing_books if book.owner in verdict.owners),
    )
    return plan


def _put_off_lossy_swaps(plan: Plan) -> list[Stored]:
    """Drop the swaps that take frames from an unserved port; return their olds."""
    unserved = plan.unserved(plan.refused)
    # Those that lose frames go last, once the refusals of the others are known.
    swaps, plan.swap = sorted(plan.swap, key=lambda swap: swap.loses_frames), []
    kept = []
    for swap in swaps:
        if objection := swap.objection(unserved):
            plan.refused.append(objection)
            kept += swap.olds
        else:
            plan.swap.append(swap)
    return kept


def _replace_lossy_updates(plan: Plan) -> list[Stored]:
    """Turn into a creation and a stale contract each update that could lose frames.

    The frames that an update gives up may be meant for another of the port's
    contracts, which may yet be refused. Only deletion waits for a successor.
    """
    moving = [u.new for u in plan.updates if u.new.frames != u.old.contract.frames]
    takers = Counter(new.src_port_id for new in moving + plan.creations)
    unserved = plan.unserved(plan.refused)
    updates, plan.update = plan.update, []
    stale = []
    for update in updates:
        old, new = update
        alone = takers[new.src_port_id] == 1 and new.src_port_id not in unserved
        if alone or new.frames == old.contract.frames:
            plan.update.append(update)
        else:
            plan.create.append(new)
            stale.append(old)
    return stale


def _servable(
    contracts: Collection[Contract], names: Collection[str], plan: Plan
) -> list[Contract]:
    sound = []
    for contract in contracts:
        if reason := _objection(contract, names, plan):
            plan.refused.append(Uncovered(contract.src_port_id, reason))
        else:
            sound.append(contract)
    plan.destinations = frozenset(c.destination for c in sound if not c.provider)
    destinations = {Role(c.destination, c.provider) for c in sound}
    servable = []
    for contract in sound:
        if not Role(contract.src_port_id, contract.provider).may_be_source(
            destinations
        ):
            plan.refused.append(Uncovered(contract.src_port_id, _IS_MONITOR))
        else:
            servable.append(contract)
    return servable


_IS_MONITOR = "it is a monitor's own port, which cannot be watched; leave it out"


def _objection(contract: Contract, names: Collection[str], plan: Plan) -> str | None:
    source, destination = contract.src_port_id, contract.destination
    if contract.provider and not plan.scope.admin:
        return "only an admin's policy may ask for a provider contract"
    if source in plan.monitors:
        return "it is a monitor, and only a port can be watched"
    if source == destination:
        return _IS_MONITOR
    if plan.projects is None:
        return None
    for port in (source, destination):
        if port and port in names and port not in plan.projects:
            return (
                f"'{port}' is a port's name, not its id; "
                "find the id with neutronv2:ports(id=..., name=...)"
            )
    where = "the cloud" if plan.scope.project_id is None else "the project"
    if source not in plan.projects and not contract.provider:
        return f"{where} has no port with this id"
    if not destination:
        return None
    if monitor := plan.monitors.get(destination):
        if contract.provider or may_use_monitor(
            plan.projects[source], monitor.project_id, monitor.shared
        ):
            return None
        return f"its monitor {destination} is another project's, and not shared"
    if destination not in plan.projects:
        if any(monitor.name == destination for monitor in plan.monitors.values()):
            return (
                f"'{destination}' is a monitor's name, not its id; "
                "find the id with flowtap:monitors(id=..., name=...)"
            )
        return (
            f"{where} has no port or monitor with the destination's id, {destination}"
        )
    if not contract.provider and plan.projects[source] != plan.projects[destination]:
        return f"its destination {destination} is another project's; use provider"
    return None


def _plan_link(wanted: list[Contract], old: list[Stored], plan: Plan) -> list[Stored]:
    """Plan the contracts of one source and destination. Returns the stale ones."""
    wanted = _agreeing(wanted, old, plan)
    if any(stored.contract.stage != wanted[0].stage for stored in old):
        updates, create, delete = _pair(wanted, old)
        plan.swap.append(Swap(delete, updates, create))
        return []
    missing = dict.fromkeys(wanted)
    unwanted = []
    for stored in old:
        if stored.contract in missing:
            del missing[stored.contract]
            plan.unchanged.append(stored)
        else:
            unwanted.append(stored)
    updates, create, stale = _pair(list(missing), unwanted)
    plan.update += updates
    plan.create += create
    return stale


def _agreeing(wanted: list[Contract], old: list[Stored], plan: Plan) -> list[Contract]:
    """Where rules disagree, what is in force stays; failing that, the stricter."""
    in_force = {stored.contract.stage for stored in old}
    stage = min(
        {contract.stage for contract in wanted},
        key=lambda s: (s not in in_force, s.action != Action.REDIRECT, s.order),
    )
    for contract in wanted:
        if contract.stage != stage:
            reason = (
                f"its contracts to {contract.destination} "
                f"{stage.disagreement(contract.stage)}; make the rules agree"
            )
            plan.refused.append(Uncovered(contract.src_port_id, reason))
    return [contract for contract in wanted if contract.stage == stage]


def _pair(
    new: list[Contract], old: list[Stored]
) -> tuple[list[Update], list[Contract], list[Stored]]:
    """Match pairs; return them, and what is left of each side."""
    updates: list[Update] = []
    # Similar contracts are paired first, so that no traffic moves from one contract to
    # another.
    for fields in (("owner", "frames"), ("owner", "flow"), ("owner",)):
        waiting = defaultdict(list)
        for stored in reversed(old):
            waiting[tuple(getattr(stored.contract, f) for f in fields)].append(stored)
        unmatched = []
        for contract in new:
            alike = waiting[tuple(getattr(contract, f) for f in fields)]
            if alike:
                updates.append(Update(alike.pop(), contract))
            else:
                unmatched.append(contract)
        taken = {update.old.id for update in updates}
        new, old = unmatched, [stored for stored in old if stored.id not in taken]
    return updates, new, old
