"""Bring a watch into line with its contracts, its ports and its nodes' reports.

Every event ends here, and the result depends on no event's details. One that is
lost, repeated or late therefore does no harm.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from flowtap.model import sync
from flowtap.model.contract import Action, Delivery, Status
from flowtap.model.sync import Readiness
from flowtap.server.core.status import Answer, judge
from flowtap.server.core.watch import Channel, Contract, Progress, Watch
from flowtap.server.core.world import Port, World, fingerprint


def settle(watch: Watch, world: World) -> Watch:
    """The next state of a watch whose port exists.

    Each contract's channel must be there already, with a VLAN id if it needs one.
    """
    port = world.ports[watch.port_id]
    # Whatever is stamped with this is also in the fingerprint, so it does come.
    coming = watch.generation + 1
    # An agent that dropped the extension dropped its flows too.
    reports = {
        host: report
        for host, report in watch.reports.items()
        if report and world.host(host).has_extension
    }
    answers = {host: Answer.of(report) for host, report in reports.items()}
    channels = [_follow(channel, world, coming) for channel in watch.channels]
    readiness = {c.number: _readiness(c, world, answers) for c in channels}
    by_destination = {(c.dst_port_id, c.provider): c for c in channels}

    progress, used = {}, set()
    for contract in watch.contracts:
        before = watch.progress.get(contract.id)
        wanted = by_destination[contract.dst_port_id, contract.terms.provider]
        number = _channel_to_use(contract, before, wanted.number, readiness)
        used |= {number, wanted.number}
        mark = _fingerprint(contract, number, wanted, port, world)
        since = before.since if before and before.fingerprint == mark else coming
        status, detail = judge(contract, port, wanted.number, since, world, answers)
        tagged = contract.terms.delivery is Delivery.VLAN
        progress[contract.id] = Progress(
            channel=number,
            redirecting=_redirecting(contract),
            fingerprint=mark,
            since=since,
            vlan_id=wanted.vlan_id if tagged else None,
            status=status,
            status_detail=detail,
        )

    if port.host and world.host(port.host).has_extension:
        drained = answers.get(port.host, Answer()).generation
    else:
        drained = coming  # No switch sends into the channels, and none will report.
    channels = list(_retire(channels, used, coming, drained))

    source = _describe(port, channels, readiness, world)
    mark = fingerprint(
        _news(source),
        [channel.unused_since for channel in channels],
        # A report is ignored until Neutron lists the extension, so ask for another.
        [
            host and world.host(host).has_extension
            for host in (port.host, *(channel.host for channel in channels))
            if channels
        ],
        [progress[c.id].fingerprint for c in watch.contracts if c.admin_state_up],
    )
    generation = watch.generation if mark == watch.fingerprint else coming
    return replace(
        watch,
        generation=generation,
        fingerprint=mark,
        source=source and replace(source, generation=generation),
        progress=progress,
        channels=tuple(channels),
        reports={host: reports.get(host) for host in _involved(source)},
    )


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
    needed = {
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


def _follow(channel: Channel, world: World, coming: int) -> Channel:
    destination = world.ports.get(channel.dst_port_id)
    host = destination.host if destination else None
    if channel.since is None or channel.host != host:
        return replace(channel, host=host, since=coming)
    return channel


def _readiness(
    channel: Channel, world: World, answers: Mapping[str, Answer]
) -> Readiness:
    if channel.host is None or not world.host(channel.host).has_extension:
        return Readiness.UNUSABLE
    answer = answers.get(channel.host, Answer())
    if channel.since is None or answer.generation < channel.since:
        return Readiness.PENDING
    finding = answer.channels.get(channel.number)
    if finding and finding.status is Status.ACTIVE:
        return Readiness.READY
    return Readiness.UNUSABLE


def _redirecting(contract: Contract) -> bool:
    return contract.admin_state_up and contract.terms.action is Action.REDIRECT


def _channel_to_use(
    contract: Contract,
    before: Progress | None,
    wanted: int,
    readiness: Mapping[int, Readiness],
) -> int:
    """Make before break: a redirect leaves a working channel only for a known one."""
    if (
        before
        and before.redirecting
        and _redirecting(contract)
        and readiness[wanted] is Readiness.PENDING
        and readiness.get(before.channel) is Readiness.READY
    ):
        return before.channel
    return wanted


def _fingerprint(
    contract: Contract, number: int, wanted: Channel, port: Port, world: World
) -> str:
    destination = world.ports.get(wanted.dst_port_id)
    return fingerprint(
        (contract.id, contract.terms, contract.admin_state_up),
        (port.host, port.mac, port.port_security),
        (number, wanted.number, wanted.host, destination and destination.mac),
    )


def _retire(
    channels: Iterable[Channel], used: set[int], coming: int, drained: int
) -> Iterable[Channel]:
    for channel in channels:
        if channel.number in used:
            yield replace(channel, unused_since=None)
        elif (unused_since := channel.unused_since or coming) > drained:
            yield replace(channel, unused_since=unused_since)


def _describe(
    port: Port,
    channels: list[Channel],
    readiness: Mapping[int, Readiness],
    world: World,
) -> sync.Source | None:
    if not channels:
        return None

    def describe(channel: Channel) -> sync.Channel:
        destination = world.ports.get(channel.dst_port_id)
        return sync.Channel(
            number=channel.number,
            port_id=channel.dst_port_id,
            mac=destination.mac if destination else "00:00:00:00:00:00",
            node=world.node(channel.host) if channel.host else None,
            vlan_id=channel.vlan_id,
            readiness=readiness[channel.number],
        )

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
    )


def _news(source: sync.Source | None) -> sync.Source | None:
    """Leave out readiness that only the node that reported it would be told."""
    if source is None or source.standby:
        return source
    channels = tuple(
        replace(c, readiness=Readiness.PENDING) if c.node == source.node else c
        for c in source.channels
    )
    return replace(source, channels=channels)


def _involved(source: sync.Source | None) -> list[str]:
    if source is None:
        return []
    nodes = (source.node, *source.standby, *(c.node for c in source.channels))
    return sorted({node.host for node in nodes if node})


def has_source(source: sync.Source, host: str) -> bool:
    return any(node and node.host == host for node in (source.node, *source.standby))


def share(
    source: sync.Source, contracts: Iterable[sync.Contract], host: str
) -> sync.Source:
    """What one host is told."""
    if has_source(source, host):
        return replace(source, contracts=tuple(contracts))
    local = (c for c in source.channels if c.node and c.node.host == host)
    return replace(source, channels=tuple(local))
