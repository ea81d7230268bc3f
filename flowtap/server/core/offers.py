"""Turn the choice of members into a source's candidates and their assignments."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from flowtap import sync
from flowtap.model.contract import Delivery
from flowtap.server.core.choice import Choice, can_serve, choose
from flowtap.server.core.watch import (
    Assignment,
    Channel,
    Contract,
    Demand,
    Offer,
    Watch,
)
from flowtap.server.core.world import Member, NeutronPort, Roster, World, fingerprint
from flowtap.sync import Readiness

Seats = Collection[tuple[str, bool]]
"""The (member id, provider) of a source's channels to members."""


@dataclass(frozen=True)
class Plan:
    """An offer, and what its contracts must know of how it came about."""

    offer: Offer
    viable: Mapping[str, int | None]
    """The channel, if made yet, of each chosen member that works or may soon."""
    pending: frozenset[str]
    shortage: str


def demands(contracts: Iterable[Contract]) -> list[Demand]:
    groups: dict[tuple[str, bool], list[Contract]] = {}
    for contract in sorted(contracts, key=lambda c: c.number):
        if contract.monitor_id:
            key = contract.monitor_id, contract.terms.provider
            groups.setdefault(key, []).append(contract)
    found = []
    for key, group in sorted(groups.items()):
        enabled = [c for c in group if c.admin_state_up]
        needs = sorted({need for c in enabled if c.rules for need in c.rules.needs})
        preferred = list(dict.fromkeys(c.member_id for c in enabled if c.member_id))
        # Rules relate a port's connections to each other, so one member must see them
        # all.
        most = 1 if needs else None
        found.append(Demand(*key, tuple(preferred[:most]), tuple(needs)))
    return found


def seats(channels: Iterable[Channel]) -> Seats:
    return {(c.member_id, c.provider) for c in channels if c.member_id}


def _choose(demand: Demand, port: NeutronPort, taken: Seats, world: World) -> Choice:
    seated = {id for id, provider in taken if provider == demand.provider}
    return choose(demand, port, seated, world)


def _channel_to(
    member: Member, roster: Roster, provider: bool, channels: Iterable[Channel]
) -> Channel | None:
    tagged = roster.delivery is Delivery.VLAN
    for channel in channels:
        if (channel.member_id, channel.provider) == (member.id, provider):
            return channel if (channel.vlan_id is not None) == tagged else None
    return None


def unseated(watch: Watch, world: World) -> Iterator[tuple[Roster, bool, list[Member]]]:
    """The chosen members that lack a channel, by monitor and ``provider``."""
    port, taken = world.ports[watch.port_id], seats(watch.channels)
    for demand in demands(watch.contracts):
        roster = world.monitors[demand.monitor_id]
        if lacking := [
            member
            for member in _choose(demand, port, taken, world).members
            if not _channel_to(member, roster, demand.provider, watch.channels)
        ]:
            yield roster, demand.provider, lacking


def outlook(
    port_id: str,
    ends: Iterable[str],
    offers: Iterable[Offer],
    taken: Seats,
    world: World,
) -> str:
    """A value that changes when the world gives a source cause to be settled.

    It has only the members that matter to this source, so most sources of a big
    monitor are left alone when a member comes or goes.
    """
    digest, port = world.digest(ends), world.ports.get(port_id)
    if port_id in world.addressing:
        digest = fingerprint(digest, world.addressing[port_id])
    for offer in offers:
        roster = world.monitors.get(offer.monitor.id)
        if port and roster and offer.demand:
            choice = _choose(offer.demand, port, taken, world)
            seated = (roster.members.get(member_id) for member_id, _ in sorted(taken))
            digest = fingerprint(
                digest,
                (roster.selection, roster.delivery, choice.shortage),
                [member.mark for member in choice.members],
                [member and member.mark for member in seated],
            )
    return digest


def plan(
    demand: Demand,
    watch: Watch,
    readiness: Mapping[int, Readiness],
    using: Collection[int],
    world: World,
) -> Plan:
    """Make before break: a working candidate leaves only for a working successor."""
    port, roster = world.ports[watch.port_id], world.monitors[demand.monitor_id]
    choice = _choose(demand, port, seats(watch.channels), world)
    candidates, viable, pending = [], {}, set()
    for member in choice.members:
        channel = _channel_to(member, roster, demand.provider, watch.channels)
        if channel:
            candidates.append(sync.Candidate(member.id, channel.number, member.weight))
        state = readiness[channel.number] if channel else Readiness.PENDING
        if not member.down and state is not Readiness.UNUSABLE:
            viable[member.id] = channel.number if channel else None
            if state is Readiness.PENDING:
                pending.add(member.id)
    covered = len(viable) > len(pending)

    chosen = {member.id for member in choice.members}
    retired = []
    for candidate in _incumbents(watch, demand):
        known = roster.members.get(candidate.member_id)
        if (
            candidate.member_id in chosen
            or readiness[candidate.channel] is not Readiness.READY
            or (known and not can_serve(known, roster, demand, port))
        ):
            continue
        if known is None or known.drained:
            retired.append(candidate)
        elif not covered or (pending and candidate.channel in using):
            candidates.append(candidate)
    working = any(
        readiness[c.channel] is Readiness.READY and not roster.members[c.member_id].down
        for c in candidates
    )
    if pending and not working:
        candidates += retired

    monitor = sync.Monitor(roster.id, roster.mode, roster.selection, tuple(candidates))
    shortage = "" if candidates else choice.shortage
    offer = Offer(monitor, demand.provider, demand)
    return Plan(offer, viable, frozenset(pending), shortage)


def _incumbents(watch: Watch, demand: Demand) -> tuple[sync.Candidate, ...]:
    for offer in watch.offers:
        if offer.key == demand.key:
            return intact(offer, watch.channels).monitor.candidates
    return ()


def intact(offer: Offer, channels: Iterable[Channel]) -> Offer:
    """Less the candidates whose port has since been put to another use."""
    owners = {(channel.member_id, channel.number) for channel in channels}
    kept = (c for c in offer.monitor.candidates if (c.member_id, c.channel) in owners)
    return replace(offer, monitor=replace(offer.monitor, candidates=tuple(kept)))


def assign(
    channel: Channel,
    offer: Offer,
    port: NeutronPort,
    contracts: Sequence[Contract],
    leaving: Collection[tuple[str, str]],
    world: World,
) -> Channel:
    """Say what a candidate is to enforce.

    ``leaving`` holds the (contract id, monitor id) of contracts that were given
    another destination, and whose frames may still come to that monitor.
    """
    member = world.monitors[offer.monitor.id].members.get(channel.member_id or "")
    if member is None:
        return channel
    alike = sorted(
        (c for c in contracts if c.terms.provider == offer.provider),
        key=lambda c: c.number,
    )
    staying = [c for c in alike if c.monitor_id == offer.monitor.id]
    rules = tuple(
        c.rules.filled_digest
        for c in alike
        if c.rules and c.admin_state_up and member.can_enforce(c.rules.needs)
        if c.monitor_id == offer.monitor.id or (c.id, offer.monitor.id) in leaving
    )
    assignment = Assignment(
        port.id, channel.vlan_id, staying[0].project_id, port.mac, port.addresses, rules
    )
    return replace(channel, assignment=assignment)


def take_loaded(
    watch: Watch, member_id: str, loaded: Mapping[tuple[int | None, str], str]
) -> Watch:
    """Take a daemon's digests, which are by VLAN id and source port."""

    def take(channel: Channel) -> Channel:
        if channel.member_id != member_id:
            return channel
        said = loaded.get((channel.vlan_id, watch.port_id))
        return replace(channel, loaded=now_loaded(channel.loaded, said))

    return replace(watch, channels=tuple(map(take, watch.channels)))


def now_loaded(before: str | None, said: str | None) -> str | None:
    """The next `Channel.loaded`."""
    return None if before is None and said is None else said or ""
