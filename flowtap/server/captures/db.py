"""Admit captures, and hold their frames until the client has them."""

import datetime
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from neutron_lib.db import api as db_api
from oslo_config import cfg
from oslo_utils import timeutils
from sqlalchemy.orm import Session

from flowtap import sync
from flowtap.model.contract import Action
from flowtap.server import errors
from flowtap.server.captures.models import FlowTapCapture as Capture
from flowtap.server.captures.models import FlowTapChunk as Chunk
from flowtap.server.db.models import FlowTap

#: A capture that is not read for so long has lost its client.
PATIENCE = datetime.timedelta(seconds=15)
_UNREAD_BYTES = 8 << 20
_CHUNKS_IN_AN_ANSWER = 8


def admit(session: Session, rows: Sequence[Any]) -> None:
    """For new contracts that are in the database, under their projects' locks."""
    options, now = cfg.CONF.flowtap, timeutils.utcnow()
    for row in (row for row in rows if row.action == Action.CAPTURE):
        latest = now + datetime.timedelta(seconds=options.capture_seconds) + PATIENCE
        if row.expires_at is None or row.expires_at > latest:
            raise errors.FlowTapInvalid(
                attribute="expires_in",
                reason=f"a capture must end within {options.capture_seconds} s.",
            )
        alike = sa.select(sa.func.count()).where(
            FlowTap.project_id == row.project_id,
            FlowTap.provider == row.provider,
            FlowTap.action == row.action,
        )
        if (session.scalar(alike) or 0) > options.captures_per_project:
            raise errors.FlowTapLimitExceeded(
                subject="The project",
                limit=options.captures_per_project,
                unit="captures at a time",
            )
        session.add(Capture(flowtap_id=row.id, read_at=now))


@db_api.retry_if_session_inactive()
def store(context: Any, chunk: sync.Chunk) -> None:
    with db_api.CONTEXT_WRITER.using(context) as session:
        if not (capture := _locked(session, chunk.contract_id)):
            return
        capture.dropped += chunk.dropped
        if capture.written - capture.confirmed > _UNREAD_BYTES:
            capture.dropped += chunk.frames
        elif chunk.blocks and not _is_full(capture):
            capture.written += len(chunk.blocks) * 3 // 4
            place = {"flowtap_id": capture.flowtap_id, "end": capture.written}
            session.add(Chunk(**place, blocks=chunk.blocks))


@db_api.retry_if_session_inactive()
def read(context: Any, id: str, after: int) -> dict[str, Any]:
    """What follows the place ``after``. All before it is deleted."""
    with db_api.CONTEXT_WRITER.using(context) as session:
        if not (capture := _locked(session, id)):
            raise errors.FlowTapConflict(reason=f"Contract {id} is not a capture.")
        capture.read_at = timeutils.utcnow().replace(microsecond=0)
        ours = Chunk.flowtap_id == id
        if (after := min(after, capture.written)) > capture.confirmed:
            session.execute(sa.delete(Chunk).where(ours, Chunk.end <= after))
            capture.confirmed = after
        query = sa.select(Chunk.end, Chunk.blocks).where(ours).order_by(Chunk.end)
        rows = session.execute(query.limit(_CHUNKS_IN_AN_ANSWER)).all()
        end = rows[-1].end if rows else capture.confirmed
        return {
            "chunks": [row.blocks for row in rows],
            "end": end,
            "more": end < capture.written,
            "dropped": capture.dropped,
            "full": _is_full(capture),
        }


def deserted(session: Session) -> list[str]:
    last = timeutils.utcnow() - PATIENCE
    query = sa.select(Capture.flowtap_id).where(Capture.read_at < last)
    return list(session.scalars(query))


def _locked(session: Session, id: str) -> Any:
    return session.get(Capture, id, with_for_update=True)


def _is_full(capture: Any) -> bool:
    return bool(capture.written >= cfg.CONF.flowtap.capture_megabytes << 20)
