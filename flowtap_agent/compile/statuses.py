"""Say how each contract and channel stands, once its flows are in the switch."""

from dataclasses import replace

from neutron_lib import constants as neutron

from flowtap.model.contract import (
    COPYING,
    UNINSPECTED,
    Action,
    Direction,
    FailureMode,
    Status,
    Terms,
)
from flowtap.model.flow import parse
from flowtap.model.matching.selection import select
from flowtap.sync import Contract, Finding, Source, SourceReport
from flowtap_agent.compile.members import UNANSWERED
from flowtap_agent.compile.routes import Route
from flowtap_agent.compile.source_view import SourceView
from flowtap_agent.compile.topology import Firewall

# A copy cut to this length crosses any underlay that can carry IPv6.
_ALWAYS_FITS = 1200

QUARANTINED = "The source port is in quarantine, which sets this contract aside."
SNOOPING = (
    "The source's node does IGMP snooping, which lets multicast reach the port "
    "uninspected. The operator must turn igmp_snooping_enable off."
)


FLAT_DVR = (
    "Frames from VMs on the source's node may be missed: on a flat network, DVR "
    "needs the openvswitch firewall driver for ingress contracts."
)
REASSEMBLED = (
    "Fragments from secured ports on the source's node count as ip_frag = no: the "
    "firewall there reassembles them first."
)
OUTRANKED = (
    "Frames may be missed: on the source's node, a flow that is not FlowTap's comes "
    "before its own. The agent's log names it."
)


def report(view: SourceView, snooping: bool) -> SourceReport:
    source, host = view.source, view.settings.host
    channels = []
    for channel in source.channels:
        if channel.is_judged_on(host):
            route = view.routes[channel.number]
            detail = route.detail or route.warning
            channels.append(Finding(channel.number, route.status, detail))
    contracts = []
    for contract in source.all_contracts:
        choice = view.choices[contract.number]
        status, detail = _judge(view, contract, snooping)
        chosen = not contract.channel and choice.route.usable and choice.route.ready
        using = choice.channels if chosen else ()
        contracts.append(
            Finding(contract.number, status, detail, using, choice.settling)
        )
    return SourceReport(
        source.port_id,
        source.generation,
        tuple(contracts),
        tuple(channels),
        _health(view.as_member) if _is_home(source, host) else None,
    )


def _is_home(source: Source, host: str) -> bool:
    return source.node is not None and source.node.host == host


def _health(route: Route | None) -> Finding | None:
    if route is None:
        return None
    if not route.usable or route.alive:
        return Finding(0, route.status, route.detail)
    if route.alive is None:
        return Finding(0, Status.BUILD, "Probing the member.")
    return Finding(0, Status.DOWN, UNANSWERED)


def _judge(view: SourceView, contract: Contract, snooping: bool) -> tuple[Status, str]:
    terms = contract.terms
    redirect = terms.action is Action.REDIRECT
    route = view.choices[contract.number].route
    if view.port is None:
        return Status.DOWN, "The source port is not plugged."
    if not view.port.wired:
        return Status.DOWN, "The source port is down."
    if view.port.held:
        return (
            Status.BUILD,
            "The source port is held until its node hears that it may start.",
        )
    if contract.number not in view.chain.numbers:
        return Status.DOWN, QUARANTINED
    if (ward := view.wards.get(contract.number)) and not ward.has_book:
        return Status.BUILD, "Waiting for the addresses of the rules' services."
    if not route.usable and redirect:
        closed = terms.failure_mode is FailureMode.CLOSED
        effect = "Frames are dropped." if closed else UNINSPECTED
        return route.status, f"{route.detail} {effect}"
    if route.status is not Status.ACTIVE:
        return route.status, route.detail
    settings, flat = (
        view.settings,
        view.port.network_type == neutron.TYPE_FLAT,
    )
    for applies, gap in (
        (snooping and terms.action not in COPYING, SNOOPING),
        (flat and settings.dvr and settings.firewall is not Firewall.NATIVE, FLAT_DVR),
    ):
        if applies and select(terms, Direction.INGRESS).take:
            return Status.ERROR, gap
    snaplen = terms.snaplen
    if route.warning and not (snaplen and snaplen <= _ALWAYS_FITS):
        return Status.ERROR if redirect else Status.ACTIVE, route.warning
    return Status.ACTIVE, REASSEMBLED if _misses_fragments(view, terms) else ""


def _misses_fragments(view: SourceView, terms: Terms) -> bool:
    settings = view.settings
    return (
        settings.kernel
        and settings.hooks_ingress
        and bool(select(terms, Direction.INGRESS).take)
        and any(
            "ip_frag" in dict(parse(text).terms)
            for text in (terms.flow, *terms.exclude)
        )
    )


def outranked(report: SourceReport) -> SourceReport:
    contracts = (
        replace(each, status=Status.ERROR, detail=OUTRANKED)
        if each.status is Status.ACTIVE
        else each
        for each in report.contracts
    )
    return replace(report, contracts=tuple(contracts))


def failure(source: Source, host: str, status: Status, detail: str) -> SourceReport:
    """The report of a source whose flows are not known to be in the switch."""
    return SourceReport(
        source.port_id,
        source.generation,
        tuple(Finding(c.number, status, detail) for c in source.all_contracts),
        tuple(
            Finding(channel.number, status, detail)
            for channel in source.channels
            if channel.is_judged_on(host)
        ),
        Finding(0, status, detail)
        if source.member and _is_home(source, host)
        else None,
    )
