"""The versions of a stored policy: what its text and mode were, and who set them."""

from typing import Any

import sqlalchemy as sa
from oslo_utils import timeutils
from sqlalchemy.orm import Session

from flowtap.model import limits
from flowtap.server import errors
from flowtap.server.db import listing
from flowtap.server.policies.models import FlowTapPolicyVersion as Version

_SHOWN = ("version", "created_at", "user_id", "user_name", "mode")


def record(context: Any, policy: Any) -> None:
    """After the policy's row has been written, and so locked."""
    session, ours = context.session, Version.policy_id == policy.id
    last = sa.select(sa.func.max(Version.version)).where(ours).with_for_update()
    number = (session.scalar(last) or 0) + 1
    session.add(
        Version(
            policy_id=policy.id,
            version=number,
            created_at=timeutils.utcnow().replace(microsecond=0),
            user_id=context.user_id or "",
            user_name=context.user_name or "",
            mode=policy.mode,
            text=policy.text,
        )
    )
    if (stale := number - limits.POLICY_VERSIONS) > 0:
        session.execute(sa.delete(Version).where(ours, Version.version <= stale))


def versions(session: Session, id: str, number: int | None) -> list[listing.View]:
    """All, the oldest first, or one with its text."""
    query = sa.select(Version).filter_by(policy_id=id).order_by(Version.version)
    if number is None:
        return [listing.view(row, _SHOWN, None) for row in session.scalars(query)]
    if not (row := session.scalar(query.filter_by(version=number))):
        raise errors.FlowTapVersionNotFound(id=id, version=number)
    return [listing.view(row, _SHOWN, None) | {"text": row.text.decode()}]
