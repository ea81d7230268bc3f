"""Store what the switches counted."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from neutron_lib.db import api as db_api
from oslo_db import exception as db_exc

from flowtap.model.contract import Direction
from flowtap.server.contracts.totals import Amount, growth, summarize
from flowtap.server.db.models import FlowTap, FlowTapCounter
from flowtap.sync import Reading


@db_api.retry_if_session_inactive()
def record(context: Any, host: str, readings: Sequence[Reading]) -> None:
    ids = {reading.contract_id for reading in readings}
    with (
        db_api.exc_to_retry(db_exc.DBReferenceError),  # A contract was just deleted.
        db_api.CONTEXT_WRITER.using(context) as session,
    ):
        existing = set(
            session.scalars(sa.select(FlowTap.id).where(FlowTap.id.in_(ids)))
        )
        query = sa.select(FlowTapCounter).where(
            FlowTapCounter.flowtap_id.in_(existing), FlowTapCounter.host == host
        )
        rows = {
            (row.flowtap_id, row.direction, row.outcome): row
            for row in session.scalars(query)
        }
        for reading in readings:
            id, direction = reading.contract_id, reading.direction
            if id not in existing or direction is Direction.BOTH:
                continue
            key = id, direction.value, reading.outcome.value
            if key not in rows:
                rows[key] = _zero(host, *key)
                session.add(rows[key])
            row = rows[key]
            now = Amount(reading.packets, reading.bytes)
            more = growth(Amount(row.last_packets, row.last_bytes), now)
            row.packets += more.packets
            row.bytes += more.bytes
            row.last_packets, row.last_bytes = now


def _zero(host: str, id: str, direction: str, outcome: str) -> FlowTapCounter:
    amounts = dict.fromkeys(("packets", "bytes", "last_packets", "last_bytes"), 0)
    return FlowTapCounter(
        flowtap_id=id, host=host, direction=direction, outcome=outcome, **amounts
    )


@db_api.retry_if_session_inactive()
def totals(context: Any, id: str) -> dict[str, Any]:
    with db_api.CONTEXT_READER.using(context) as session:
        rows = session.scalars(sa.select(FlowTapCounter).filter_by(flowtap_id=id))
        return summarize(
            (row.direction, row.outcome, Amount(row.packets, row.bytes)) for row in rows
        )
