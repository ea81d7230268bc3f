"""Say in words what a port's contracts do to a packet. Nothing is sent."""

import collections
import dataclasses
import enum
import ipaddress
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from flowtap.client import trace_rules
from flowtap.client.resources import FlowTap
from flowtap.model.contract import (
    COPYING,
    SENDING,
    TERMS,
    Action,
    Delivery,
    Direction,
    FailureMode,
    Status,
    Terms,
    is_set_aside,
    place_in_chain,
    stage_of_its_own,
    typed,
)
from flowtap.model.filter.fields import IPV4, IPV6, VLAN_TYPES
from flowtap.model.flow import parse
from flowtap.model.matching.match import Match, expand
from flowtap.model.matching.packet import Packet, filter_name, undecided
from flowtap.model.matching.precedence import strength
from flowtap.model.matching.selection import select

_HASHES = {"addr_hash", "conn_hash"}
_RESOLUTION = {
    IPV4: ("ARP", ["arp,arp_op=request", "arp,arp_op=reply"]),
    IPV6: ("neighbour discovery", ["icmpv6_type=135", "icmpv6_type=136"]),
}


class Meets(enum.StrEnum):
    YES = "yes"
    MAYBE = "maybe"
    EXCLUDED = "excluded"
    NO = "no"


@dataclass(frozen=True)
class Step:
    flowtap: FlowTap
    meets: Meets
    words: str


@dataclass(frozen=True)
class Trace:
    steps: tuple[Step, ...]
    """One for each contract, in the order in which the packet passes them."""
    result: str


def directions(packet: Packet, mac: str, addresses: Iterable[str]) -> list[Direction]:
    """The ways that a packet may travel, at a port with these addresses."""
    own = {("eth", int(mac.replace(":", ""), 16))}
    for address in map(ipaddress.ip_address, addresses):
        own.add((f"ipv{address.version}", int(address)))

    def has_own(end: str, arp: str) -> bool:
        names = {f"{header}_{end}": header for header in ("eth", "ipv4", "ipv6")}
        return any(
            (header, packet.fields.get(name)) in own
            for name, header in (names | {arp: "ipv4"}).items()
        )

    sent, received = has_own("src", "arp_spa"), has_own("dst", "arp_tpa")
    if sent == received:
        return [Direction.EGRESS, Direction.INGRESS]
    return [Direction.EGRESS if sent else Direction.INGRESS]


def trace(
    flowtaps: Iterable[FlowTap],
    packet: Packet,
    direction: Direction,
    port_names: Mapping[str, str],
) -> Trace:
    """Follow a packet through the contracts of one source port.

    ``port_names`` has the names of destinations, be they ports or monitors.
    """
    flowtaps = list(flowtaps)
    steps, journey = _follow(flowtaps, packet, direction, port_names)
    result = journey.result(direction)
    if not journey.dropped_by:
        result += _about_resolution(flowtaps, packet, port_names, journey.gates)
    return Trace(steps, result)


def _about_resolution(
    flowtaps: list[FlowTap], packet: Packet, names: Mapping[str, str], gates: list[str]
) -> str:
    """No IP packet travels unless its addresses can be resolved."""
    if packet.fields.get("eth_type") not in _RESOLUTION:
        return ""
    protocol, texts = _RESOLUTION[packet.fields["eth_type"]]
    needed: dict[str, None] = {}
    for text, way in itertools.product(texts, (Direction.EGRESS, Direction.INGRESS)):
        _, journey = _follow(flowtaps, Packet.parse(text), way, names)
        if journey.dropped_by:
            return (
                f" But {journey.dropped_by} drops the port's {protocol}, without which "
                "the packet is never sent."
            )
        needed |= dict.fromkeys(each for each in journey.gates if each not in gates)
    if not needed:
        return ""
    return (
        f" It is sent only if {' and '.join(needed)} hands back the port's {protocol}, "
        "which is redirected."
    )


def _follow(
    flowtaps: list[FlowTap],
    packet: Packet,
    direction: Direction,
    port_names: Mapping[str, str],
) -> "tuple[tuple[Step, ...], _Journey]":
    known, unknown = [], []
    for flowtap in flowtaps:
        try:
            known.append((_terms(flowtap), flowtap))
        except ValueError as error:
            words = f"This client is too old to follow the contract: {error}."
            unknown.append(Step(flowtap, Meets.MAYBE, words))
    # Sorts are stable: within a destination the strongest leads, then the oldest.
    known.sort(key=lambda pair: (pair[1].created_at or "", pair[1].id))
    known.sort(key=lambda pair: strength(pair[0]), reverse=True)
    known.sort(
        key=lambda pair: place_in_chain(pair[0], _destination(pair[1])),
        reverse=direction == Direction.INGRESS,
    )
    # A monitor applies all of the port's rules, whichever contract brought the packet.
    rulings = collections.defaultdict(list)
    for terms, flowtap in known:
        if flowtap.rules and flowtap.admin_state_up:
            ruling = trace_rules.judge(flowtap.rules, packet, direction, terms.isolates)
            rulings[_destination(flowtap)].append(ruling)
    journey = _Journey(packet, port_names, rulings, unsure=bool(unknown))
    quarantines = [
        terms.provider
        for terms, flowtap in known
        if terms.action is Action.QUARANTINE and flowtap.admin_state_up
    ]
    steps = []
    for terms, flowtap in known:
        meets, words = _meets(terms, packet, direction)
        if terms.action is Action.BLOCK:
            meets, words = Meets.NO, "It acts at the edge; see 'flowtap edge trace'."
        if is_set_aside(terms.action, terms.provider, quarantines):
            meets, words = Meets.NO, "The port's quarantine sets this contract aside."
        if meets in (Meets.YES, Meets.MAYBE):
            words += " " + journey.enter(flowtap, terms, meets is Meets.YES)
        steps.append(Step(flowtap, meets, words))
    return (*steps, *unknown), journey


def _destination(flowtap: FlowTap) -> str:
    return str(flowtap.monitor_id or flowtap.dst_port_id or _place(flowtap))


def _place(flowtap: FlowTap) -> str:
    return "" if flowtap.action in SENDING else stage_of_its_own(flowtap.id)


def _terms(flowtap: FlowTap) -> Terms:
    shown = {name: v for name in TERMS if (v := getattr(flowtap, name)) is not None}
    terms = Terms(**typed(shown))
    exclude = tuple(str(parse(text)) for text in terms.exclude)
    return dataclasses.replace(terms, flow=str(parse(terms.flow)), exclude=exclude)


def _open_questions(matches: Iterable[Match], packet: Packet) -> list[Match]:
    """For each match that the packet may meet, what it would have to hold."""
    return [rest for m in matches if (rest := undecided(m, packet)) is not None]


def _meets(terms: Terms, packet: Packet, direction: Direction) -> tuple[Meets, str]:
    selection = select(terms, direction)
    if not selection.take:
        return Meets.NO, f"It watches only {terms.direction}."
    take = _open_questions(selection.take, packet)
    leave = _open_questions(selection.leave, packet)
    if not take:
        return Meets.NO, f"The packet does not match '{terms.flow}'."
    if () in leave:
        return Meets.EXCLUDED, "The packet matches an exclude, and is left alone."
    if () in take and not leave:
        return Meets.YES, _why_taken(terms, packet, direction)

    questions = leave if () in take else take + leave
    missing = {filter_name(name) for match in questions for name, _, _ in match}
    words = (
        "Whether an exclude applies"
        if () in take
        else f"Whether it matches '{terms.flow}'"
        + (
            " or a reply to it"
            if terms.replies and terms.direction != direction
            else ""
        )
    )
    words += (
        f" depends on {' and '.join(sorted(missing))}, which the packet does not give."
    )
    if missing & _HASHES:
        words += " The switch computes hashes, and a trace cannot."
    return Meets.MAYBE, words


def _why_taken(terms: Terms, packet: Packet, direction: Direction) -> str:
    flow = parse(terms.flow)
    if not flow:
        return "It takes every frame."
    if terms.direction in (direction, Direction.BOTH) and () in _open_questions(
        expand(flow), packet
    ):
        return f"The packet matches '{flow}'."
    if (
        terms.replies
        and terms.direction != direction
        and () in _open_questions(expand(flow.mirrored()), packet)
    ):
        return f"The packet is a reply to '{flow}'."
    if packet.fields["ip_frag"]:
        return f"The packet is a fragment, which could be part of '{flow}'."
    return f"The switch cannot read the packet's headers, which could match '{flow}'."


class _Journey:
    """What has happened to the packet so far."""

    def __init__(
        self,
        packet: Packet,
        names: Mapping[str, str],
        rulings: Mapping[str, list[trace_rules.Ruling]],
        unsure: bool,
    ) -> None:
        self._names = names
        self._rulings = rulings
        # A priority tag, which has id 0, is stripped rather than refused.
        self._tagged = bool(packet.fields["vlan_tci"] & 0xFFF) or (
            packet.fields.get("eth_type") in VLAN_TYPES
        )
        self._unsure = unsure
        self._applied: dict[str, str] = {}
        self._copies: list[str] = []
        self.gates: list[str] = []
        self.dropped_by: str | None = None

    def enter(self, flowtap: FlowTap, terms: Terms, certain: bool) -> str:
        if not flowtap.admin_state_up:
            return "The contract is disabled, and does nothing."
        if self.dropped_by:
            return f"It does not get here: {self.dropped_by} has dropped it."
        if earlier := self._applied.get(_destination(flowtap)):
            return f"{earlier} applies instead, as a destination gets a packet once."
        self._unsure |= not certain
        if certain:
            self._applied[_destination(flowtap)] = _label(flowtap)
        if terms.isolates and (ruled := self._in_switch(flowtap, terms)):
            words = ruled
        elif flowtap.status in (Status.DOWN, Status.ERROR):
            words = self._undelivered(flowtap, terms, certain)
        else:
            words = self._deliver(flowtap, terms, certain)
        if not certain:
            words = f"If it is taken, {words[0].lower()}{words[1:]}"
        if flowtap.status not in (Status.ACTIVE, Status.DOWN, Status.ERROR):
            self._unsure = True
            words += f" The contract is {_status(flowtap)}, so this may not hold yet."
        return words

    def _in_switch(self, flowtap: FlowTap, terms: Terms) -> str:
        """What the switch decides. Empty if it leaves the packet to the monitor."""
        ruling, *others = self._rulings[_destination(flowtap)]
        if terms.offload and (
            others or (ruling.is_read and ruling.allowed is not False)
        ):
            return ""
        self._unsure |= flowtap.status == Status.ERROR
        if ruling.allowed is False and ruling.enforced:
            self._drop(flowtap, certain=True)
            return f"{ruling.words} The switch drops it and raises an alert."
        if ruling.allowed is False:
            return f"{ruling.words} The switch lets it pass and raises an alert."
        self._unsure |= ruling.enforced and ruling.allowed is None
        if terms.offload and ruling.is_read is None:
            self._unsure = True
            return f"{ruling.words} The monitor gets it only if its requests are read."
        return (
            ruling.words + " The switch decides, without the monitor." * terms.offload
        )

    def _deliver(self, flowtap: FlowTap, terms: Terms, certain: bool) -> str:
        id = _destination(flowtap)
        place = (
            f"{'monitor' if flowtap.monitor_id else 'port'} {self._names.get(id, id)}"
        )
        redirect = terms.action is Action.REDIRECT
        if redirect and self._tagged:
            self._drop(flowtap, certain)
            return "It is dropped, as a redirect cannot carry the frame's own VLAN tag."
        if certain:
            (self.gates if redirect else self._copies).append(place)
        if flowtap.member_id:
            place += f", by preference its member {flowtap.member_id}"
        words = (
            f"It is redirected to {place}, {_form(flowtap, terms)}, and goes on only "
            "if the monitor hands it back."
            if redirect
            else f"A copy goes to {place}, {_form(flowtap, terms)}."
        )
        for ruling in self._rulings.get(id, ()):
            words += " " + ruling.words
            blocks = redirect and ruling.enforced
            self._unsure |= blocks and ruling.allowed is None
            if ruling.allowed is False and blocks:
                words += " The monitor blocks it and raises an alert."
                self._drop(flowtap, certain)
            elif ruling.allowed is False:
                words += " The monitor can only raise an alert."
        return words

    def _undelivered(self, flowtap: FlowTap, terms: Terms, certain: bool) -> str:
        state = f"The contract is {_status(flowtap)}"
        if flowtap.status == Status.ERROR:
            # It may be missing from the switch, or fail for only some frames.
            self._unsure = True
            state += ", and may not be in force. While its monitor is unusable"
        else:
            state += ". Until that is mended"
        if terms.action in COPYING:
            return f"{state}, no copy arrives."
        if terms.failure_mode is FailureMode.OPEN:
            return f"{state}, it fails open and the packet goes on uninspected."
        self._drop(flowtap, certain)
        return f"{state}, it fails closed and the packet is dropped."

    def _drop(self, flowtap: FlowTap, certain: bool) -> None:
        if certain and flowtap.status in (Status.ACTIVE, Status.DOWN):
            self.dropped_by = _label(flowtap)

    def result(self, direction: Direction) -> str:
        if self.dropped_by:
            words = f"The packet is dropped by {self.dropped_by}."
        else:
            words = (
                "The packet goes on to the network, if the port's security groups allow"
                if direction == Direction.EGRESS
                else "The packet reaches the VM, if the port's security groups allow"
            )
            if self.gates:
                words += f" and it is handed back by {' and then '.join(self.gates)}"
            words += "."
        if self._copies:
            words += f" It is copied to {' and '.join(self._copies)}."
        if self._unsure:
            words += " The steps that are not certain can change this."
        return words


def _form(flowtap: FlowTap, terms: Terms) -> str:
    form = {
        Delivery.PLAIN: "unchanged",
        Delivery.VLAN: f"tagged with VLAN {flowtap.vlan_id}"
        if flowtap.vlan_id
        else "tagged",
        Delivery.MAC_REWRITE: "addressed to the member's MAC"
        if flowtap.monitor_id
        else "addressed to that port's MAC",
    }[terms.delivery]
    if terms.snaplen:
        form += f", cut to {terms.snaplen} bytes"
    if terms.max_kbps:
        form += f", unless the copies exceed {terms.max_kbps} kbit/s"
    return form


def _label(flowtap: FlowTap) -> str:
    return f"'{flowtap.name or flowtap.id}'"


def _status(flowtap: FlowTap) -> str:
    detail = f" ({flowtap.status_detail.rstrip('.')})" if flowtap.status_detail else ""
    return f"{flowtap.status}{detail}"
