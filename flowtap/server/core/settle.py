"""Bring a watch into line with its contracts, its ports and its nodes' reports.

Every event ends here, and the result depends on no event's details. One that is
lost, repeated or late therefore does no harm.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from flowtap import sync
from flowtap.model.contract import Action, Delivery, Status
from flowtap.model.monitor import Mode
from flowtap.server.core import offers
from flowtap.server.core.progress import Situation, advance, reached
from flowtap.server.core.status import Answer
from flowtap.server.core.watch import Channel, Offer, Watch
from flowtap.server.core.world import Roster, World, fingerprint
from flowtap.sync import Readiness


def settle(watch: Watch, world: World) -> Watch:
    """The next state of a watch whose port exists.

    The channel to each bare destination must be there already, with a VLAN id if it
    needs one. A member that lacks its channel counts as pending.
    """
    # An agent that dropped the extension dropped its flows too.
    reports = {
        host: report
        for host, report in watch.reports.items()
        if report and world.host(host).has_extension
    }
    now = _survey(watch, world, {h: Answer.of(r) for h, r in reports.items()})
    progress = {
        c.id: advance(c, watch.progress.get(c.id), now) for c in watch.contracts
    }
    held = {(progress[c.id].monitor_id, c.terms.provider) for c in watch.contracts}
    offered = tuple(
        offer
        for key, offer in sorted(now.offers.items())
        if offer.demand or key in held
    )
    used = {
        *(each.channel for each in progress.values()),
        *(now.bare(c).number for c in watch.contracts if c.dst_port_id),
        *_candidates(offered),
    }
    channels = list(_retire(now.channels.values(), used, now.coming, now.drained))

    source = None
    is_captured = any(c.terms.action is Action.CAPTURE for c in watch.contracts)
    if channels or offered or watch.member or watch.is_isolated or is_captured:
        source = _describe(channels, watch.member, now)
    mark = fingerprint(
        _news(source, {channel.number for channel in channels if channel.member_id}),
        [channel.unused_since for channel in channels],
        # A report is ignored until Neutron lists the extension, so ask for another.
        [
            host and world.host(host).has_extension
            for host in (now.port.host, *(channel.host for channel in channels))
            if source
        ],
        [progress[c.id].fingerprint for c in watch.contracts if c.admin_state_up],
        [(offer.monitor, offer.provider) for offer in offered],
        *(offer.key for offer in offered if offer.has_rules),
    )
    generation = watch.generation if mark == watch.fingerprint else now.coming
    return replace(
        watch,
        generation=generation,
        fingerprint=mark,
        source=source and replace(source, generation=generation),
        progress=progress,
        channels=tuple(channels),
        reports={host: reports.get(host) for host in _involved(source)},
        offers=offered,
    )


def _survey(watch: Watch, world: World, answers: Mapping[str, Answer]) -> Situation:
    port = world.ports[watch.port_id]
    # Whatever is stamped with this is also in the fingerprint, so it does come.
    coming = watch.generation + 1
    home = answers.get(port.host or "", Answer())
    if port.host and world.host(port.host).has_extension:
        drained = home.generation
    else:
        drained = coming  # No switch sends into the channels, and none will report.

    demands = offers.demands(watch.contracts)
    rosters = [world.monitors[demand.monitor_id] for demand in demands]
    channels = {c.number: _follow(c, rosters, world, coming) for c in watch.channels}
    readiness = {n: _readiness(c, rosters, world, answers) for n, c in channels.items()}
    remotes = _remotes(watch.channels, rosters)
    readiness |= dict.fromkeys(remotes, Readiness.READY)  # No far node must answer.
    using = {n for finding in home.contracts.values() for n in finding.using}
    plans = {d.key: offers.plan(d, watch, readiness, using, world) for d in demands}

    leaving = {
        (id, monitor_id)
        for id, before in watch.progress.items()
        for monitor_id in reached(before, coming, drained)
    }
    offered = {
        offer.key: replace(offers.intact(offer, watch.channels), demand=None)
        for offer in watch.offers
    }
    for key, plan in plans.items():
        offered[key] = plan.offer
        for number in _candidates([plan.offer]):
            channels[number] = offers.assign(
                channels[number], plan.offer, port, watch.contracts, leaving, world
            )
    return Situation(
        *(port, world, coming, drained, answers, channels),
        *(readiness, plans, offered, remotes),
    )


def _remotes(channels: Iterable[Channel], rosters: list[Roster]) -> dict[int, str]:
    return {
        channel.number: member.remote
        for channel in channels
        for roster in rosters
        if (member := roster.members.get(channel.member_id or ""))
        if member.remote and not member.is_barred
    }


def _candidates(offered: Iterable[Offer]) -> set[int]:
    return {c.channel for offer in offered for c in offer.monitor.candidates}


def hear(watch: Watch, host: str, report: sync.SourceReport) -> Watch:
    """Take a report, unless it was overtaken or is none of the host's business."""
    if host not in watch.reports:
        return watch
    last = watch.reports[host]
    if not (last.generation if last else 0) <= report.generation <= watch.generation:
        return watch
    return replace(watch, reports={**watch.reports, host: report})


def release_vlan(watch: Watch, dst_port_id: str) -> Watch:
    """Give up, ahead of time, VLAN ids at this destination that no contract needs."""
    in_use = {progress.channel for progress in watch.progress.values()}
    needed = _candidates(watch.offers) | {
        watch.progress[c.id].channel
        for c in watch.contracts
        if c.terms.delivery is Delivery.VLAN
    }
    wanted = {
        (c.dst_port_id, c.terms.provider)
        for c in watch.contracts
        if c.terms.delivery is Delivery.VLAN
    }
    channels = []
    for channel in watch.channels:
        if (
            channel.dst_port_id != dst_port_id
            or channel.number in needed
            or (channel.dst_port_id, channel.provider) in wanted
        ):
            channels.append(channel)
        elif channel.number in in_use:
            channels.append(replace(channel, vlan_id=None))
    return replace(watch, channels=tuple(channels))


def _follow(
    channel: Channel, rosters: Iterable[Roster], world: World, coming: int
) -> Channel:
    for roster in rosters:
        if member := roster.members.get(channel.member_id or ""):
            inline = roster.mode is Mode.INLINE
            channel = replace(
                channel,
                return_port_id=member.return_port_id,
                inline=inline,
                gated=inline and member.capabilities is not None,
            )
    destination = world.ports.get(channel.dst_port_id)
    host = destination.host if destination else None
    if channel.since is None or channel.host != host:
        return replace(channel, host=host, since=coming)
    return channel


def _readiness(
    channel: Channel,
    rosters: Iterable[Roster],
    world: World,
    answers: Mapping[str, Answer],
) -> Readiness:
    if channel.host is None or not world.host(channel.host).has_extension:
        return Readiness.UNUSABLE
    answer = answers.get(channel.host, Answer())
    if channel.since is not None and answer.generation >= channel.since:
        finding = answer.channels.get(channel.number)
        if not finding or finding.status is not Status.ACTIVE:
            return Readiness.UNUSABLE
        if channel.inline and finding.detail:
            return Readiness.UNUSABLE  # It would lose the largest frames.
        if not (channel.gated and channel.loaded is None):
            return Readiness.READY
    if channel.member_id is None:
        return Readiness.PENDING
    # Nobody should wait for a member from which no answer will come.
    members = (roster.members.get(channel.member_id) for roster in rosters)
    lost = world.host(channel.host).silent or any(m and m.down for m in members)
    return Readiness.UNUSABLE if lost else Readiness.PENDING


def _retire(
    channels: Iterable[Channel], used: set[int], coming: int, drained: int
) -> Iterable[Channel]:
    for channel in channels:
        if channel.number in used:
            yield replace(channel, unused_since=None)
        elif (unused_since := channel.unused_since or coming) > drained:
            yield replace(channel, unused_since=unused_since)


def _describe(
    channels: list[Channel], member: sync.Member | None, now: Situation
) -> sync.Source:
    port, world = now.port, now.world

    def describe(channel: Channel) -> sync.Channel:
        destination = world.ports.get(channel.dst_port_id)
        return sync.Channel(
            number=channel.number,
            port_id=channel.dst_port_id,
            mac=destination.mac if destination else "00:00:00:00:00:00",
            node=world.node(channel.host) if channel.host else None,
            vlan_id=channel.vlan_id,
            readiness=now.readiness[channel.number],
            return_port_id=channel.return_port_id,
            remote=now.remotes.get(channel.number),
        )

    ids = [port.id, *(channel.dst_port_id for channel in channels)]
    ends = [world.ports[id] for id in ids if id in world.ports]
    subports = {
        s for end in ends for s in end.subports if end is port or s.port_id == end.id
    }
    # A member's return port is settled with the member's own.
    if member and (arm := world.ports.get(member.return_port_id or "")):
        ends.append(arm)
    return sync.Source(
        port_id=port.id,
        generation=0,
        mac=port.mac,
        mtu=port.mtu,
        port_security=port.port_security,
        node=world.node(port.host) if port.host else None,
        standby=tuple(map(world.node, port.standby)),
        channels=tuple(map(describe, channels)),
        contracts=(),
        member=member,
        subports=tuple(sorted(subports, key=lambda each: each.port_id)),
        disabled=tuple(sorted({end.id for end in ends if end.disabled})),
        addressing=world.addressing.get(port.id, sync.Addressing()),
    )


def _news(source: sync.Source | None, to_members: set[int]) -> sync.Source | None:
    """Leave out readiness that only the node that reported it would be told.

    A member's also depends on its daemon, of which its node knows nothing.
    """
    if source is None or source.standby:
        return source
    channels = tuple(
        replace(c, readiness=Readiness.PENDING)
        if c.node == source.node and c.number not in to_members
        else c
        for c in source.channels
    )
    return replace(source, channels=channels)


def _involved(source: sync.Source | None) -> list[str]:
    if source is None:
        return []
    nodes = (source.node, *source.standby, *(c.node for c in source.channels))
    return sorted({node.host for node in nodes if node})


def share(
    source: sync.Source,
    contracts: Iterable[sync.Contract],
    host: str,
    monitors: Iterable[sync.Monitor] = (),
    isolations: Iterable[sync.Isolation] = (),
) -> sync.Source:
    """What one host is told."""
    if source.is_on(host):
        return replace(
            source,
            contracts=tuple(contracts),
            monitors=tuple(monitors),
            isolations=tuple(isolations),
        )
    local = (c for c in source.channels if c.node and c.node.host == host)
    return replace(
        source, channels=tuple(local), member=None, addressing=sync.Addressing()
    )
