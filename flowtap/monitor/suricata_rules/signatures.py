"""Turn the rules of one port into Suricata's signatures.

They list what is forbidden, the complement of the rules. A ``pass`` for what is
allowed would also pass by the operator's signatures, and flowbits do not survive
a reload. Suricata does not see a frame's direction, so the port's addresses tell it.
"""

import itertools
from collections.abc import Iterator, Sequence

from flowtap.model import rules as model
from flowtap.model.rules import (
    ConnectionRule,
    Direction,
    Mode,
    Protocol,
    RequestRule,
    Rules,
    Scope,
    Transport,
)
from flowtap.monitor.gate.protocols.findings import Violation
from flowtap.monitor.suricata_rules import CAPABILITIES, Unenforceable, requests, spans

# Far above the ranges that publishers of signatures use.
FIRST_SID = 4_200_000_000
MAX_SIGNATURES = 20_480
MAX_LENGTH = 8000
# The stretches of addresses times the rules, which is the work of compiling.
MAX_WORK = 2_000_000

Spans = tuple[range, ...]

_GROUPS = tuple(map(spans.of, ("224.0.0.0/4", "255.255.255.255", "ff00::/8")))
_UNNUMBERED = tuple(map(spans.of, ("0.0.0.0", "fe80::/10")))
# A signature with addresses alone is tried only on a flow's first packets.
_ALWAYS = "dsize:<65535;"
# Not "flags:!R", which Suricata tries only on segments with SYN, FIN or RST.
_NO_RESET = "tcp.hdr; byte_test:1,!&,4,13;"
_NO_RESET_OR_ACK = "tcp.hdr; byte_test:1,!&,20,13;"
_RESOLVERS = ""
_OTHER = " ".join(f"ip_proto:!{number};" for number in (1, 6, 17, 58, 132))
_METHODS = "GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS"
_ICMP_ERRORS = (("icmpv4", "3"), ("icmpv4", "10<>13"), ("icmpv6", "0<>5"))
_MALFORMED = (
    *("ipv4.trunc_pkt", "ipv4.opt_invalid_len", "ipv4.opt_malformed"),
    *("ipv4.hlen_too_small", "ipv4.iplen_smaller_than_hlen", "ipv4.wrong_ip_version"),
    *("ipv6.trunc_pkt", "ipv6.trunc_exthdr", "ipv6.wrong_ip_version"),
    *("ipv6.exthdr_invalid_optlen", "ipv6.exthdr_dupl_fh", "ipv6.exthdr_useless_fh"),
    *("tcp.pkt_too_small", "tcp.hlen_too_small", "tcp.invalid_optlen"),
    *("udp.pkt_too_small", "udp.hlen_too_small", "udp.len_invalid"),
    *("icmpv4.pkt_too_small", "icmpv6.pkt_too_small", "sctp.pkt_too_small"),
)


def compile_port(addresses: Sequence[str], all_rules: Sequence[Rules]) -> str:
    """A rule file. Raises `Unenforceable`."""
    for rules in all_rules:
        if lacking := model.needs(rules) - set(CAPABILITIES):
            raise Unenforceable(f"they need {', '.join(sorted(lacking))}; use Zeek")
    own = spans.merged(map(spans.of, addresses))
    bodies = itertools.chain(
        _housekeeping(own),
        *(_Writer(own, one, n).signatures() for n, one in enumerate(all_rules)),
    )
    lines: list[str] = []
    for sid, body in enumerate(bodies, FIRST_SID):
        if len(body) > MAX_LENGTH:
            raise Unenforceable("one method has more paths than a signature can hold")
        if len(lines) == MAX_SIGNATURES:
            raise Unenforceable(f"they need over {MAX_SIGNATURES} signatures")
        lines.append(f"{body} sid:{sid};)\n")
    return "".join(lines)


def _housekeeping(own: Spans) -> Iterator[str]:
    for client, server in ((68, 67), (546, 547)):
        for source in spans.addresses(spans.merged(own + _UNNUMBERED)):
            yield f"pass udp {source} {client} -> any {server} ({_ALWAYS}"
        for target in spans.addresses(spans.merged(own + _UNNUMBERED + _GROUPS)):
            yield f"pass udp any {server} -> {target} {client} ({_ALWAYS}"
    yield "pass icmpv6 any any -> any any (itype:129<>137;"
    yield "pass icmpv6 any any -> any any (itype:143;"
    yield f"pass ip any any -> 224.0.0.0/4 any (ip_proto:2; {_ALWAYS}"
    # It cannot tell which errors are about an allowed connection.
    for target in spans.addresses(own):
        for protocol, types in _ICMP_ERRORS:
            yield f"pass {protocol} any any -> {target} any (itype:{types};"


class _Writer:
    def __init__(self, own: Spans, rules: Rules, number: int) -> None:
        self._own = own
        self._rules = rules
        self._number = number
        self._enforces = rules.mode is Mode.ENFORCE
        self._missed = f"flowtap.missed.{number}"
        named = [*rules.services.items(), (_RESOLVERS, rules.resolvers)]
        scopes = (*rules.connections, *rules.speaks, *rules.requests)
        used = {_RESOLVERS, *(scope.peer for scope in scopes)}
        labelled = [(n, spans.of(a)) for n, nets in named if n in used for a in nets]
        if len(labelled) * len(used) > MAX_WORK:
            raise Unenforceable("they have too many services and addresses")
        self._peers = spans.partition(spans.without(spans.ADDRESSES, own), labelled)
        if (
            len(self._peers) * (len(scopes) + len(rules.speaks) * len(rules.requests))
            > MAX_WORK
        ):
            raise Unenforceable("they have too many services and rules")
        self._connections = rules.connections + tuple(
            ConnectionRule(
                direction=Direction.OUT,
                peer=_RESOLVERS,
                port=range(53, 54),
                protocol=transport,
            )
            for transport in (Transport.TCP, Transport.UDP)
        )

    def signatures(self) -> Iterator[str]:
        yield from self._unreadable()
        yield from self._unseen()
        yield from self._foreign()
        yield from self._other_protocols()
        for direction in Direction:
            for transport in Transport:
                yield from self._connections_of(direction, transport)
            yield from self._requests(direction)

    def _deny(
        self,
        protocol: str,
        header: str,
        options: str,
        violation: Violation,
        cause: str,
        once: bool = False,
    ) -> str:
        """``once``: the packets of one flow all match, and make one finding."""
        action = "rejectboth" if protocol in ("tcp", "http1") else "drop"
        if not self._enforces:
            action = "alert"
            if once:
                bit = f"flowtap.{violation}.{self._number}"
                options += f" flowbits:isnotset,{bit}; flowbits:set,{bit};"
        message = f"FlowTap {self._number} {self._rules.mode} {violation}: {cause}"
        return f'{action} {protocol} {header} (msg:"{message}"; {options}'

    def _headers(
        self, direction: Direction, peers: Spans, ports: Spans | None = None
    ) -> Iterator[tuple[str, str]]:
        """From the client to the server, and back."""
        clients, servers = self._own, peers
        if direction is Direction.IN:
            clients, servers = peers, spans.merged(self._own + _GROUPS)
        for client, server, port in itertools.product(
            spans.addresses(clients),
            spans.addresses(servers),
            ["any"] if ports is None else spans.ports(ports),
        ):
            yield f"{client} any -> {server} {port}", f"{server} {port} -> {client} any"

    def _unreadable(self) -> Iterator[str]:
        def deny(protocol: str, options: str, cause: str) -> str:
            everything = "any any -> any any"
            return self._deny(protocol, everything, options, Violation.PROTOCOL, cause)

        # It lets fragments go as they come, so a last one that is sent twice would
        # complete at the server the packet that it had dropped.
        yield deny("ip", "fragoffset:>0;", "Suricata does not pass IP fragments")
        for version in "46":
            # It does not follow such a segment, which a virtual NIC may still accept.
            yield deny("ip", f"tcpv{version}-csum:invalid;", "a TCP checksum is wrong")
        for event in _MALFORMED:
            yield deny("pkthdr", f"decode-event:{event};", "a packet is malformed")
        # Either could make it take the server for the client.
        turned = "a connection is opened from the side of its server"
        yield deny("tcp", "flow:to_client; flags:S,FRPUCE;", turned)
        yield deny("udp", "flow:to_client,not_established;", turned)

    def _unseen(self) -> Iterator[str]:
        everything, cause = "any any -> any any", "the connection's start was not seen"
        bit = self._missed
        yield (
            f"alert tcp {everything} (flow:to_server; flags:S,CE; "
            "flowbits:set,flowtap.started; noalert;"
        )
        for flags in ("A,FPUCE", "SA,FPUCE"):
            options = f"flow:not_established; flags:{flags}; "
            options += f"flowbits:isnotset,flowtap.started; flowbits:set,{bit};"
            yield self._deny("tcp", everything, options, Violation.UNSEEN, cause, True)
        if self._enforces:
            yield f"drop tcp {everything} (flowbits:isset,{bit}; noalert;"

    def _foreign(self) -> Iterator[str]:
        others = spans.without(spans.ADDRESSES, self._own)
        elsewhere = spans.without(others, _GROUPS)
        cause = "neither address is the port's"
        for source in spans.addresses(others):
            for target in spans.addresses(elsewhere):
                header = f"{source} any -> {target} any"
                yield self._deny("ip", header, _ALWAYS, Violation.CONNECTION, cause)

    def _other_protocols(self) -> Iterator[str]:
        """They have no flows, so a rule for any protocol allows both ways."""
        wide = [rule for rule in self._connections if rule.protocol is None]
        denied = spans.merged(
            span
            for names, peers in self._peers.items()
            if not any(rule.peer is None or rule.peer in names for rule in wide)
            for span in peers
        )
        for direction in Direction:
            for header, _ in self._headers(direction, denied):
                yield self._deny(
                    "ip",
                    header,
                    f"{_OTHER} {_ALWAYS}",
                    Violation.CONNECTION,
                    "no rule allows the protocol",
                )

    def _connections_of(
        self, direction: Direction, transport: Transport
    ) -> Iterator[str]:
        rules = [r for r in self._connections if r.protocol in (None, transport)]
        denied: dict[Spans, list[range]] = {}
        for names, peers in self._peers.items():
            allowed = [_ports(r) for r in rules if _is_for(r, direction, names)]
            denied.setdefault(spans.without(spans.PORTS, allowed), []).extend(peers)
        denied.pop((), None)
        is_icmp = transport is Transport.ICMP
        for ports, peers in denied.items():
            for there, back in self._headers(
                direction, spans.merged(peers), None if is_icmp else ports
            ):
                yield from self._forbidden(transport, there, back)
                if is_icmp and direction is Direction.OUT and self._enforces:
                    for protocol, types in _ICMP_ERRORS:
                        yield f"drop {protocol} {there} (itype:{types}; noalert;"

    def _forbidden(self, transport: Transport, there: str, back: str) -> Iterator[str]:
        def deny(header: str, options: str) -> str:
            cause = "no rule allows the connection"
            return self._deny(
                transport, header, options, Violation.CONNECTION, cause, once=True
            )

        # A dropped packet has opened a flow all the same.
        ways = (there, "flow:to_server"), (back, "flow:to_client")
        if transport is not Transport.TCP:
            yield from (deny(header, f"{way};") for header, way in ways)
            return
        # Some are only dropped: the first sender of a connection whose start was missed
        # may be its server, and two members would answer each other's resets.
        yield deny(there, f"flow:to_server; {_NO_RESET_OR_ACK}")
        for header, way in ways:
            seen = f"{way},established; flowbits:isnotset,{self._missed};"
            yield deny(header, f"{seen} {_NO_RESET}")
            if self._enforces:
                yield f"drop tcp {header} ({way}; noalert;"

    def _requests(self, direction: Direction) -> Iterator[str]:
        inspected: dict[Spans, list[range]] = {}
        listed: dict[tuple[Spans, frozenset[RequestRule]], list[range]] = {}
        for names, peers in self._peers.items():
            speaking = spans.merged(
                _ports(s) for s in self._rules.speaks if _is_for(s, direction, names)
            )
            if not speaking:
                continue
            inspected.setdefault(speaking, []).extend(peers)
            by_port: dict[range, list[RequestRule]] = {}
            for rule in self._rules.requests:
                if rule.protocol is Protocol.HTTP and _is_for(rule, direction, names):
                    by_port.setdefault(_ports(rule), []).append(rule)
            parts = spans.partition(speaking, ((span, span) for span in by_port))
            for covering, ports in parts.items():
                allowed = frozenset(rule for span in covering for rule in by_port[span])
                listed.setdefault((spans.merged(ports), allowed), []).extend(peers)
        for speaking, peers in inspected.items():
            for there, back in self._headers(direction, spans.merged(peers), speaking):
                yield from self._only_http(there, back)
        for (some, allowed), peers in listed.items():
            for header, _ in self._headers(direction, spans.merged(peers), some):
                for options in requests.unlisted(allowed):
                    yield self._deny(
                        "http1",
                        header,
                        f"flow:to_server; {options}",
                        Violation.REQUEST,
                        "no rule allows the request",
                    )

    def _only_http(self, header: str, back: str) -> Iterator[str]:
        def deny(protocol: str, options: str, cause: str) -> str:
            options = f"flow:to_server; {options}"
            once = protocol == "tcp"
            return self._deny(
                protocol, header, options, Violation.PROTOCOL, cause, once
            )

        other = "the client does not speak HTTP/1"
        yield deny("tcp", "dsize:>0; app-layer-protocol:!http1;", other)
        # Suricata passes what it has not recognised until the server answers. The bit
        # is set only after a packet's verdict, and is lost in a reload. So a segment
        # is first just dropped, and an honest one passes when it is sent again.
        unknown = "flowbits:isnotset,flowtap.http;"
        telling = r'flags:P+; pcre:"/\n|.{16}/s"; dsize:>0;'
        for way in (header, back):
            yield (
                f"alert tcp {way} (app-layer-protocol:http1; {_ALWAYS} "
                "flowbits:set,flowtap.http; noalert;"
            )
        if self._enforces:
            yield (
                f"drop tcp {header} (flow:to_server; dsize:>0; {unknown} "
                f'pcre:!"/^(?:{_METHODS}) /"; noalert;'
            )
            yield (
                f"alert tcp {header} (flow:to_server; {telling} {unknown} "
                "flowbits:set,flowtap.stalled; noalert;"
            )
            yield deny(
                "tcp", f"{telling} {unknown} flowbits:isset,flowtap.stalled;", other
            )
        changed = "stream-event:reassembly_overlap_different_data;"
        yield deny("tcp", changed, "a retransmission has other bytes")
        yield deny("tcp", "flags:U+;", "a segment has urgent data")
        yield deny("tcp", "flags:S+; dsize:>0;", "a SYN has data")
        for cause, all_options in requests.AMBIGUOUS.items():
            for options in all_options:
                yield deny("http1", options, cause)


def _is_for(scope: Scope, direction: Direction, names: frozenset[str]) -> bool:
    return scope.direction is direction and (scope.peer is None or scope.peer in names)


def _ports(scope: Scope) -> range:
    return scope.port or spans.PORTS[0]
