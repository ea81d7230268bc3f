"""Read and write leases."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from neutron_lib.db import api as db_api
from oslo_db import exception as db_exc
from sqlalchemy.dialects import mysql
from sqlalchemy.orm import Session

from flowtap import sync
from flowtap.model.rules import Capability
from flowtap.server.db.models import FlowTap
from flowtap.server.db.models import FlowTapPort as Port
from flowtap.server.leases.models import FlowTapLeases as Row

#: Whether a contract's rules have DNS names.
HAS_NAMES = sa.type_coerce(FlowTap.rules_needs, sa.Text).contains(
    json.dumps(Capability.NAMES)
)


def read(
    session: Session, port_ids: Collection[str]
) -> Mapping[str, list[sync.PortLeases]]:
    found = defaultdict(list)
    query = sa.select(Row.__table__).where(Row.port_id.in_(port_ids))
    for row in session.execute(query).mappings() if port_ids else ():
        found[row["port_id"]].append(sync.decode(sync.PortLeases, dict(row)))
    return found


@db_api.retry_if_session_inactive()
def store(context: Any, given: Sequence[sync.PortLeases]) -> None:
    insert = mysql.insert(Row)
    upsert = insert.on_duplicate_key_update(leases=insert.inserted.leases)
    ports = sa.select(Port.port_id).where(Port.port_id.in_([e.port_id for e in given]))
    with (
        db_api.exc_to_retry(db_exc.DBReferenceError),  # A port was just deleted.
        db_api.CONTEXT_WRITER.using(context) as session,
    ):
        present = set(session.scalars(ports))
        if rows := [sync.encode(each) for each in given if each.port_id in present]:
            session.execute(upsert, rows)


def servers(session: Session, seen: Sequence[Mapping[str, Any]]) -> list[str]:
    """For each link or alert, the service whose name led its port to ``dst_ip``."""
    stored = read(session, {each["port_id"] for each in seen})
    named = _named(session, stored)
    services = {
        (kept.port_id, kept.provider, lease.target): lease.service
        for some in stored.values()
        for kept in some
        for lease in sorted(kept.leases, key=lambda lease: lease.expires)
        if (kept.port_id, kept.provider, lease.service) in named
    }
    return [services.get((e["port_id"], e["provider"], e["dst_ip"]), "") for e in seen]


def _named(session: Session, port_ids: Collection[str]) -> set[tuple[str, bool, str]]:
    """The services that have names at present. Leases outlive their contracts."""
    query: Any = sa.select(FlowTap.src_port_id, FlowTap.provider, FlowTap.rules).where(
        FlowTap.src_port_id.in_(port_ids), FlowTap.admin_state_up, HAS_NAMES
    )
    return {
        (port_id, provider, service)
        for port_id, provider, rules in (session.execute(query) if port_ids else ())
        for service in rules.get("names", ())
    }
