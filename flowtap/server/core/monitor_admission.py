"""The rules that a monitor, a member and a contract with a monitor must meet."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from flowtap.model import limits
from flowtap.model.contract import SENDING, Action, Delivery, Terms
from flowtap.model.monitor import MemberSelection, Mode
from flowtap.model.roles import may_use_monitor
from flowtap.server import errors
from flowtap.server.core.watch import Contract
from flowtap.server.core.world import NeutronPort, Roster

AIM = ("dst_port_id", "monitor_id", "member_id")


def delivery(mode: str, shared: bool, given: str | None, old: str) -> str:
    """A monitor's delivery. What follows from mode or sharing need not be given."""
    if mode != Mode.INLINE and not shared:
        return given or old
    if given not in (None, Delivery.VLAN):
        kind = "an inline" if mode == Mode.INLINE else "a shared"
        raise errors.FlowTapInvalid(
            attribute="delivery",
            reason=f"{kind} monitor always uses vlan, to tell its sources apart.",
        )
    return Delivery.VLAN.value


def check_kind(arms: Collection[str], remote: str | None) -> None:
    """``arms`` are the names of the port attributes that a new member is given."""
    if bool(remote) == ("port_id" in arms):
        raise errors.FlowTapInvalid(
            attribute="port_id",
            reason="a member needs exactly one of port_id and remote.",
        )
    if remote and arms:
        raise errors.FlowTapInvalid(
            attribute="return_port_id", reason="a remote member hands no frames back."
        )


def check_arms(
    roster: Roster, port: NeutronPort, return_port: NeutronPort | None
) -> None:
    if return_port and roster.mode is not Mode.INLINE:
        raise errors.FlowTapInvalid(
            attribute="return_port_id",
            reason="only a member of an inline monitor hands frames back.",
        )
    if return_port and return_port.id == port.id:
        raise errors.FlowTapInvalid(
            attribute="return_port_id",
            reason="it must differ from port_id. Leave it out for a member with one "
            "port.",
        )
    for attribute, arm in (("port_id", port), ("return_port_id", return_port)):
        if arm and arm.in_trunk and roster.delivery is not Delivery.MAC_REWRITE:
            raise errors.FlowTapInvalid(
                attribute=attribute,
                reason=f"port {arm.id} is the parent or a subport of a trunk, which "
                "takes only mac-rewrite delivery.",
            )


def aim(
    old: Mapping[str, Any], request: Mapping[str, Any], action: str
) -> dict[str, Any]:
    """A contract's `AIM`. Naming one kind of destination gives up the other."""
    new = {name: old.get(name) for name in AIM}
    if request.get("dst_port_id") or request.get("monitor_id"):
        new["dst_port_id"] = new["monitor_id"] = None
    new |= {name: request[name] for name in AIM if name in request}
    if new["monitor_id"] != old.get("monitor_id"):
        new["member_id"] = request.get("member_id")
    if action not in SENDING:
        if given := next((name for name in AIM if new[name]), None):
            raise errors.FlowTapInvalid(
                attribute=given,
                reason=f"{Action(action).noun} has no destination. Leave it out.",
            )
    elif bool(new["dst_port_id"]) == bool(new["monitor_id"]):
        raise errors.FlowTapInvalid(
            attribute="dst_port_id",
            reason="a contract needs exactly one of dst_port_id and monitor_id.",
        )
    if new["member_id"] and not new["monitor_id"]:
        raise errors.FlowTapInvalid(
            attribute="member_id", reason="it applies only with a monitor_id."
        )
    return new


def usable_monitor(monitors: Mapping[str, Roster], id: str, project: str) -> Roster:
    roster = monitors.get(id)
    if roster is None or not may_use_monitor(project, roster.project_id, roster.shared):
        raise errors.FlowTapMonitorNotUsable(id=id, project=project)
    return roster


def fit(terms: Terms, request: Mapping[str, Any], roster: Roster) -> Terms:
    """Give a contract its monitor's delivery, if it agrees with the monitor."""
    if terms.action is not roster.terms.action:
        raise errors.FlowTapInvalid(
            attribute="action",
            reason=f"monitor {roster.id} is {roster.mode}, so the action must be "
            f"{roster.terms.action}.",
        )
    if request.get("delivery", roster.delivery) != roster.delivery:
        raise errors.FlowTapInvalid(
            attribute="delivery",
            reason=f"monitor {roster.id} sets it to {roster.delivery}. Leave it out.",
        )
    if request.get("member_id") not in (None, *roster.members):
        raise errors.FlowTapMemberNotFound(id=request["member_id"], monitor=roster.id)
    return replace(terms, delivery=roster.delivery)


def check_rules(roster: Roster | None) -> None:
    """That a contract with this monitor, or with none, may have rules."""
    if roster is None:
        raise errors.FlowTapInvalid(
            attribute="rules",
            reason="a port cannot enforce them. Give a monitor_id, use the action "
            "isolate, or set rules to null.",
        )
    if roster.selection is not MemberSelection.LOCAL:
        raise errors.FlowTapInvalid(
            attribute="rules",
            reason="one member must see all of the port's traffic, and monitor "
            f"{roster.id} spreads it by {roster.selection}. Use a monitor whose "
            "selection is local.",
        )


def check_siblings(src_port_id: str, contracts: Sequence[Contract]) -> None:
    """Check a source's contracts: either all the project's or all the provider's."""
    projects: dict[str, str] = {}
    for contract in contracts:
        id, project = contract.monitor_id, contract.project_id
        if id and projects.setdefault(id, project) != project:
            raise errors.FlowTapConflict(
                reason=f"Provider contracts from port {src_port_id} to monitor {id} "
                "must be in one project, which gets the logs and alerts."
            )
    preferred = {contract.member_id for contract in contracts} - {None}
    size = sum(contract.rules.size for contract in contracts if contract.rules)
    for unit, count, limit in (
        ("preferred members", len(preferred), limits.SPREAD_MEMBERS),
        ("bytes of rules", size, limits.SOURCE_RULES_BYTES),
    ):
        if count > limit:
            raise errors.FlowTapLimitExceeded(
                subject=f"Source port {src_port_id}", limit=limit, unit=unit
            )
