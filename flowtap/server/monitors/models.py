"""The tables of monitors and their members."""

import datetime
import secrets
from typing import Any

import sqlalchemy as sa
from neutron_lib.db import constants as sizes
from neutron_lib.db import model_base, standard_attr
from sqlalchemy.orm import Mapped, column_property, mapped_column

from flowtap.server.db.models import (
    DETAIL_CHARACTERS,
    EXACT_NAME,
    UUID,
    WORD,
    FlowTapChannel,
    Json,
)
from flowtap.server.monitors.definition import (
    COLLECTION_NAME,
    REMOTE_CHARACTERS,
    RESOURCE_NAME,
)


class FlowTapMonitor(
    standard_attr.HasStandardAttributes,
    model_base.BASEV2,
    model_base.HasId,
    model_base.HasProject,
):
    __tablename__ = "flowtap_monitors"

    api_collections = [COLLECTION_NAME]
    collection_resource_map = {COLLECTION_NAME: RESOURCE_NAME}

    name: Mapped[str] = mapped_column(sa.String(sizes.NAME_FIELD_SIZE))
    mode: Mapped[str] = mapped_column(WORD)
    shared: Mapped[bool]
    delivery: Mapped[str] = mapped_column(WORD)
    selection: Mapped[str] = mapped_column(WORD)


class FlowTapMonitorVlans(model_base.BASEV2):
    """Where a monitor is in its rotation of VLAN ids."""

    __tablename__ = "flowtap_monitor_vlans"

    monitor_id: Mapped[str] = mapped_column(
        UUID, sa.ForeignKey("flowtap_monitors.id", ondelete="CASCADE"), primary_key=True
    )
    # Shuffles the ids, or a tenant could count a shared monitor's other sources.
    seed: Mapped[str] = mapped_column(UUID, default=lambda: secrets.token_hex(16))
    last: Mapped[int] = mapped_column(default=0)


class FlowTapMember(model_base.BASEV2, model_base.HasId, model_base.HasProject):
    __tablename__ = "flowtap_members"

    monitor_id: Mapped[str] = mapped_column(
        UUID, sa.ForeignKey("flowtap_monitors.id"), index=True
    )
    name: Mapped[str] = mapped_column(sa.String(sizes.NAME_FIELD_SIZE))
    # It has either a port or a remote.
    port_id: Mapped[str | None] = mapped_column(UUID, unique=True)
    remote: Mapped[str | None] = mapped_column(sa.String(REMOTE_CHARACTERS))
    return_port_id: Mapped[str | None] = mapped_column(UUID, unique=True)
    weight: Mapped[int]
    admin_state_up: Mapped[bool]


class FlowTapMemberState(model_base.BASEV2):
    """What is found out about a member, as against what a user asked for."""

    __tablename__ = "flowtap_member_states"

    member_id: Mapped[str] = mapped_column(
        UUID, sa.ForeignKey("flowtap_members.id", ondelete="CASCADE"), primary_key=True
    )
    health: Mapped[str] = mapped_column(WORD)
    health_detail: Mapped[str] = mapped_column(sa.String(DETAIL_CHARACTERS))
    # Copied from its port, so that one query reads a monitor of any size.
    host: Mapped[str | None] = mapped_column(EXACT_NAME)
    mtu: Mapped[int]
    in_trunk: Mapped[bool]
    out_of_vlans: Mapped[bool] = mapped_column(default=False)
    # A `Fault` of a passive member, or else empty.
    fault: Mapped[str] = mapped_column(WORD, server_default=sa.text("''"))
    # When a passive member's daemon counts as dead, unless it reports again.
    due_at: Mapped[datetime.datetime | None]
    # Both null until a daemon reports.
    capabilities: Mapped[list[str] | None] = mapped_column(Json)
    load: Mapped[dict[str, Any] | None] = mapped_column(Json)


def _from_state(column: Any) -> Any:
    """An attribute that Neutron can filter and sort by as if it were a column."""
    return column_property(
        sa.select(column)
        .where(FlowTapMemberState.member_id == FlowTapMember.id)
        .correlate_except(FlowTapMemberState)
        .scalar_subquery()
    )


# The ``dst_port_id`` of its channels.
FlowTapMember.end = column_property(
    sa.func.coalesce(FlowTapMember.port_id, FlowTapMember.id).label("end")
)
FlowTapMember.host = _from_state(FlowTapMemberState.host)
FlowTapMember.health = _from_state(FlowTapMemberState.health)
FlowTapMember.health_detail = _from_state(FlowTapMemberState.health_detail)
FlowTapMember.load = _from_state(FlowTapMemberState.load)
FlowTapMember.sources = column_property(
    sa.select(sa.func.count(FlowTapChannel.src_port_id.distinct()))
    .where(FlowTapChannel.member_id == FlowTapMember.id)
    .correlate_except(FlowTapChannel)
    .scalar_subquery()
)
