"""End the contracts whose time is up, and the captures whose client has gone."""

import contextlib
import datetime
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa
from neutron_lib import context as n_context
from oslo_utils import timeutils
from sqlalchemy.orm import Session

from flowtap.server import convergence, errors
from flowtap.server.captures import db as captures
from flowtap.server.contracts import db
from flowtap.server.db.models import FlowTap

_IN_A_ROUND = 200


def as_time(request: Mapping[str, Any]) -> dict[str, Any]:
    """The request with ``expires_at`` in the place of ``expires_in``."""
    request, now = dict(request), timeutils.utcnow()
    if seconds := request.pop("expires_in", None):
        if request.get("expires_at"):
            reason = "give either this or expires_at."
            raise errors.FlowTapInvalid(attribute="expires_in", reason=reason)
        end = now + datetime.timedelta(seconds=seconds, microseconds=999_999)
        request["expires_at"] = end.replace(microsecond=0)
    elif (given := request.get("expires_at")) and given <= now:
        reason = f"{given:%Y-%m-%dT%H:%M:%SZ} has passed."
        raise errors.FlowTapInvalid(attribute="expires_at", reason=reason)
    return request


def sweep() -> None:
    for id, project_id in convergence.read(_due):
        with convergence.left_to_sweep(), contextlib.suppress(errors.FlowTapNotFound):
            news = db.delete(n_context.get_admin_context(), id)
            gone = {"flowtap_id": id, "flowtap": {"id": id, "project_id": project_id}}
            news.notifications.append(("flowtap.delete.end", gone))
            convergence.announce(news)


def _due(session: Session) -> list[tuple[str, str]]:
    query: Any = sa.select(FlowTap.id, FlowTap.project_id).limit(_IN_A_ROUND)
    expired = query.where(FlowTap.expires_at <= timeutils.utcnow())
    found = list(session.execute(expired).tuples())
    if deserted := captures.deserted(session):
        found += session.execute(query.where(FlowTap.id.in_(deserted))).tuples()
    return found
