"""Where each contract's frames go for now, and how far its last change has come."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from flowtap.model.contract import Action, Delivery, Status
from flowtap.server.core.offers import Plan
from flowtap.server.core.status import (
    Answer,
    judge,
    judge_at_edge,
    judge_in_switch,
    judge_with_monitor,
    too_old,
)
from flowtap.server.core.watch import Channel, Contract, Offer, Progress
from flowtap.server.core.world import NeutronPort, World, fingerprint
from flowtap.sync import Readiness


@dataclass(frozen=True)
class Situation:
    """All that bears on the contracts of one source."""

    port: NeutronPort
    world: World
    coming: int
    """The next generation."""
    drained: int
    """The oldest generation that the source's switch may still be applying."""
    answers: Mapping[str, Answer]
    channels: Mapping[int, Channel]
    readiness: Mapping[int, Readiness]
    plans: Mapping[tuple[str, bool], Plan]
    offers: Mapping[tuple[str, bool], Offer]
    """Those of the plans, and those that were made last time."""
    remotes: Mapping[int, str]
    """By the number of each channel that leads to a sensor."""

    def bare(self, contract: Contract) -> Channel:
        key = contract.dst_port_id, contract.terms.provider
        return next(
            c for c in self.channels.values() if (c.dst_port_id, c.provider) == key
        )

    def plan(self, contract: Contract) -> Plan:
        return self.plans[contract.monitor_id or "", contract.terms.provider]


def advance(contract: Contract, before: Progress | None, now: Situation) -> Progress:
    port, world = now.port, now.world
    wanted = now.bare(contract) if contract.dst_port_id else None
    number, monitor_id = wanted.number if wanted else 0, contract.monitor_id
    if before and _must_hold(contract, before, now):
        number, monitor_id = before.channel, before.monitor_id
    member_id = _preferred(contract, monitor_id, before, now)

    way: tuple[object, ...] = (number, monitor_id, contract.monitor_id, member_id)
    if wanted:
        destination = world.ports.get(wanted.dst_port_id)
        way = (number, wanted.number, wanted.host, destination and destination.mac)
    if contract.terms.isolates and contract.rules:
        way += (contract.rules.digest, world.addressing.get(port.id))
    is_block = contract.terms.action is Action.BLOCK
    mark = fingerprint(
        (contract.id, contract.terms, contract.admin_state_up),
        () if is_block else (port.host, port.mac, port.port_security),
        way,
    )
    same = before if before and before.fingerprint == mark else None
    progress = Progress(
        channel=number,
        redirecting=_redirecting(contract),
        fingerprint=mark,
        since=same.since if same else now.coming,
        vlan_id=None,
        status=Status.BUILD,
        status_detail="",
        monitor_id=monitor_id,
        member_id=member_id,
        established=bool(same and same.established),
    )
    if before:
        others = (
            m for m in reached(before, now.coming, now.drained) if m != monitor_id
        )
        progress = replace(progress, former_monitor_id=next(others, None))
    if is_block:
        status, detail = judge_at_edge(contract, same)
        return replace(progress, status=status, status_detail=detail)
    if contract.monitor_id:
        return _judged_with_monitor(contract, progress, now)
    if wanted is None:
        answer = now.answers.get(port.host or "", Answer())
        status, detail = judge_in_switch(contract, port, progress.since, world, answer)
        return replace(progress, status=status, status_detail=detail)
    status, detail = judge(
        contract, port, wanted.number, progress.since, world, now.answers
    )
    vlan_id = wanted.vlan_id if contract.terms.delivery is Delivery.VLAN else None
    return replace(progress, vlan_id=vlan_id, status=status, status_detail=detail)


def reached(progress: Progress, coming: int, drained: int) -> list[str]:
    """The monitors to which the source's switch may be sending a contract's frames."""
    ids = (
        progress.monitor_id if coming > drained else None,
        progress.former_monitor_id if progress.since > drained else None,
    )
    return [id for id in ids if id]


def _judged_with_monitor(
    contract: Contract, progress: Progress, now: Situation
) -> Progress:
    plan = now.plan(contract)
    answer = now.answers.get(now.port.host or "", Answer())
    finding = answer.contracts.get(contract.number)
    offered = [c.channel for c in plan.offer.monitor.candidates]
    used = [n for n in offered if finding and n in finding.using] or offered
    status, detail = judge_with_monitor(
        contract,
        now.port,
        progress,
        plan.shortage or _inability(offered, answer, now),
        [now.channels[number] for number in used],
        now.world,
        answer,
    )
    return replace(
        progress,
        vlan_id=now.channels[used[0]].vlan_id if used else None,
        status=status,
        status_detail=detail,
        established=progress.established or status is Status.ACTIVE,
    )


def _inability(offered: Sequence[int], answer: Answer, now: Situation) -> str:
    """An older agent says nothing of a channel to a sensor."""
    for number in now.remotes.keys() & offered:
        is_told = answer.generation >= (now.channels[number].since or now.coming)
        if is_told and number not in answer.channels:
            return too_old("export")
    return ""


def _redirecting(contract: Contract) -> bool:
    return contract.admin_state_up and contract.terms.action is Action.REDIRECT


def _must_hold(contract: Contract, before: Progress, now: Situation) -> bool:
    """Make before break: a redirect leaves a working way only for a known one."""
    if not (before.redirecting and _redirecting(contract)):
        return False
    if before.monitor_id:
        offer = now.offers.get((before.monitor_id, contract.terms.provider))
        old = [c.channel for c in offer.monitor.candidates] if offer else []
    else:
        old = [before.channel]
    if not any(now.readiness.get(number) is Readiness.READY for number in old):
        return False
    if contract.monitor_id is None:
        return now.readiness[now.bare(contract).number] is Readiness.PENDING
    plan = now.plan(contract)
    # A member that serves a sibling is ready, but has yet to get these rules.
    unloaded = contract.rules is not None and not all(
        number and now.channels[number].is_loaded for number in plan.viable.values()
    )
    return contract.monitor_id != before.monitor_id and (bool(plan.pending) or unloaded)


def _preferred(
    contract: Contract, monitor_id: str | None, before: Progress | None, now: Situation
) -> str | None:
    """The last preference stands until the next is ready, or frames would move twice,
    and each move resets connections."""
    if monitor_id is None:
        return None
    offer = now.offers[monitor_id, contract.terms.provider]
    member_id = before.member_id if before else None
    if monitor_id == contract.monitor_id and offer.demand:
        whole = offer.demand.needs and offer.demand.preferred
        wish = offer.demand.preferred[0] if whole else contract.member_id
        if wish not in now.plan(contract).pending or not _offered(member_id, offer):
            member_id = wish
    return member_id if _offered(member_id, offer) else None


def _offered(member_id: str | None, offer: Offer) -> bool:
    return any(c.member_id == member_id for c in offer.monitor.candidates)
