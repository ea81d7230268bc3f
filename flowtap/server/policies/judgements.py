"""Know which ports must wait for a policy, and for which projects agents must ask."""

from collections.abc import Collection, Mapping
from typing import Any

import sqlalchemy as sa
from neutron_lib import constants
from neutron_lib import context as n_context
from neutron_lib.db import api as db_api
from sqlalchemy.dialects import mysql
from sqlalchemy.orm import Session

from flowtap.model.contract import INTERCEPTING, FailureMode
from flowtap.server.db.models import FlowTap
from flowtap.server.db.news import News
from flowtap.server.neutron_private import PortBinding, PortRow
from flowtap.server.policies.models import FlowTapJudgedPort as Judged
from flowtap.server.policies.models import FlowTapPolicy as Policy
from ftc.stored.policies import Mode

IS_CLOSED = sa.and_(
    FlowTap.action.in_([each.value for each in INTERCEPTING]),
    FlowTap.failure_mode == FailureMode.CLOSED.value,
    FlowTap.admin_state_up,
)

_AT_ONCE = 1000
_ENFORCING: Any = sa.select(Policy.project_id).filter_by(mode=Mode.ENFORCE.value)
# A port counts as new again for each VM that it is given to.
_UNJUDGED: Any = (
    sa.select(PortRow.id, PortRow.device_id)
    .outerjoin(Judged, Judged.port_id == PortRow.id)
    .where(Judged.device_id.is_distinct_from(sa.cast(PortRow.device_id, sa.BINARY)))
    .where(~PortRow.device_owner.startswith(constants.DEVICE_OWNER_NETWORK_PREFIX))
)
_IS_BOUND = sa.exists().where(PortBinding.port_id == PortRow.id, PortBinding.host != "")


def _unjudged(session: Session, *conditions: Any) -> dict[str, str]:
    rows = session.execute(_UNJUDGED.where(*conditions))
    return {row.id: row.device_id for row in rows}


def guarded(session: Session) -> list[str]:
    """The projects that have an enforcing policy, or a port with a closed contract."""
    closed = (
        sa.select(PortRow.project_id)
        .join(FlowTap, FlowTap.src_port_id == PortRow.id)
        .where(IS_CLOSED)
    )
    queries = _ENFORCING.distinct(), closed.distinct()
    return sorted({id for query in queries for id in session.scalars(query)})


def waiting(session: Session, port_ids: Collection[str]) -> list[str]:
    """Those that may pass no frame yet."""
    ours = PortRow.id.in_(port_ids), PortRow.project_id.in_(_ENFORCING)
    return sorted(_unjudged(session, *ours))


def due(session: Session, project_id: str) -> dict[str, str]:
    """The ports to judge, with their devices. Until it is bound, a port may change."""
    return _unjudged(session, PortRow.project_id == project_id, _IS_BOUND)


def older(session: Session, project_id: str) -> dict[str, str]:
    """The ports that are in use before a project's first enforcing policy."""
    if session.scalar(_ENFORCING.filter_by(project_id=project_id).limit(1)):
        return {}
    return due(session, project_id)


@db_api.retry_db_errors
def record(devices: Mapping[str, str]) -> News:
    news, ids = News(closings=set(devices)), sorted(devices)
    insert = mysql.insert(Judged)
    insert = insert.on_duplicate_key_update(device_id=insert.inserted.device_id)
    with db_api.CONTEXT_WRITER.using(n_context.get_admin_context()) as session:
        for at in range(0, len(ids), _AT_ONCE):
            some = ids[at : at + _AT_ONCE]
            rows = [{"port_id": id, "device_id": devices[id]} for id in some]
            session.execute(insert, rows)
            hosts = sa.select(PortBinding.host, PortBinding.port_id)
            for row in session.execute(hosts.where(PortBinding.port_id.in_(some))):
                if row.host:
                    news.sources[row.host].add(row.port_id)
    return news


@db_api.retry_db_errors
def forget_deleted() -> None:
    with db_api.CONTEXT_WRITER.using(n_context.get_admin_context()) as session:
        gone = ~sa.exists().where(PortRow.id == Judged.port_id)
        ids = list(session.scalars(sa.select(Judged.port_id).where(gone)))
        session.execute(sa.delete(Judged).where(Judged.port_id.in_(ids)))
