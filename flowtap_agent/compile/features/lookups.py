"""Bring a port's DNS to the agent, where its rules have names.

STEP gives such a frame to ASK, which sends it through METER to the agent. The agent
puts it back into STEP as `HEARD`. ASK does so itself while the agent is away, unless
the rules limit what may be asked.
"""

import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from flowtap.model import rules
from flowtap.model.contract import Direction
from flowtap.model.filter.notation import FIRST_FRAGMENT
from flowtap.model.rules import Network, Rules
from flowtap.model.rules.connections import DNS, TCP, UDP
from flowtap.sync import Contract
from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile import priorities
from flowtap_agent.compile.features import channels
from flowtap_agent.compile.flows import (
    TO_CONTROLLER,
    Action,
    Bits,
    Output,
    Resubmit,
    SwitchFlow,
    Term,
)
from flowtap_agent.compile.isolation import registers as r
from flowtap_agent.compile.isolation.profile import Profile
from flowtap_agent.compile.layout import flow
from flowtap_agent.compile.pipeline import Table
from flowtap_agent.compile.source_view import SourceView
from flowtap_agent.compile.stages import Stage

# About 250 lookups a second for a port.
_PORT_KBPS, _NODE_KBPS = 500, 2000

GO_ON: tuple[Action, ...] = (
    r.MORE_JUDGEMENT.load(0),
    r.HEARD.load(1),
    Resubmit(Table.STEP),
)
#: The agent writes it again and again, so it is there for as long as the agent is.
PRESENCE = replace(
    flow(Table.ASK, priorities.Ask.AGENT, [], [r.ASKED.load(1), Resubmit(Table.METER)]),
    seconds=15,
)


@dataclass(frozen=True)
class Asker:
    """A port whose DNS is read, for one of its contracts."""

    contract: Contract
    port_id: str
    ofport: int
    position: int
    rules: Rules = field(hash=False)
    profile: Profile | None
    """None where a monitor judges all of the port's traffic."""
    to_members: tuple[tuple[Action, ...], ...]
    """The ways to each member that may come to serve the port."""

    @property
    def refuses(self) -> bool:
        """A monitor could too, but a security group would drop its answer."""
        terms = self.contract.terms
        takes_all = (
            not (terms.flow or terms.exclude) and terms.direction is Direction.BOTH
        )
        is_enforced = takes_all and self.rules.mode is rules.Mode.ENFORCE
        return is_enforced and bool(self.rules.lookups)


@functools.lru_cache(maxsize=1024)
def _parsed(text: str) -> Rules:
    return rules.parse(json.loads(text), with_book=True)


def asker(view: SourceView, stage: Stage) -> Asker | None:
    texts = view.source.lookups
    contract = next((c for c in stage.contracts if c.id in texts), None)
    if contract is None or view.port is None:
        return None
    ways = (
        channels.send(view, channel, contract.terms, Direction.INGRESS)
        for channel in stage.channels
        if view.routes[channel.number].ready
    )
    return Asker(
        contract,
        view.source.port_id,
        view.port.ofport,
        stage.position,
        _parsed(texts[contract.id]),
        view.wards[contract.number].profile if stage.judges else None,
        tuple(tuple(way) for way in ways if way[1:]),
    )


def node_flows() -> frozenset[SwitchFlow]:
    ask, sampled = priorities.Ask, [r.ASKED.equals(1), r.SAMPLED.equals(1)]
    return frozenset(
        {
            flow(Table.ASK, ask.AWAY, [], GO_ON),
            PRESENCE,
            flow(
                Table.METER,
                priorities.Meter.ALL_LOOKUPS,
                sampled,
                [Resubmit(Table.ASK)],
                max_kbps=_NODE_KBPS,
            ),
            flow(Table.ASK, ask.METERED, sampled, [Output(TO_CONTROLLER)]),
        }
    )


def flows(asker: Asker, kernel: bool) -> Iterator[SwitchFlow]:
    number = asker.contract.number
    ours = p.CONTRACT.equals(number)
    here = [p.SOURCE.equals(asker.ofport), p.POSITION.equals(asker.position)]
    ask: list[Action] = [
        r.MORE_JUDGEMENT.load(0),
        p.CONTRACT.load(number),
        Resubmit(Table.ASK),
    ]
    for resolver in asker.rules.resolvers:
        for terms in _lookups(resolver, asker.refuses, kernel):
            terms = [*here, r.HEARD.equals(0), *terms]
            yield flow(Table.STEP, priorities.Step.LOOKUP, terms, ask)
    yield flow(
        Table.METER,
        priorities.Meter.LOOKUPS,
        [ours, r.ASKED.equals(1)],
        [r.SAMPLED.load(1), Resubmit(Table.METER)],
        max_kbps=_PORT_KBPS,
    )
    if asker.refuses and asker.profile:
        yield flow(Table.ASK, priorities.Ask.LIMITED, [ours, p.INGRESS.equals(0)], [])


def _lookups(resolver: Network, refuses: bool, kernel: bool) -> Iterator[list[Term]]:
    version = resolver.version
    out, back = (
        [
            p.INGRESS.equals(ingress),
            p.ETH_TYPE.equals(r.TYPES[version]),
            *r.within(r.REMOTES[ingress][version], resolver),
        ]
        for ingress in (0, 1)
    )
    for name, number in (("udp", UDP), ("tcp", TCP)):
        protocol, server = p.IP_PROTO.equals(number), Bits(f"{name}_dst", 16)
        yield [*out, protocol, server.equals(DNS)]
        yield [*back, protocol, Bits(f"{name}_src", 16).equals(DNS)]
        if refuses and kernel:
            # `flowtap_agent.compile.malformed` says how these could hide a question.
            yield [*out, protocol, server.equals(0)]
            yield [*out, p.IP_PROTO.equals(0)]
    # The switch reads no fragment's ports.
    yield [*back, p.IP_PROTO.equals(UDP), ("ip_frag", *FIRST_FRAGMENT)]
    if refuses:
        yield [*out, p.FRAGMENT.equals(1)]
