"""The flows that are one isolated port's own."""

from collections.abc import Iterator

from flowtap.model.contract import Direction
from flowtap.sync import Contract, Outcome
from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile import priorities
from flowtap_agent.compile.flows import Action, Resubmit, SwitchFlow, Tally
from flowtap_agent.compile.isolation import named, node
from flowtap_agent.compile.isolation import registers as r
from flowtap_agent.compile.isolation.ward import Ward
from flowtap_agent.compile.layout import flow
from flowtap_agent.compile.pipeline import Table
from flowtap_agent.compile.stages import Chain, Stage
from flowtap_agent.compile.topology import SwitchPort

#: The most that one frame costs such a stage.
RESUBMITS = 22
# About 25 small frames a second.
_SAMPLE_KBPS = 16
# Neutron's firewalls and OVN count their zones up from the bottom.
_ZONES = 0x8000


def flows(
    chain: Chain, stage: Stage, ward: Ward, port: SwitchPort
) -> Iterator[SwitchFlow]:
    (contract,), profile = stage.contracts, ward.profile
    here = [p.SOURCE.equals(port.ofport), p.POSITION.equals(stage.position)]
    zone = r.ZONE.load(_ZONES | port.ofport)
    blank = [bits.load(0) for bits in (p.JUDGEMENT, r.MORE_JUDGEMENT, r.TRACKED)]
    track: list[Action] = [*blank, zone, Resubmit(Table.TRACK)]
    yield flow(Table.STEP, priorities.Step.STAGE, here, track)

    traits = {
        r.AUDIT: profile.audits,
        r.OFFLOAD: profile.offload,
        r.ANYONE: profile.knows_anyone,
        r.ROUTED: ward.is_routed,
    }
    for direction in p.DIRECTIONS:
        actions: list[Action] = [
            p.PROFILE.load(profile.number),
            *r.loads(p.BOOK, profile.book),
            *(flag.load(1) for flag, holds in traits.items() if holds),
            *([Resubmit(Table.OWN)] if direction is Direction.EGRESS else []),
            Resubmit(Table.LOCATE),
            # The look-ups have had these registers.
            zone,
            p.CONTRACT.load(contract.number),
            p.GUEST_TAG.load(0),
            p.POSITION.load(chain.after(stage, direction)),
            Resubmit(Table.TRIAGE),
        ]
        terms = [*here, p.INGRESS.equals(p.bit(direction))]
        yield flow(Table.JUDGE, priorities.ONLY, terms, actions)
        yield from _outcomes(contract, direction, ward)
    yield from _addresses(stage, ward, port)
    yield from _samples(contract, ward)
    if profile.named:
        yield from named.misses(contract.number)


def _addresses(stage: Stage, ward: Ward, port: SwitchPort) -> Iterator[SwitchFlow]:
    here = [p.SOURCE.equals(port.ofport), p.POSITION.equals(stage.position)]
    for mac, network in ward.own:
        sender, version = [*here, p.ETH_SRC.equals(p.mac_number(mac))], network.version
        yield flow(Table.OWN, priorities.Own.MAC, sender, [r.OWN_MAC.load(1)])
        terms = [*sender, p.ETH_TYPE.equals(r.TYPES[version])]
        yield flow(
            Table.OWN,
            priorities.Own.ADDRESS,
            terms + r.within(r.SOURCES[version], network),
            [r.OWN_MAC.load(1), r.OWN_SOURCE.load(1)],
        )
        yield flow(
            Table.NEIGHBOUR,
            priorities.Neighbour.OWN,
            here + r.looked_up(network),
            [r.OWN.load(1), r.KNOWN.load(1)],
        )
    for network in ward.neighbours:
        terms = here + r.looked_up(network)
        yield flow(
            Table.NEIGHBOUR, priorities.Neighbour.KNOWN, terms, [r.KNOWN.load(1)]
        )


def _outcomes(
    contract: Contract, direction: Direction, ward: Ward
) -> Iterator[SwitchFlow]:
    """What a monitor must read is left to the redirect's own flows."""
    matched = [p.CONTRACT.equals(contract.number), p.INGRESS.equals(p.bit(direction))]
    go_on, audits = [Resubmit(Table.STEP)], ward.profile.audits
    passed = Tally(contract.id, direction, Outcome.DELIVERED)
    yield flow(
        Table.DELIVER,
        priorities.Deliver.UNREAD,
        [*matched, r.READ.equals(0)],
        go_on,
        None if ward.profile.offload else passed,
    )
    yield flow(
        Table.DELIVER,
        priorities.Deliver.DENIED,
        [*matched, *node.offending(audits)],
        go_on if audits else [],
        Tally(contract.id, direction, Outcome.LOGGED if audits else Outcome.DENIED),
    )


def _samples(contract: Contract, ward: Ward) -> Iterator[SwitchFlow]:
    ours = p.CONTRACT.equals(contract.number)
    # It counts the offences that no sighting has a flow for.
    terms = [ours, *node.offending(ward.profile.audits)]
    yield flow(Table.NOTICE, priorities.Notice.OFFENCE, terms, [node.SAMPLE])
    for kind in node.SAMPLE_KINDS:
        yield flow(
            Table.METER,
            priorities.Meter.CONTRACT,
            [ours, kind],
            [r.SAMPLED.load(1), Resubmit(Table.METER)],
            max_kbps=_SAMPLE_KBPS,
        )
