"""Give contracts their numbers, channels and VLAN ids."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from neutron_lib import context as n_context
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
_VLAN_IDS = range(1, limits.TAGGED_SOURCES + 1)


@db_api.retry_db_errors
def _reserve(counts: Mapping[str, int]) -> dict[str, list[int]]:
    """In a transaction of its own, so that the caller's holds no lock on the pools."""
    reserved = {}
    with db_api.CONTEXT_WRITER.using(n_context.get_admin_context()) as session:
        locks.lock(session, FlowTapCursor.pool, counts)
        for pool, cursor in locks.locked_rows(
            session, FlowTapCursor.pool, counts
        ).items():
            free = _free(session, cursor.last, *_POOLS[pool])
            reserved[pool] = list(itertools.islice(free, counts[pool]))
            cursor.last = (reserved[pool] or [cursor.last])[-1]
    return reserved


def _free(session: Session, last: int, pool: range, in_use: Any) -> Iterator[int]:
    def taken(window: range) -> set[int]:
        return set(session.scalars(in_use, {"from": window[0], "to": window[-1]}))

    return free_numbers(pool, last, taken)


class Numbers:
    """Make it before `Watches`.

    It locks the monitors that it is given, whose members' VLAN ids it may then hand
    out, and any ``other_locks``. ``expected`` says how many numbers of each pool to
    reserve together.
    """

    def __init__(
        self,
        session: Session,
        monitor_ids: Collection[str],
        other_locks: Collection[str] = (),
        expected: Mapping[str, int] | None = None,
    ) -> None:
        locks.claim(session, {*monitor_ids, *other_locks})
        self._session = session
        self._monitor_ids = set(monitor_ids)
        self._expected = {pool: n for pool, n in (expected or {}).items() if n}
        self._reserved: dict[str, list[int]] = {pool: [] for pool in _POOLS}
        self._taken: dict[str, set[int]] = {pool: set() for pool in _POOLS}
        self._laps: dict[str, Iterator[int]] = {}
        self._vlans: dict[str, set[int]] = {}

    def take(self, pool: str) -> int:
        taken = self._taken[pool]
        if not self._reserved[pool]:
            counts, self._expected = {pool: len(taken) or 1} | self._expected, {}
            for name, numbers in _reserve(counts).items():
                # In a pool that is nearly full, a second lap finds our own again.
                self._reserved[name] += (
                    n for n in numbers if n not in self._taken[name]
                )
        if not self._reserved[pool]:
            raise errors.FlowTapLimitExceeded(
                subject="The cloud", limit=len(_POOLS[pool][0]), unit=pool
            )
        taken.add(number := self._reserved[pool].pop(0))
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
        while lacking := next(self._unseated(watch, world), None):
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

    def _unseated(
        self, watch: Watch, world: World
    ) -> Iterator[tuple[Roster, bool, list[Member]]]:
        """The monitors that are not locked are left to the sweep."""
        lacking = offers.unseated(watch, world)
        return (each for each in lacking if each[0].id in self._monitor_ids)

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
        free = _free(self._session, port.last_vlan_id, _VLAN_IDS, in_use)
        vlan_id = next(self._laps.setdefault(port.port_id, free), None)
        if vlan_id is None:
            raise errors.FlowTapVlansExhausted(port.port_id, len(_VLAN_IDS))
        port.last_vlan_id = vlan_id
        return vlan_id


@db_api.retry_if_session_inactive()
def reopen_members(context: Any) -> None:
    """Unmark the members that have a free VLAN id again."""
    state = FlowTapMemberState
    in_use = (
        sa.select(sa.func.count(FlowTapChannel.vlan_id))
        .where(FlowTapChannel.dst_port_id == FlowTapMember.end)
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
