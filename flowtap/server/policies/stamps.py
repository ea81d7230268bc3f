"""Let ``ftc serve`` find a project's changed ports and contracts without listing all.

Each has a stamp, which is a number that changes when it does. Those whose ids begin
alike form a bucket. The service compares each bucket's sum with its own, and asks for
the rows of the buckets that differ.
"""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa
from neutron_lib.db.standard_attr import StandardAttribute
from sqlalchemy.orm import Session

from flowtap.model.limits import BUCKET_CHARACTERS
from flowtap.server.db.models import FlowTap, FlowTapProgress
from flowtap.server.neutron_private import PortRow
from flowtap.server.policies.models import FlowTapPolicy as Policy

_REVISION: Any = StandardAttribute.revision_number


def _ports(project_id: str) -> Any:
    version = sa.func.concat_ws(" ", _REVISION, PortRow.status, PortRow.device_id)
    return (
        sa.select(PortRow.id, version.label("version"))
        .join(StandardAttribute, StandardAttribute.id == PortRow.standard_attr_id)
        .where(PortRow.project_id == project_id)
    )


def _contracts(project_id: str) -> Any:
    # A destination that is deleted raises no revision.
    version = sa.func.concat_ws(" ", _REVISION, FlowTap.dst_port_id, FlowTap.monitor_id)
    progress = FlowTapProgress.status, FlowTapProgress.status_detail
    policies: Any = sa.select(Policy.id).filter_by(project_id=project_id)
    return (
        sa.select(FlowTap.id, version.label("version"), *progress)
        .join(StandardAttribute, StandardAttribute.id == FlowTap.standard_attr_id)
        .join(FlowTapProgress, FlowTapProgress.flowtap_id == FlowTap.id)
        .where(FlowTap.project_id == project_id, FlowTap.owner.in_(policies))
    )


KINDS = {"ports": _ports, "contracts": _contracts}


def _stamp(row: Any) -> Any:
    digits = sa.func.left(sa.func.sha2(sa.func.concat_ws(" ", *row.c), 256), 10)
    return sa.cast(sa.func.conv(digits, 16, 10), sa.BigInteger)


def sums(session: Session, kind: str, project_id: str) -> dict[str, int]:
    """By bucket."""
    row = KINDS[kind](project_id).subquery()
    bucket = sa.func.left(row.c.id, BUCKET_CHARACTERS)
    query = sa.select(bucket, sa.func.sum(_stamp(row))).group_by(bucket)
    return {name: int(total) for name, total in session.execute(query)}


def rows(
    session: Session, kind: str, project_id: str, buckets: Collection[str]
) -> dict[str, list[Any]]:
    """By id: the stamp, the version, and for a contract its status and the detail."""
    if not buckets:
        return {}
    row = KINDS[kind](project_id).subquery()
    within = (row.c.id.startswith(each, autoescape=True) for each in buckets)
    query = sa.select(_stamp(row), *row.c).where(sa.or_(*within))
    return {id: [stamp, *rest] for stamp, id, *rest in session.execute(query)}
