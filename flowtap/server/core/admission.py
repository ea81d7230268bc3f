"""The rules that a new or changed contract must meet."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from flowtap.model import edge, flow, limits
from flowtap.model.contract import (
    SENDING,
    Action,
    Terms,
    defaults_for,
    fixed_by,
    misfit,
    typed,
)
from flowtap.model.roles import Role, Stage
from flowtap.model.rules import Capability
from flowtap.server import errors
from flowtap.server.core.watch import Contract
from flowtap.server.core.world import NeutronPort, World, mismatch

_SELECTING = ("flow", "exclude", "direction", "replies")


def amend(terms: Terms, request: Mapping[str, Any]) -> Terms:
    """Apply a request. What follows from a new action need not be spelled out.

    A limit that the user has set is never dropped unasked.
    """
    given = typed(request)
    if given.get("action", terms.action) is not terms.action:
        defaults = defaults_for(given["action"]).items()
        given = {name: value for name, value in defaults if value is not None} | given
    terms = replace(terms, **given)
    if term := misfit(terms.action, vars(terms)):
        remedy = (
            f"Unset it for {terms.action.noun}."
            if term.otherwise is None
            else f"{terms.action.noun.capitalize()} always has {term.otherwise}."
        )
        raise errors.FlowTapInvalid(
            attribute=term.name,
            reason=f"it applies only to {term.only_words}. {remedy}",
        )
    for name in _SELECTING if terms.isolates else ():
        if getattr(terms, name) != getattr(Terms, name):
            raise errors.FlowTapInvalid(
                attribute=name,
                reason="rules that the switch enforces apply to every frame. Leave it "
                "out.",
            )
    if terms.action is Action.BLOCK:
        _check_block(terms)
    return terms


def _check_block(terms: Terms) -> None:
    try:
        edge.blocked(terms.flow)
    except flow.FlowError as error:
        raise errors.FlowTapInvalid(attribute="flow", reason=f"{error}.") from None
    for name in _SELECTING[1:]:
        if getattr(terms, name) != getattr(Terms, name):
            reason = "a block applies to all that its sources send. Leave it out."
            raise errors.FlowTapInvalid(attribute=name, reason=reason)


def check_new_action(old: Action, new: Action) -> None:
    if old is not new and not (old in SENDING and new in SENDING):
        raise errors.FlowTapInvalid(
            attribute="action",
            reason=f"{old.noun} cannot become {new.noun}. Make a new contract.",
        )


def check_isolation(terms: Terms, needs: Collection[str] | None) -> None:
    """``needs`` are those of the contract's rules, if it has any."""
    if needs is None:
        raise errors.FlowTapInvalid(
            attribute="rules",
            reason="the switch has none to enforce. Give rules"
            + (", or turn offload off." if terms.offload else "."),
        )
    if not terms.offload and set(needs) - {Capability.CONNECTION, Capability.NAMES}:
        raise errors.FlowTapInvalid(
            attribute="rules",
            reason="the switch reads no request, and so takes only connections, "
            "resolvers and names. For the others, redirect to a monitor with offload.",
        )


def stage_like(leader: Terms, terms: Terms) -> dict[str, Any]:
    """The request that gives a contract the action and order of another."""
    request: dict[str, Any] = {"action": leader.action, "order": leader.order}
    if terms.action is not leader.action:
        request |= fixed_by(leader.action) | {"delivery": leader.delivery}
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
    sources: Collection[Role],
    destinations: Collection[Role],
) -> None:
    provider = contract.terms.provider
    dst_port_id = contract.dst_port_id or ""
    if not Role(src_port_id, provider).may_be_source(destinations):
        port_id, role, also = src_port_id, "destination", " or a monitor's member"
    elif not Role(dst_port_id, provider).may_be_destination(sources):
        port_id, role, also = dst_port_id, "source", ""
    else:
        return
    raise errors.FlowTapConflict(
        reason=f"Port {port_id} is the {role} of another contract{also}, and a port "
        "cannot be both a source and a destination."
    )


def check_siblings(src_port_id: str, contracts: Sequence[Contract]) -> None:
    """Check a source's contracts: either all the project's or all the provider's."""
    first: dict[str, Stage] = {}
    actions = Counter(contract.terms.action for contract in contracts)
    for contract in (c for c in contracts if c.terms.action in SENDING):
        terms = contract.terms
        if contract.monitor_id:
            destination = f"monitor {contract.monitor_id}"
        else:
            destination = f"port {contract.dst_port_id}"
        stage = Stage(terms.action, terms.order)
        if (agreed := first.setdefault(destination, stage)) != stage:
            raise errors.FlowTapConflict(
                reason=f"Contracts from port {src_port_id} to {destination} "
                f"{agreed.disagreement(stage)}."
            )
    if contracts[0].terms.provider:
        kind, most = "provider ", limits.SOURCE_PROVIDER_DESTINATIONS
    else:
        kind, most = "", limits.SOURCE_DESTINATIONS
    for unit, count, limit in (
        ("destinations", len(first) + actions[Action.CAPTURE], most),
        ("isolations", actions[Action.ISOLATE], limits.SOURCE_ISOLATIONS),
        ("quarantines", actions[Action.QUARANTINE], 1),
        ("contracts", len(contracts), limits.SOURCE_CONTRACTS),
        ("matches", sum(c.matches for c in contracts), limits.SOURCE_MATCHES),
    ):
        if count > limit:
            raise errors.FlowTapLimitExceeded(
                subject=f"Source port {src_port_id}", limit=limit, unit=kind + unit
            )
