"""Store what switches saw at isolated ports, as alerts and links."""

from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa
from neutron_lib import context as n_context
from oslo_config import cfg
from sqlalchemy.orm import Session

from flowtap.model import limits, rules
from flowtap.model.alert import Severity, Verdict, printable
from flowtap.model.contract import Action
from flowtap.model.rules.connections import Connections
from flowtap.model.rules.names import refusal
from flowtap.server import convergence
from flowtap.server.alerts import db as alerts_db
from flowtap.server.db.models import FlowTap
from flowtap.server.leases import db as leases_db
from flowtap.server.links import db as links_db
from flowtap.sync import Offence, Sighting

_SEVERITIES = {
    Offence.CONNECTION: Severity.MEDIUM,
    Offence.DISCOVERY: Severity.MEDIUM,
    Offence.SPOOFING: Severity.HIGH,
    Offence.LOOKUP: Severity.MEDIUM,
}


def record(sightings: Sequence[Sighting]) -> None:
    contracts = convergence.read(_contracts, {each.contract_id for each in sightings})
    known = [
        (s, contracts[s.contract_id]) for s in sightings if s.contract_id in contracts
    ]
    parsed = {
        id: rules.parse(row.rules, with_book=True) for id, row in contracts.items()
    }
    names = {id: Connections(each) for id, each in parsed.items()}
    links = [_link(s, row) for s, row in known if _is_link(s, parsed[row.id])]
    # The links come first. If the agent must call again, only their counts suffer.
    if links:
        context, most = (
            n_context.get_admin_context(),
            cfg.CONF.flowtap.links_per_project,
        )
        links_db.store(context, links)
        for holder in {(link["project_id"], link["provider"]) for link in links}:
            links_db.evict(context, *holder, most)
    if alerts := [
        _alert(each, row, parsed[row.id], names[row.id])
        for each, row in known
        if each.offence and each.has_alert and each.count
    ]:
        for alert, name in zip(
            alerts, convergence.read(leases_db.servers, alerts), strict=True
        ):
            alert["dst_service"] = name or alert["dst_service"]
        convergence.raise_alerts(alerts)


def _contracts(session: Session, ids: Collection[str]) -> dict[str, Any]:
    query: Any = sa.select(
        *(FlowTap.id, FlowTap.project_id, FlowTap.provider, FlowTap.src_port_id),
        *(FlowTap.action, FlowTap.monitor_id, FlowTap.rules),
    ).where(FlowTap.id.in_(ids), FlowTap.rules_digest.is_not(None))
    return {row.id: row for row in session.execute(query)}


def _is_link(sighting: Sighting, its_rules: rules.Rules) -> bool:
    """What was blocked never became a connection, and its alert tells of it."""
    if sighting.offence is None:
        return sighting.src_ip is not None
    audited = sighting.offence is Offence.CONNECTION and _audits(its_rules)
    return audited and sighting.src_ip is not None


def _audits(its_rules: rules.Rules) -> bool:
    return its_rules.mode is rules.Mode.AUDIT


def _ends(sighting: Sighting, row: Any) -> dict[str, Any]:
    names = "src_ip", "dst_ip", "protocol", "dst_port", "count"
    ends = {name: getattr(sighting, name) for name in names}
    place = {"project_id": row.project_id, "port_id": row.src_port_id}
    return ends | place | {"provider": row.provider}


def _link(sighting: Sighting, row: Any) -> dict[str, Any]:
    facts = {"answered": sighting.is_answered}
    return _ends(sighting, row) | facts | dict.fromkeys(("first_seen", "last_seen"))


def _alert(
    sighting: Sighting, row: Any, its_rules: rules.Rules, names: Connections
) -> dict[str, Any]:
    assert sighting.offence is not None
    own, other = ("src", "dst") if sighting.is_outbound else ("dst", "src")
    peer = getattr(sighting, f"{other}_ip")
    services = {
        f"{own}_service": its_rules.service,
        f"{other}_service": next(iter(names.services(peer)), "") if peer else "",
    }
    detail = _detail(sighting, peer)
    if row.action == Action.QUARANTINE:
        detail = f"the port is in quarantine: {detail}"
    return {
        **alerts_db.BLANK,
        **_ends(sighting, row),
        **{k: printable(v, limits.RULES_CHARACTERS) for k, v in services.items()},
        "monitor_id": row.monitor_id,
        "rule": sighting.offence.value,
        "severity": _SEVERITIES[sighting.offence].value,
        "verdict": (Verdict.LOGGED if _audits(its_rules) else Verdict.BLOCKED).value,
        "detail": detail,
        "request": printable(sighting.name, limits.RULES_CHARACTERS),
    }


def _detail(sighting: Sighting, peer: str | None) -> str:
    way = "to" if sighting.is_outbound else "from"
    if sighting.offence is Offence.LOOKUP:
        name = printable(sighting.name, limits.RULES_CHARACTERS)
        return refusal(name or "further names, too many to tell apart")
    if not sighting.protocol:
        return "further frames that no rule allows, too many to tell apart"
    if sighting.offence is Offence.SPOOFING:
        return "the port has sent from, or claimed, an address that is not its own"
    if sighting.offence is Offence.DISCOVERY:
        if sighting.is_outbound:
            return f"no rule lets the port look for {peer}"
        return f"no rule lets {peer} look for the port"
    port = "" if sighting.dst_port is None else f" port {sighting.dst_port}"
    return f"no rule allows {sighting.protocol}{port}" + (
        f" {way} {peer}" if peer else ""
    )
