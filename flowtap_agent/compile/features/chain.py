"""Pass a frame through the stages of its port's chain.

At each stage STEP has CLASSIFY look for a contract that takes the frame, and
DELIVER acts on it and, unless the frame was redirected, comes back to STEP.
"""

import functools
from collections.abc import Iterator

from flowtap.model.contract import SENDING, Direction, FailureMode
from flowtap.model.contract import Action as Kind
from flowtap.model.matching.match import Match
from flowtap.model.monitor import MemberSelection
from flowtap.sync import Contract, Outcome
from flowtap_agent.compile import malformed, priorities
from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile.features import (
    borrowing,
    capture,
    channels,
    guard,
    lookups,
    member_probes,
    spread,
)
from flowtap_agent.compile.flows import (
    Action,
    Hash,
    PopVlan,
    Resubmit,
    SwitchFlow,
    Tally,
    Term,
    clone,
    joined,
)
from flowtap_agent.compile.isolation import port as isolation
from flowtap_agent.compile.isolation.registers import HEARD
from flowtap_agent.compile.layout import flow
from flowtap_agent.compile.pipeline import Table
from flowtap_agent.compile.source_view import SourceView
from flowtap_agent.compile.stages import Stage
from flowtap_agent.compile.topology import SwitchPort

_HASHES = {"addr_hash": p.ADDR_HASH, "conn_hash": p.CONN_HASH}
_GO_ON = Resubmit(Table.STEP)
_OUTCOMES = list(Outcome)


def node_flows() -> Iterator[SwitchFlow]:
    deliver = Resubmit(Table.DELIVER)
    yield flow(Table.STEP, priorities.Step.END, [], [Resubmit(Table.RESUME)])
    yield flow(Table.DELIVER, priorities.Deliver.NOT_TAKEN, [], [_GO_ON])

    # The switch does not parse a frame again once our tag is popped, so a guest's
    # tag beneath it would hide the headers from the firewall. A priority tag means
    # nothing to Neutron, and can go.
    refuse: list[Action] = [p.GUEST_TAG.load(1), deliver]
    yield flow(
        Table.SCREEN, priorities.Screen.NOT_TAKEN, [p.CONTRACT.equals(0)], [deliver]
    )
    # A VM's own frames could exhaust the meter of a member's probes, and the member
    # would then be declared dead.
    yield flow(
        Table.SCREEN, priorities.Screen.FALSE_PROBE, [member_probes.IS_PROBE], []
    )
    for tag_type in p.TAG_TYPES:
        yield flow(
            Table.SCREEN,
            priorities.Screen.STACKED_TAGS,
            [p.ETH_TYPE.equals(tag_type)],
            refuse,
        )
    yield flow(
        Table.SCREEN, priorities.Screen.PRIORITY_TAG, p.tagged(0), [PopVlan(), deliver]
    )
    yield flow(Table.SCREEN, priorities.Screen.TAGGED, [p.HAS_VLAN.equals(1)], refuse)
    yield flow(Table.SCREEN, priorities.Screen.UNTAGGED, [], [deliver])


def flows(view: SourceView, port: SwitchPort) -> Iterator[SwitchFlow]:
    for stage in view.chain.stages:
        if stage.judges:
            ward = view.wards[stage.contracts[0].number]
            yield from isolation.flows(view.chain, stage, ward, port)
        if asker := lookups.asker(view, stage):
            yield from lookups.flows(asker, view.settings.kernel)
    for direction in p.DIRECTIONS:
        for stage in view.chain.towards(direction):
            if not stage.judges:
                yield from _step(view, port, stage, direction)
            if stage.action is Kind.CAPTURE:
                yield from capture.flows(stage.contracts[0], direction)
            if stage.action not in SENDING:
                continue
            takers = {
                contract.number: contract
                for lookup in stage.lookups[direction]
                for _, contract in lookup.take.values()
            }
            deliver = _redirect if stage.action is Kind.REDIRECT else _forward
            for contract in takers.values():
                send, members = _send(view, stage, contract, direction)
                yield from members
                yield from deliver(view, contract, direction, send)


def _step(
    view: SourceView, port: SwitchPort, stage: Stage, direction: Direction
) -> Iterator[SwitchFlow]:
    either_way = [p.SOURCE.equals(port.ofport), p.POSITION.equals(stage.position)]
    here = [*either_way, p.INGRESS.equals(p.bit(direction))]
    lookups = stage.lookups[direction]
    # By default both directions take the same frames. One set of flows then serves
    # both, which saves a third of a node's flows.
    shared = stage.lookups[Direction.EGRESS] == stage.lookups[Direction.INGRESS]
    actions: list[Action] = [p.CONTRACT.load(0), p.GUEST_TAG.load(0)]
    if view.source.lookups:
        actions.append(HEARD.load(0))
    if can_borrow := borrowing.is_possible(stage):
        actions += borrowing.CHECK
        for lookup in lookups:
            yield from borrowing.flows(here, port.ofport, lookup.leave)

    # A hash makes the datapath tell every connection apart, so it is computed only
    # for the frames that meet the rest of a filter.
    matches = {match for lookup in lookups for match in (*lookup.take, *lookup.leave)}
    hashing = list(filter(_hashes_in, matches))
    for number, (name, register) in enumerate(_HASHES.items()):
        rests = {
            tuple(term for term in match if term[0] not in _HASHES)
            for match in hashing
            if name in _hashes_in(match)
        }
        if rests:
            actions += [p.LOOKUP.load(number), Resubmit(Table.CLASSIFY)]
        for rest in rests:
            compute = Hash(register, with_ports=register is p.CONN_HASH)
            terms = [*here, p.LOOKUP.equals(number), *rest]
            yield flow(Table.CLASSIFY, priorities.Classify.HASH, terms, [compute])

    for number, lookup in enumerate(lookups, len(_HASHES)):
        actions += [p.LOOKUP.load(number), Resubmit(Table.CLASSIFY)]
        key = list(joined([*(either_way if shared else here), p.LOOKUP.equals(number)]))
        if shared and direction is Direction.INGRESS:
            continue
        for match in lookup.leave:
            terms = key + _terms(match) + borrowing.unless(match) * can_borrow
            yield flow(Table.CLASSIFY, priorities.Classify.EXCLUDE, terms, [])
        for match, (rank, contract) in lookup.take.items():
            yield flow(
                Table.CLASSIFY, rank, key + _terms(match), _found(contract.number)
            )

    actions += [
        p.POSITION.load(view.chain.after(stage, direction)),
        Resubmit(Table.SCREEN if stage.action is Kind.REDIRECT else Table.DELIVER),
    ]
    yield flow(Table.STEP, priorities.Step.STAGE, here, actions)

    if view.settings.kernel:
        # In the last look-up, which overrules the others, and over its exclusions.
        _, strongest = max(lookups[-1].take.values(), key=lambda taker: taker[0])
        found = _found(strongest.number)
        for terms in malformed.to_take(matches):
            yield flow(
                Table.CLASSIFY, priorities.Classify.MALFORMED, key + terms, found
            )
        for terms, uncached in malformed.to_judge_singly(matches):
            yield flow(
                Table.STEP,
                priorities.Step.JUDGE_SINGLY,
                here + terms,
                [uncached, *actions],
            )


@functools.lru_cache(maxsize=1024)
def _found(number: int) -> tuple[Action, ...]:
    return (p.CONTRACT.load(number),)


@functools.lru_cache(maxsize=8192)
def _hashes_in(match: Match) -> tuple[str, ...]:
    return tuple(name for name, _, _ in match if name in _HASHES)


@functools.lru_cache(maxsize=8192)
def _terms(match: Match) -> list[Term]:
    return [
        (hashed.field, value << hashed.offset, mask << hashed.offset)
        if (hashed := _HASHES.get(name))
        else (name, value, mask)
        for name, value, mask in match
    ]


def _counted(
    contract: Contract,
    direction: Direction,
    outcome: Outcome,
    actions: list[Action],
    *terms: Term,
) -> SwitchFlow:
    # A priority for each outcome keeps their counters apart, in the switch too.
    return flow(
        Table.DELIVER,
        priorities.Deliver.CONTRACT + _OUTCOMES.index(outcome),
        [*_matched(contract, direction), *terms],
        actions,
        Tally(contract.id, direction, outcome),
    )


def _matched(contract: Contract, direction: Direction) -> list[Term]:
    return [p.CONTRACT.equals(contract.number), p.INGRESS.equals(p.bit(direction))]


def _send(
    view: SourceView, stage: Stage, contract: Contract, direction: Direction
) -> tuple[list[Action], list[SwitchFlow]]:
    """The actions that take a frame to its monitor, and the flows that they need."""
    choice = view.choices[contract.number]
    by_number = {channel.number: channel for channel in stage.channels}
    sends = [
        channels.send(view, by_number[number], contract.terms, direction)
        for number in choice.channels
    ]
    if choice.pool is None or stage.monitor is None:
        return (sends[0] if sends else []), []
    matched = _matched(contract, direction)
    by_connection = stage.monitor.selection is MemberSelection.CONNECTIONS
    real_copy = p.REAL_COPY if contract.terms.snaplen else ()
    return [*real_copy, *spread.divide(choice.pool, by_connection)], [
        flow(Table.MEMBER, priorities.ONLY, [*matched, p.MEMBER.equals(index)], send)
        for index, send in enumerate(sends)
    ]


def _forward(
    view: SourceView, contract: Contract, direction: Direction, send: list[Action]
) -> Iterator[SwitchFlow]:
    route = view.choices[contract.number].route
    # Copies are sent even to a destination that seems dead, since the probes may be
    # wrong.
    outcome = Outcome.DELIVERED if route.usable else Outcome.NO_MONITOR
    if contract.terms.max_kbps is None:
        yield _counted(contract, direction, outcome, [clone(*send), _GO_ON])
        return
    copy = clone(*p.REAL_COPY, Resubmit(Table.METER))
    matched = _matched(contract, direction)
    yield flow(Table.DELIVER, priorities.Deliver.CONTRACT, matched, [copy, _GO_ON])
    tally = Tally(contract.id, direction, outcome)
    yield flow(
        Table.METER,
        priorities.Meter.CONTRACT,
        matched,
        send,
        tally,
        contract.terms.max_kbps,
    )


def _redirect(
    view: SourceView, contract: Contract, direction: Direction, send: list[Action]
) -> Iterator[SwitchFlow]:
    route = view.choices[contract.number].route
    serving = route.usable and route.ready
    if contract.terms.failure_mode is FailureMode.OPEN and not serving:
        yield _counted(contract, direction, Outcome.BYPASSED, [_GO_ON])
        return
    if guard.remembers(view, direction):
        send = [Resubmit(Table.REMEMBER), *send]
    outcome = Outcome.DELIVERED if route.usable else Outcome.NO_MONITOR
    yield _counted(contract, direction, outcome, send)
    yield _counted(contract, direction, Outcome.VLAN_TAGGED, [], p.GUEST_TAG.equals(1))
