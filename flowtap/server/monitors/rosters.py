"""Read monitors as settling needs them, and store what it finds out about members."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from flowtap import sync
from flowtap.model.contract import Delivery
from flowtap.model.monitor import Health, MemberSelection, Mode
from flowtap.server.core.health import health
from flowtap.server.core.watch import Watch
from flowtap.server.core.world import Member, NeutronPort, Roster, World
from flowtap.server.db.models import storable
from flowtap.server.db.news import News
from flowtap.server.db.prepared import IDS, among
from flowtap.server.monitors.models import (
    FlowTapMember,
    FlowTapMemberState,
    FlowTapMonitor,
)

_MEMBER, _STATE, _MONITOR = FlowTapMember, FlowTapMemberState, FlowTapMonitor
_ASKED = (
    *(_MEMBER.id, _MEMBER.project_id, _MEMBER.monitor_id, _MEMBER.name),
    *(_MEMBER.port_id, _MEMBER.return_port_id, _MEMBER.weight, _MEMBER.admin_state_up),
    _MEMBER.remote,
)
_FOUND = (_STATE.health, _STATE.health_detail, _STATE.host, _STATE.mtu, _STATE.in_trunk)
_AT: Any = (
    sa.select(*_ASKED, *_FOUND, _STATE.fault, _MONITOR.mode)
    .join(_STATE, _STATE.member_id == _MEMBER.id)
    .join(_MONITOR, _MONITOR.id == _MEMBER.monitor_id)
    .where(_MEMBER.port_id.in_(IDS))
)


def read_rosters(session: Session, monitor_ids: Collection[str]) -> dict[str, Roster]:
    if not monitor_ids:
        return {}
    members: dict[str, dict[str, Member]] = defaultdict(dict)
    row: Any
    for row in session.execute(
        sa.select(*_ASKED, *_FOUND, _MEMBER.end)
        .add_columns(_STATE.capabilities, _STATE.out_of_vlans, _STATE.fault)
        .join(_STATE, _STATE.member_id == _MEMBER.id)
        .where(_MEMBER.monitor_id.in_(monitor_ids))
    ):
        members[row.monitor_id][row.id] = Member(
            id=row.id,
            port=NeutronPort(
                row.end, "", "", row.mtu, in_trunk=row.in_trunk, host=row.host
            ),
            return_port_id=row.return_port_id,
            weight=row.weight,
            drained=not row.admin_state_up,
            down=row.health == Health.DOWN,
            capabilities=None if row.capabilities is None else tuple(row.capabilities),
            deaf=bool(row.fault),
            out_of_vlans=row.out_of_vlans,
            remote=row.remote,
        )
    query = sa.select(_MONITOR.__table__).where(_MONITOR.id.in_(monitor_ids))
    return {
        row.id: Roster(
            id=row.id,
            project_id=row.project_id,
            mode=Mode(row.mode),
            selection=MemberSelection(row.selection),
            delivery=Delivery(row.delivery),
            shared=row.shared,
            members=members[row.id],
        )
        for row in session.execute(query)
    }


def members_at(session: Session, port_ids: Collection[str]) -> dict[str, Any]:
    """The rows that the functions below take, by ``port_id``."""
    return {row.port_id: row for row in session.execute(_AT, among(port_ids))}


def role(member: Any) -> sync.Member:
    return sync.Member(Mode(member.mode), member.return_port_id)


def arms(member: Any) -> set[str]:
    return {member.port_id, member.return_port_id} - {None}


def observe(
    session: Session, member: Any, watch: Watch, world: World, news: News
) -> None:
    """Store the health of a member, whose port's watch has just been settled."""
    state, detail = health(watch, world, member.fault)
    ports = [world.ports[id] for id in arms(member)]
    facts = {
        "health": state.value,
        "health_detail": storable(detail),
        "host": world.ports[member.port_id].host,
        "mtu": min(port.mtu for port in ports),
        "in_trunk": any(port.in_trunk for port in ports),
    }
    changed = {name for name in facts if facts[name] != getattr(member, name)}
    if not changed:
        return
    session.execute(sa.update(_STATE).filter_by(member_id=member.id).values(facts))
    if (state is Health.DOWN) != (member.health == Health.DOWN) or (
        changed - {"health", "health_detail"}
    ):
        news.members[member.monitor_id].add(member.port_id)
    if "health" in changed:
        news.notifications.append(health_update(member, facts))


def health_update(member: Any, facts: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    payload = {
        **{name: getattr(member, name) for name in ("id", "project_id", "name")},
        **{name: getattr(member, name) for name in ("monitor_id", "port_id")},
        **{name: facts[name] for name in ("health", "health_detail")},
        "previous_health": member.health,
    }
    return "flowtap_member.health.update", {"member": payload}


def remove(session: Session, member: Any, news: News) -> None:
    """Delete a member. Contracts that preferred it lose their ``member_id``."""
    session.execute(sa.delete(_MEMBER).filter_by(id=member.id))
    news.members[member.monitor_id].add(member.port_id or member.id)


def farewell(member: Any) -> tuple[str, dict[str, Any]]:
    """What Neutron would have sent, had the member's deletion been asked for."""
    view = {column.key: getattr(member, column.key) for column in _ASKED}
    return "member.delete.end", {"member_id": member.id, "member": view}
