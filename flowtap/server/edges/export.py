"""Find the rules that admit the most packets, whose traffic may bypass the shards."""

import collections
import ipaddress
from typing import Any

import msgspec
from neutron_lib.db import api as db_api
from oslo_utils import timeutils

from flowtap.edge_sync import Traffic
from flowtap.model import edge
from flowtap.model.edge import Rule
from flowtap.server.db.listing import View
from flowtap.server.edges import db, standing, territory
from flowtap.server.edges.models import FlowTapEdge as Edge
from flowtap.server.edges.survey import survey
from flowtap.server.neutron_private import IPAllocation


@db_api.retry_if_session_inactive()
def heaviest(context: Any, edge_id: str, count: int) -> list[View]:
    """They are read anew, so a rule that has been deleted is never among them."""
    with db_api.CONTEXT_WRITER.using(context) as session:
        one = db.find(context, Edge, edge_id)
        one.exported_at = timeutils.utcnow().replace(microsecond=0)
        shards = (s for s in db.shards_of(session, one.id) if not standing.is_silent(s))
        kind = list[tuple[Traffic, int]]
        seen = [
            pair for shard in shards for pair in msgspec.convert(shard.hitters, kind)
        ]
        asked = IPAllocation.ip_address.in_({traffic.address for traffic, _ in seen})
        spots = territory.spots(session.execute(territory.FIXED.where(asked)))
        spots = territory.within(session, one.network_id, spots)
        findings = survey(session, one.network_id, spots)
    weights: collections.Counter[tuple[str, Rule]] = collections.Counter()
    for traffic, packets in seen:
        finding = findings.get(edge.network(traffic.address))
        if finding and (rule := _bypass(finding.rules, traffic)):
            weights[traffic.address, rule] += packets
    return [
        {
            "address": address,
            "source": str(rule.sources[0]),
            "protocol": rule.protocol,
            "port_range_min": None if rule.ports == edge.PORTS else rule.ports[0],
            "port_range_max": None if rule.ports == edge.PORTS else rule.ports[-1],
            "packets_per_minute": packets,
        }
        for (address, rule), packets in weights.most_common(count)
    ]


def _bypass(rules: list[Rule], traffic: Traffic) -> Rule | None:
    """None if the rule has any packet that a block must drop."""
    peer = ipaddress.ip_address(traffic.peer)
    admitting = [rule for rule in rules if not rule.blocks]
    rule = edge.deciding(admitting, peer, traffic.protocol, traffic.port)
    if not (rule and (source := rule.source_of(peer))):
        return None
    rule = Rule((source,), rule.protocol, rule.ports)
    return None if any(r.blocks and edge.common(rule, r) for r in rules) else rule
