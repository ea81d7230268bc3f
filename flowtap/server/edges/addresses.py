"""Show an address's owner its rules, its drops, and what becomes of a packet."""

import ipaddress
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from flowtap.model import edge
from flowtap.model.edge import Rule, Verdict
from flowtap.server import errors
from flowtap.server.db import listing
from flowtap.server.db.listing import View
from flowtap.server.edges import db, standing, territory
from flowtap.server.edges.models import FlowTapEdge as Edge
from flowtap.server.edges.models import FlowTapEdgeDrops as Drops
from flowtap.server.edges.survey import survey
from flowtap.server.neutron_private import IPAllocation

_MOST_SOURCES = 100


def search(
    session: Session,
    filters: Mapping[str, list[Any]],
    after: str | None,
    rises: bool,
    limit: int | None,
) -> list[View]:
    """Only addresses that are asked for by name come with their rules."""
    # Several edges' pages are merged here, and collations sort punctuation otherwise.
    key = sa.cast(IPAllocation.ip_address, sa.BINARY)
    conditions = (
        [key > after.encode() if rises else key < after.encode()] if after else []
    )
    for name, column in (
        ("address", IPAllocation.ip_address),
        ("project_id", territory.OWNER),
    ):
        conditions += [column.in_(filters[name])] if name in filters else []
    views = []
    for one in session.scalars(sa.select(Edge)).all():
        has_drops = (
            (Drops.edge_id == one.id)
            & (Drops.address == IPAllocation.ip_address)
            & (Drops.project_id == territory.OWNER)
        )
        query = territory.allocations(one.network_id, Drops).outerjoin(Drops, has_drops)
        query = (
            query.where(*conditions).order_by(key if rises else key.desc()).limit(limit)
        )
        rows = session.execute(query).all()
        status, _ = standing.of_edge(one, db.shards_of(session, one.id))
        shared = {"edge_id": one.id, "mode": one.mode, "status": status.value}
        spots = territory.spots(rows) if "address" in filters else set()
        findings = survey(session, one.network_id, spots)
        for row in rows:
            views.append(shared | _view(row))
            if finding := findings.get(edge.network(row.ip_address)):
                views[-1]["rules"] = [_rule(rule) for rule in finding.rules]
                views[-1]["trace"] = _trace(row.ip_address, finding.rules, filters)
    return sorted(views, key=lambda view: view["id"], reverse=not rises)[:limit]


def _view(row: Any) -> View:
    drops = row.FlowTapEdgeDrops
    return {
        "id": row.ip_address,
        "address": row.ip_address,
        "project_id": row.project_id,
        "port_id": row.fixed_port_id if row.floating_id else row.port_id,
        "denied": drops.packets if drops else 0,
        "last_denied_at": drops and listing.view(drops, ["last_at"], None)["last_at"],
        "denials": [_denial(*each) for each in (drops.examples if drops else ())],
        "rules": None,
        "trace": None,
    }


def _denial(source: str, protocol: int, port: int) -> View:
    is_known = (
        edge.has_ports(protocol, 6 if ":" in source else 4) and port in edge.PORTS
    )
    return {
        "source": source,
        "protocol": edge.protocol_name(protocol) if protocol < 256 else "",
        "ports": edge.ports_text(protocol, range(port, port + 1)) if is_known else "",
    }


def _rule(rule: Rule) -> View:
    sources = [str(each) for each in rule.sources[:_MOST_SOURCES]]
    if rest := len(rule.sources) - len(sources):
        sources.append(f"and {rest} more")
    return {
        "action": "block" if rule.blocks else "admit",
        "sources": [rule.remote] if rule.remote else sources,
        "protocol": edge.protocol_name(rule.protocol),
        "ports": edge.ports_text(rule.protocol, rule.ports),
        "origin": rule.origin,
    }


def _trace(
    address: str, rules: list[Rule], filters: Mapping[str, list[Any]]
) -> View | None:
    if not filters.keys() & {"source", "protocol", "port"}:
        return None
    for name in ("source", "protocol"):
        if len(filters.get(name, ())) != 1 or filters[name][0] is None:
            raise errors.FlowTapInvalid(attribute=name, reason="a trace needs one.")
    source = ipaddress.ip_address(filters["source"][0])
    if source.version != edge.network(address).version:
        reason = f"{source} cannot send to {address}, which has the other IP version."
        raise errors.FlowTapInvalid(attribute="source", reason=reason)
    protocol, port = filters["protocol"][0], filters.get("port", [0])[0]
    if (rule := edge.deciding(rules, source, protocol, port)) is None:
        return {"verdict": Verdict.DENIED.value, "rule": None}
    verdict = Verdict.BLOCKED if rule.blocks else Verdict.ADMITTED
    return {"verdict": verdict.value, "rule": _rule(rule)}
