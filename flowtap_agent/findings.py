"""Say how each contract and channel stands, once its flows are in the switch."""

from flowtap.model.contract import Action, Direction, FailureMode, Status
from flowtap.model.selection import select
from flowtap.model.sync import Contract, Finding, Source, SourceReport
from flowtap_agent.placement import Placement

# A copy cut to this length crosses any underlay that can carry IPv6.
_ALWAYS_FITS = 1200

CROWDED = (
    "Broadcasts to the source are missed: its node has too many watched ports on "
    "this network. Watch fewer, or only their egress."
)
SNOOPING = (
    "The source's node does IGMP snooping, which lets multicast reach the port "
    "uninspected. The operator must turn igmp_snooping_enable off."
)


def report(placement: Placement, crowded: bool, snooping: bool) -> SourceReport:
    source = placement.source
    channels = []
    for channel in source.channels:
        if channel.node and channel.node.host == placement.settings.host:
            route = placement.routes[channel.number]
            detail = route.detail or route.warning
            channels.append(Finding(channel.number, route.status, detail))
    contracts = (
        Finding(contract.number, *_judge(placement, contract, crowded, snooping))
        for contract in source.contracts
    )
    return SourceReport(
        source.port_id, source.generation, tuple(contracts), tuple(channels)
    )


def _judge(
    placement: Placement, contract: Contract, crowded: bool, snooping: bool
) -> tuple[Status, str]:
    terms = contract.terms
    redirect = terms.action is Action.REDIRECT
    route = placement.routes[contract.channel]
    if placement.port is None:
        return Status.DOWN, "The source port is not plugged."
    if not placement.port.wired:
        return Status.DOWN, "The source port is down."
    if not route.usable and redirect:
        closed = terms.failure_mode is FailureMode.CLOSED
        effect = "Frames are dropped." if closed else "Frames pass uninspected."
        return route.status, f"{route.detail} {effect}"
    if route.status is not Status.ACTIVE:
        return route.status, route.detail
    if (crowded or (snooping and redirect)) and select(terms, Direction.INGRESS).take:
        return Status.ERROR, CROWDED if crowded else SNOOPING
    if route.warning and not (terms.snaplen and terms.snaplen <= _ALWAYS_FITS):
        return Status.ERROR if redirect else Status.ACTIVE, route.warning
    if terms.snaplen and route.port and route.port.patch:
        return Status.ACTIVE, "Copies are whole: a trunk's port cannot take cut frames."
    return Status.ACTIVE, ""


def failure(source: Source, host: str, status: Status, detail: str) -> SourceReport:
    """The report of a source whose flows are not known to be in the switch."""
    return SourceReport(
        source.port_id,
        source.generation,
        tuple(Finding(c.number, status, detail) for c in source.contracts),
        tuple(
            Finding(channel.number, status, detail)
            for channel in source.channels
            if channel.node and channel.node.host == host
        ),
    )
