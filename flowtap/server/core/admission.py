"""The rules that a new or changed contract must meet."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from flowtap.model import limits
from flowtap.model.contract import Action, Delivery, Direction, FailureMode, Terms
from flowtap.server import errors
from flowtap.server.core.watch import Contract
from flowtap.server.core.world import NeutronPort, World, mismatch

TERMS = tuple(field.name for field in fields(Terms))

_TYPES: dict[str, Any] = {
    "exclude": tuple,
    "action": Action,
    "direction": Direction,
    "delivery": Delivery,
    "failure_mode": FailureMode,
}


def typed(values: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of `Terms` among a request's or a row's values."""
    return {
        name: _TYPES[name](values[name]) if name in _TYPES else values[name]
        for name in TERMS
        if name in values
    }


def amend(terms: Terms, request: Mapping[str, Any]) -> Terms:
    """Apply a request. What follows from a new action need not be spelled out."""
    given = typed(request)
    if given.get("action", terms.action) is not terms.action:
        redirect = given["action"] is Action.REDIRECT
        given.setdefault("delivery", Delivery.VLAN if redirect else Delivery.PLAIN)
        given.setdefault("failure_mode", FailureMode.CLOSED)
    terms = replace(terms, **given)

    if terms.action is Action.FORWARD:
        if terms.failure_mode is not FailureMode.CLOSED:
            raise errors.FlowTapInvalid(
                attribute="failure_mode",
                reason="it applies only to a redirect, as a forward never holds "
                "up the original frame.",
            )
        return terms
    if terms.delivery is not Delivery.VLAN:
        raise errors.FlowTapInvalid(
            attribute="delivery",
            reason=f"a redirect always uses vlan; {terms.delivery} is for a forward.",
        )
    for name in ("snaplen", "max_kbps"):
        if getattr(terms, name) is not None:
            raise errors.FlowTapInvalid(
                attribute=name,
                reason="it applies only to a forward. Unset it for a redirect.",
            )
    return terms


def stage_like(leader: Terms, terms: Terms) -> dict[str, Any]:
    """The request that gives a contract the action and order of another."""
    request: dict[str, Any] = {"action": leader.action, "order": leader.order}
    if terms.action is not leader.action:
        request |= {"delivery": leader.delivery, "snaplen": None, "max_kbps": None}
    return request


def usable_port(
    world: World, attribute: str, id: str, project: str | None
) -> NeutronPort:
    """Find a port that can be served, in the project if one is given."""
    port = world.ports.get(id)
    if port is None or project not in (None, port.project_id):
        where = f"project {project}" if project else "any project"
        raise errors.FlowTapPortNotFound(id=id, attribute=attribute, where=where)
    if port.obstacle:
        raise errors.FlowTapInvalid(
            attribute=attribute, reason=f"port {id} {port.obstacle}."
        )
    return port


def check_pair(terms: Terms, source: NeutronPort, destination: NeutronPort) -> None:
    if source.id == destination.id:
        raise errors.FlowTapInvalid(
            attribute="dst_port_id",
            reason="the source and the destination must be different ports.",
        )
    if reason := mismatch(terms, source, destination):
        raise errors.FlowTapInvalid(attribute="dst_port_id", reason=reason)


def check_roles(
    src_port_id: str,
    contract: Contract,
    sources: Collection[tuple[str, bool]],
    destinations: Collection[tuple[str, bool]],
) -> None:
    """Refuse a port both roles. The collections hold (port id, provider).

    A project may send to a port that the provider watches, and the reverse, since
    a refusal would let it discover or prevent the inspection.
    """
    provider = contract.terms.provider
    dst_port_id = contract.dst_port_id or ""
    if not {(src_port_id, True), (src_port_id, provider)}.isdisjoint(destinations):
        port_id, role, also = src_port_id, "destination", " or a monitor's member"
    elif not {(dst_port_id, False), (dst_port_id, provider)}.isdisjoint(sources):
        port_id, role, also = dst_port_id, "source", ""
    else:
        return
    raise errors.FlowTapConflict(
        reason=f"Port {port_id} is the {role} of another contract{also}, and a port "
        "cannot be both a source and a destination."
    )


def check_siblings(src_port_id: str, contracts: Sequence[Contract]) -> None:
    """Check a source's contracts: either all the project's or all the provider's."""
    first: dict[str, Terms] = {}
    for contract in contracts:
        terms = contract.terms
        if contract.monitor_id:
            destination = f"monitor {contract.monitor_id}"
        else:
            destination = f"port {contract.dst_port_id}"
        agreed = first.setdefault(destination, terms)
        if (terms.action, terms.order) != (agreed.action, agreed.order):
            raise errors.FlowTapConflict(
                reason=f"Contracts from port {src_port_id} to "
                f"{destination} must agree in action and order, but one "
                f"has {agreed.action} and {agreed.order}, and another "
                f"{terms.action} and {terms.order}."
            )
    if contracts[0].terms.provider:
        kind, most = "provider ", limits.SOURCE_PROVIDER_DESTINATIONS
    else:
        kind, most = "", limits.SOURCE_DESTINATIONS
    for unit, count, limit in (
        ("destinations", len(first), most),
        ("contracts", len(contracts), limits.SOURCE_CONTRACTS),
        ("matches", sum(c.matches for c in contracts), limits.SOURCE_MATCHES),
    ):
        if count > limit:
            raise errors.FlowTapLimitExceeded(
                subject=f"Source port {src_port_id}", limit=limit, unit=kind + unit
            )
