"""Note for the sweep what has changed for too many sources to settle them at once."""

import enum
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa
from neutron_lib import context as n_context
from neutron_lib.db import api as db_api
from sqlalchemy.orm import Session

from flowtap.server.db.models import (
    FlowTap,
    FlowTapChannel,
    FlowTapDue,
    FlowTapInvolvement,
    FlowTapPort,
)
from flowtap.server.db.prepared import IDS, among
from flowtap.server.neutron_private import PortRow


class Cause(enum.StrEnum):
    HOST = "host"
    MONITOR = "monitor"
    NETWORK = "network"


_ON_NETWORK = PortRow.network_id.in_(IDS)
_AFFECTED: dict[str, Any] = {
    Cause.HOST: sa.select(FlowTapInvolvement.src_port_id).where(
        FlowTapInvolvement.host.in_(IDS)
    ),
    Cause.MONITOR: sa.select(FlowTap.src_port_id).where(FlowTap.monitor_id.in_(IDS)),
    Cause.NETWORK: sa.union(
        sa.select(FlowTapPort.port_id)
        .join(PortRow, PortRow.id == FlowTapPort.port_id)
        .where(_ON_NETWORK),
        sa.select(FlowTapChannel.src_port_id)
        .join(PortRow, PortRow.id == FlowTapChannel.dst_port_id)
        .where(_ON_NETWORK),
    ),
}
_UNSETTLED = sa.select(FlowTapPort.port_id).filter_by(world_digest="")
_AT_ONCE = 1000


@db_api.retry_db_errors
def note(cause: Cause, subject: str) -> None:
    with db_api.CONTEXT_WRITER.using(n_context.get_admin_context()) as session:
        session.add(FlowTapDue(cause=cause.value, subject=subject))


def read(session: Session) -> tuple[list[int], set[str]]:
    """The numbers of some notes, and the sources that they or others have left due."""
    notes = session.scalars(sa.select(FlowTapDue).limit(_AT_ONCE)).all()
    port_ids = set(session.scalars(_UNSETTLED))
    for cause, query in _AFFECTED.items():
        if subjects := {each.subject for each in notes if each.cause == cause}:
            port_ids.update(session.scalars(query, among(subjects)))
    return [each.number for each in notes], port_ids


@db_api.retry_db_errors
def clear(numbers: Collection[int]) -> None:
    if numbers:
        with db_api.CONTEXT_WRITER.using(n_context.get_admin_context()) as session:
            session.execute(sa.delete(FlowTapDue).where(FlowTapDue.number.in_(numbers)))
