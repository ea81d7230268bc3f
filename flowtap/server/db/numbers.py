"""Give contracts their numbers, channels and VLAN ids."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from neutron_lib.db import api as db_api
from sqlalchemy.orm import Session

from flowtap.model import limits
from flowtap.model.contract import Delivery
from flowtap.server import errors
from flowtap.server.core import offers
from flowtap.server.core.rotation import common_numbers, free_numbers, shuffled
from flowtap.server.core.watch import Channel, Watch
from flowtap.server.core.world import Member, Roster, World
from flowtap.server.db import locks
from flowtap.server.db.models import FlowTap, FlowTapChannel, FlowTapCursor, FlowTapPort
from flowtap.server.monitors.models import (
    FlowTapMember,
    FlowTapMemberState,
    FlowTapMonitorVlans,
)


def _within_window(column: Any) -> Any:
    return sa.select(column).where(column.between(*map(sa.bindparam, ("from", "to"))))


_POOLS = {
    "contracts": (range(1, 2**32), _within_window(FlowTap.number)),
    "channels": (limits.CHANNEL_NUMBERS, _within_window(FlowTapChannel.number)),
}
_MONITORS = "monitors"
_VLAN_IDS = range(1, limits.TAGGED_SOURCES + 1)


class Numbers:
    """The pools, locked until the transaction ends. Make it before `Watches`."""

    def __init__(self, session: Session) -> None:
        self._session = session
        locks.lock(session, FlowTapCursor.pool, [*_POOLS, _MONITORS])
        self._cursors: dict[str, FlowTapCursor] = {}
        self._laps: dict[str, Iterator[int]] = {}
        self._vlans: dict[str, set[int]] = {}

    def claim_monitors(self) -> None:
        """For whatever changes a monitor, or relies on its staying as it is.

        The lock is held already; Galera also needs the write.
        """
        self._session.execute(
            sa.update(FlowTapCursor)
            .filter_by(pool=_MONITORS)
            .values(last=FlowTapCursor.last + 1)
        )

    def take(self, pool: str) -> int:
        # Read no sooner, since the ports must be locked before any read.
        self._cursors = self._cursors or locks.locked_rows(
            self._session, FlowTapCursor.pool, _POOLS
        )
        cursor = self._cursors[pool]
        numbers, in_use = _POOLS[pool]
        number = self._next(pool, numbers, cursor.last, in_use)
        if number is None:
            raise errors.FlowTapLimitExceeded(
                subject="The cloud", limit=len(numbers), unit=pool
            )
        cursor.last = number
        return number

    def connect(self, watch: Watch, ports: Mapping[str, FlowTapPort]) -> Watch:
        """Add what is missing for bare destinations, whose ports are locked."""
        channels = {(c.dst_port_id, c.provider): c for c in watch.channels}
        for contract in watch.contracts:
            if contract.dst_port_id is None:
                continue
            key = contract.dst_port_id, contract.terms.provider
            channel = channels.get(key) or Channel(self.take("channels"), *key)
            if channel.member_id:  # The port was a member's until lately.
                channel = Channel(channel.number, *key, channel.vlan_id)
            if contract.terms.delivery is Delivery.VLAN and channel.vlan_id is None:
                vlan_id = self._vlan_id(ports[contract.dst_port_id])
                channel = replace(channel, vlan_id=vlan_id, since=None)
            channels[key] = channel
        return replace(watch, channels=tuple(channels.values()))

    def seat(self, watch: Watch, world: World) -> tuple[Watch, World]:
        """Add the channels to the members that a source is to be offered.

        A member that turns out to have no VLAN id left is marked so, in the world
        that is returned too, and the next best is tried.
        """
        while lacking := next(offers.unseated(watch, world), None):
            roster, provider, members = lacking
            channels = {(c.dst_port_id, c.provider): c for c in watch.channels}
            vlan_ids: Sequence[int | None] = [None] * len(members)
            if tagged := roster.delivery is Delivery.VLAN:
                vlan_ids = self._member_vlans(watch, roster, provider, members)
            for member, vlan_id in zip(members, vlan_ids, strict=True):
                key = member.port.id, provider
                old = channels.pop(key, None)
                if tagged and vlan_id is None:
                    world = self._mark_full(world, roster.id, member)
                    continue
                try:
                    number = old.number if old else self.take("channels")
                except errors.FlowTapLimitExceeded:
                    # Settling treats the members that are left as pending.
                    return replace(watch, channels=tuple(channels.values())), world
                channels[key] = Channel(number, *key, vlan_id, member_id=member.id)
            watch = replace(watch, channels=tuple(channels.values()))
        return watch, world

    def _member_vlans(
        self, watch: Watch, roster: Roster, provider: bool, members: Sequence[Member]
    ) -> list[int | None]:
        own = {
            channel.dst_port_id: channel
            for channel in watch.channels
            if channel.provider == provider and channel.vlan_id
        }
        usual = (c.vlan_id for c in own.values() if c.member_id in roster.members)
        taken = [self._vlans_at(member.port.id) for member in members]
        # A channel that lingers from the port's earlier use is taken over.
        for member, ids in zip(members, taken, strict=True):
            if member.port.id in own:
                ids -= {own[member.port.id].vlan_id}
        cursor = self._session.get_one(FlowTapMonitorVlans, roster.id)
        vlan_ids, cursor.last = common_numbers(
            shuffled(_VLAN_IDS, cursor.seed), cursor.last, next(usual, None), taken
        )
        for ids, vlan_id in zip(taken, vlan_ids, strict=True):
            if vlan_id:
                ids.add(vlan_id)
        return vlan_ids

    def _vlans_at(self, port_id: str) -> set[int]:
        if port_id not in self._vlans:
            query = sa.select(FlowTapChannel.vlan_id).filter_by(dst_port_id=port_id)
            self._vlans[port_id] = set(filter(None, self._session.scalars(query)))
        return self._vlans[port_id]

    def _mark_full(self, world: World, monitor_id: str, member: Member) -> World:
        self._session.execute(
            sa.update(FlowTapMemberState)
            .filter_by(member_id=member.id)
            .values(out_of_vlans=True)
        )
        roster = world.monitors[monitor_id]
        members = {**roster.members, member.id: replace(member, out_of_vlans=True)}
        monitors = {**world.monitors, monitor_id: replace(roster, members=members)}
        return replace(world, monitors=monitors)

    def _vlan_id(self, port: FlowTapPort) -> int:
        in_use = _within_window(FlowTapChannel.vlan_id).filter_by(
            dst_port_id=port.port_id
        )
        vlan_id = self._next(port.port_id, _VLAN_IDS, port.last_vlan_id, in_use)
        if vlan_id is None:
            raise errors.FlowTapVlansExhausted(port.port_id, len(_VLAN_IDS))
        port.last_vlan_id = vlan_id
        return vlan_id

    def _next(self, lap: str, pool: range, last: int, in_use: Any) -> int | None:
        def taken(window: range) -> set[int]:
            bounds = {"from": window[0], "to": window[-1]}
            return set(self._session.scalars(in_use, bounds))

        return next(self._laps.setdefault(lap, free_numbers(pool, last, taken)), None)


@db_api.retry_if_session_inactive()
def reopen_members(context: Any) -> None:
    """Unmark the members that have a free VLAN id again."""
    state = FlowTapMemberState
    in_use = (
        sa.select(sa.func.count(FlowTapChannel.vlan_id))
        .where(FlowTapChannel.dst_port_id == FlowTapMember.port_id)
        .scalar_subquery()
    )
    query = (
        sa.select(FlowTapMember.id, in_use)
        .join(state, state.member_id == FlowTapMember.id)
        .where(state.out_of_vlans)
    )
    with db_api.CONTEXT_WRITER.using(context) as session:
        if ids := [id for id, n in session.execute(query) if n < len(_VLAN_IDS)]:
            session.execute(
                sa.update(state)
                .where(state.member_id.in_(ids))
                .values(out_of_vlans=False)
            )
