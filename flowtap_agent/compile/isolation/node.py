"""The flows that all isolating stages on a node share.

TRACK and TRACKED find a frame's connection, LOCATE looks its addresses up, TRIAGE
decides what needs no rule and asks RULE of the rest, and VERDICT acts.
"""

import ipaddress
import itertools
from collections.abc import Iterator

from flowtap.model.filter import fields
from flowtap.model.filter.notation import LATER_FRAGMENT, NOT_FRAGMENT
from flowtap.model.rules import connections as known
from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile import priorities
from flowtap_agent.compile.flows import (
    TO_CONTROLLER,
    Action,
    Bits,
    Commit,
    Move,
    Output,
    Resubmit,
    SwitchFlow,
    Term,
    Track,
    Untrack,
    clone,
)
from flowtap_agent.compile.isolation import registers as r
from flowtap_agent.compile.layout import flow
from flowtap_agent.compile.pipeline import Table
from flowtap_agent.compile.topology import Settings

SAMPLE = clone(*p.REAL_COPY, Resubmit(Table.METER))
#: Each has its own meters, so that no transfer uses up the samples of a handshake.
SAMPLE_KINDS = r.MIDSTREAM.equals(0), r.MIDSTREAM.equals(1)
# For all ports together, since the answers to probes come by the same connection.
_SAMPLE_KBPS = 400

_OUT, _IN = p.INGRESS.equals(0), p.INGRESS.equals(1)
_TO_GROUP = p.GROUP_DST.equals(1)
_WHOLE = ("ip_frag", *NOT_FRAGMENT)
_LATER = ("ip_frag", *LATER_FRAGMENT)
_WAYS = list(zip((_OUT, _IN), r.REMOTES, strict=True))
_SYN = Bits("tcp_flags_nxm", 1, 1)
_ARP = [p.ETH_TYPE.equals(fields.ARP)]
_ASKER, _ASKED = Bits("arp_spa", 32), Bits("arp_tpa", 32)
_TARGET = Bits("ipv6_nd_target", 128)
_ON_LINK = r.within(r.DESTINATIONS[6], "ff02::/16")
_LINK_LOCAL = ipaddress.ip_network("fe80::/10")
_NEW, _ESTABLISHED, _REPLY, _INVALID, _TRACKED = (
    Bits("ct_state", 1, bit) for bit in (0, 1, 3, 4, 5)
)

_MARK = Bits("ct_mark", 1)

_JUDGE, _VERDICT = Resubmit(Table.JUDGE), Resubmit(Table.VERDICT)
_ALLOW: list[Action] = [r.OPENS.load(0), r.ALLOWED.load(1), _VERDICT]
_DENY: list[Action] = [r.OPENS.load(1), _VERDICT]
_FORGED: list[Action] = [r.FORGED.load(1), *_DENY]
_IGNORE: list[Action] = [r.QUIET.load(1), _VERDICT]


def offending(audits: bool) -> list[Term]:
    """In audit mode a connection goes on, and only its first frame counts."""
    return [r.ALLOWED.equals(0), *([r.OPENS.equals(1)] if audits else [])]


def flows(settings: Settings) -> frozenset[SwitchFlow]:
    parts = _track(settings.kernel), _tracked(), _locate(), _triage(), _verdict()
    return frozenset(itertools.chain(*parts))


def _ip(version: int, protocol: int | None = None) -> list[Term]:
    terms = [p.ETH_TYPE.equals(r.TYPES[version])]
    return terms if protocol is None else [*terms, p.IP_PROTO.equals(protocol)]


def _icmp(version: int, kind: int) -> list[Term]:
    protocol = known.ICMP if version == 4 else known.ICMPV6
    return [*_ip(version, protocol), Bits(f"icmpv{version}_type", 8).equals(kind)]


def _errors() -> Iterator[tuple[int, list[Term]]]:
    for version, protocol in ((4, known.ICMP), (6, known.ICMPV6)):
        for kind in known.ICMP_ERRORS[protocol]:
            yield version, _icmp(version, kind)


def _dhcp(version: int, to_server: bool) -> list[Term]:
    source, destination = known.DHCP_PORTS[version][:: 1 if to_server else -1]
    ports = Bits("udp_src", 16).equals(source), Bits("udp_dst", 16).equals(destination)
    return [*_ip(version, known.UDP), *ports, _OUT if to_server else _IN]


_SOLICITATION = _icmp(6, fields.SOLICITATION)
_ADVERTISEMENT = _icmp(6, fields.ADVERTISEMENT)


def _malformed(version: int) -> Iterator[list[Term]]:
    """What a cut packet reads as. `flowtap_agent.compile.malformed` has the danger."""
    yield _ip(version, 0)
    yield [*_ip(version, known.TCP), _WHOLE, Bits("tcp_dst", 16).equals(0)]


def _track(kernel: bool) -> Iterator[SwitchFlow]:
    rank = priorities.Track

    def then(priority: int, terms: list[Term], *actions: Action) -> SwitchFlow:
        return flow(Table.TRACK, priority, terms, actions)

    track = Track(r.ZONE, Table.TRACKED)
    yield then(rank.NOT_IP, [], _JUDGE)
    for version in r.TYPES:
        yield then(rank.IP, _ip(version), track)
        if not kernel:
            # This tracker holds fragments until it has all, and we may pass only some.
            # So they must not meet it twice.
            once = r.REREAD.load(1), Track(r.ZONE, Table.TRACKED, commits=True)
            yield then(rank.FRAGMENT, [*_ip(version), p.FRAGMENT.equals(1)], *once)
        segment = [*_ip(version, known.TCP), _WHOLE]
        yield then(rank.STATELESS, segment, _JUDGE)
        yield then(rank.SYN, [*segment, _SYN.equals(0)], r.MIDSTREAM.load(1), _JUDGE)
        yield then(rank.SYN, [*segment, p.BARE_SYN], r.OPENS.load(1), _JUDGE)
        # Such a frame has no reply, and is judged for each port that it goes to.
        alone = r.OPENS.load(1), Move(p.IP_PROTO, r.PROTOCOL)
        yield then(rank.GROUP, [*_ip(version), _TO_GROUP], *alone, _JUDGE)
        port = Move(Bits("udp_dst", 16), r.SERVER_PORT)
        datagram = [*_ip(version, known.UDP), _TO_GROUP]
        yield then(rank.GROUP_UDP, datagram, *alone, port, _JUDGE)
        # The tracker tells the cut packet from the sound ones that share its headers.
        for terms in _malformed(version) if kernel else ():
            yield then(rank.MALFORMED, [*terms, r.REREAD.equals(0)], track)
    housekeeping = (_icmp(6, kind) for kind in known.ICMPV6_HOUSEKEEPING)
    for terms in (*(terms for _, terms in _errors()), *housekeeping):
        yield then(rank.STATELESS, terms, _JUDGE)


def _tracked() -> Iterator[SwitchFlow]:
    rank = priorities.Tracked

    def then(priority: int, terms: list[Term], *actions: Action) -> SwitchFlow:
        return flow(Table.TRACKED, priority, terms, [*actions, Untrack(), _JUDGE])

    broken = r.BROKEN.load(1)
    yield then(rank.INVALID, [], broken)
    opens: list[Action] = [r.OPENS.load(1), r.UNCOMMITTED.load(1)]
    states: list[tuple[list[Term], list[Action], str]] = [
        ([_NEW.equals(1), _MARK.equals(0)], opens, "dst"),
        # To the tracker, datagrams that get no answer are new for ever.
        ([_NEW.equals(1), _MARK.equals(1)], [], "dst"),
        ([_ESTABLISHED.equals(1), _REPLY.equals(0)], [], "dst"),
        ([_ESTABLISHED.equals(1), _REPLY.equals(1)], [r.REPLY.load(1)], "src"),
    ]
    for version in r.TYPES:
        for state, notes, servers_end in states:
            state = [*state, _TRACKED.equals(1), _INVALID.equals(0)]
            notes = [*notes, Move(Bits("ct_nw_proto", 8), r.PROTOCOL)]
            port = Move(Bits("ct_tp_dst", 16), r.SERVER_PORT)
            yield then(rank.VALID, [*_ip(version), *state], *notes, port)
            # The userspace tracker reads SCTP's ports only since Open vSwitch 3.2.
            port = Move(Bits(f"sctp_{servers_end}", 16), r.SERVER_PORT)
            yield then(rank.SCTP, [*_ip(version, known.SCTP), *state], *notes, port)
        # The kernel has put its fragments together. The userspace datapath has not.
        segment = _ip(version, known.TCP)
        yield then(rank.PIECE, segment, broken)
        again = r.REREAD.load(1), Untrack(), Resubmit(Table.TRACK)
        yield flow(Table.TRACKED, rank.SEGMENT, [*segment, _WHOLE], again)
        for terms in _malformed(version):
            yield then(rank.MALFORMED, [*terms, _INVALID.equals(1)], broken)


def _look_up(version: int, field: Bits) -> list[Action]:
    return [
        r.SIX.load(version == 6),
        Move(field, r.ADDRESS[version]),
        r.OWN.load(0),
        Move(r.ANYONE, r.KNOWN),
        Resubmit(Table.NEIGHBOUR),
        Resubmit(Table.PEER),
    ]


def _locate() -> Iterator[SwitchFlow]:
    """Discovery names two addresses, and either might be a stranger's."""
    rank = priorities.Locate
    shift = Move(r.KNOWN, r.FIRST_KNOWN), Move(r.OWN, r.FIRST_OWN)

    def then(priority: int, terms: list[Term], *actions: Action) -> SwitchFlow:
        return flow(Table.LOCATE, priority, terms, actions)

    for way, first, second in ((_OUT, _ASKER, _ASKED), (_IN, _ASKED, _ASKER)):
        both = *_look_up(4, first), *shift, *_look_up(4, second)
        yield then(rank.EXEMPT, [*_ARP, way], *both)
    for kind in (_SOLICITATION, _ADVERTISEMENT):
        kind = [*kind, Bits("icmpv6_code", 8).equals(0)]
        target = *_look_up(6, _TARGET), *shift
        for way, remote in _WAYS:
            yield then(rank.EXEMPT, [*kind, way], *target, *_look_up(6, remote[6]))
        yield then(rank.NOBODY, [*kind, _OUT, *_ON_LINK], *target, r.KNOWN.load(1))
    for version, error in _errors():
        for way, remote in _WAYS:
            yield then(rank.EXEMPT, [*error, way], *_look_up(version, remote[version]))
        # Any router on the way to a peer may have something to say.
        yield then(rank.NOBODY, [*error, _IN, r.ROUTED.equals(1)], r.KNOWN.load(1))
    for version, (way, remote) in itertools.product(r.TYPES, _WAYS):
        later = [*_ip(version), _LATER, way]
        yield then(rank.LATER, later, *_look_up(version, remote[version]))
    for version, everyone in ((4, "255.255.255.255"), (6, "ff02::1:2")):
        request, server = _dhcp(version, to_server=True), r.DESTINATIONS[version]
        yield then(rank.EXEMPT, request, *_look_up(version, server))
        yield then(rank.NOBODY, request + r.within(server, everyone), r.KNOWN.load(1))
    # Nobody's link-local address is known, and guests make up their own.
    terms = r.looked_up(_LINK_LOCAL)
    yield flow(Table.NEIGHBOUR, priorities.Neighbour.LINK, terms, [r.QUIET.load(1)])


def _triage() -> Iterator[SwitchFlow]:
    """The first that matches decides."""
    rows = list(_decisions())
    for priority, (terms, actions) in enumerate(reversed(rows)):
        yield flow(Table.TRIAGE, priority, terms, actions)


def _decisions() -> Iterator[tuple[list[Term], list[Action]]]:
    is_known, first_known = r.KNOWN.equals(1), r.FIRST_KNOWN.equals(1)
    first_own, first_foreign = r.FIRST_OWN.equals(1), r.FIRST_OWN.equals(0)
    foreign_source = [_OUT, r.OWN_SOURCE.equals(0)]
    reports = [_icmp(6, kind) for kind in known.ICMPV6_FROM_HOSTS]

    yield [_OUT, r.OWN_MAC.equals(0)], _FORGED
    yield [r.BROKEN.equals(1)], [_VERDICT]

    # What a guest sends before it has an address, or after a migration.
    yield [_OUT, p.ETH_TYPE.equals(fields.RARP)], _ALLOW
    yield [*_ARP, _OUT, _ASKER.equals(0), is_known], _ALLOW
    yield [*_dhcp(4, to_server=True), r.SOURCES[4].equals(0), is_known], _ALLOW
    nameless = [_OUT, r.SOURCES[6].equals(0)]
    for kind in (*reports, [*_SOLICITATION, first_own]):
        yield [*kind, *nameless, *_ON_LINK], _ALLOW
    yield [*_ip(6), *nameless], _IGNORE

    yield [*_ip(6), *foreign_source, *r.within(r.SOURCES[6], _LINK_LOCAL)], _IGNORE
    for version in r.TYPES:
        yield [*_ip(version), *foreign_source], _FORGED
    for kind in (_ARP, _ADVERTISEMENT):
        yield [*kind, _OUT, first_foreign], _FORGED

    # The first fragment has the ports, and the others are nothing without it.
    for version in r.TYPES:
        yield [*_ip(version), _LATER, is_known], _ALLOW
        yield [*_ip(version), _LATER], _IGNORE

    for kind in (_ARP, _SOLICITATION, _ADVERTISEMENT):
        yield [*kind, first_known, is_known], _ALLOW
        yield [*kind, _IN, first_foreign], _IGNORE
        yield kind, _DENY

    for version in r.TYPES:
        yield [*_dhcp(version, to_server=True), is_known], _ALLOW
        yield _dhcp(version, to_server=False), _ALLOW
    for way, group in ((_OUT, "224.0.0.0/4"), (_IN, "224.0.0.1")):
        yield [*_ip(4, known.IGMP), way, *r.within(r.DESTINATIONS[4], group)], _ALLOW
    for kind in reports:
        yield [*kind, _OUT, *_ON_LINK], _ALLOW
    for number in known.ICMPV6_FROM_ROUTERS:
        yield [*_icmp(6, number), _IN], _ALLOW

    # The gate sends segments of its own, so it must hear of a narrow path too.
    both = [clone(r.READ.load(1), *_ALLOW), *_ALLOW]
    for kind in ([*_icmp(4, 3), Bits("icmpv4_code", 8).equals(4)], _icmp(6, 2)):
        yield [*kind, _IN, is_known, r.OFFLOAD.equals(1)], both
    for _, error in _errors():
        yield [*error, is_known], _ALLOW
        yield error, _DENY

    ask, named = Resubmit(Table.RULE), Resubmit(Table.NAMED)
    for version in r.TYPES:
        overheard: list[Action] = [r.QUIET.load(1), r.INBOUND.load(1), ask, _VERDICT]
        yield [*_ip(version), _IN, _TO_GROUP], overheard
        for ingress, reply in itertools.product((0, 1), repeat=2):
            terms = [*_ip(version), p.INGRESS.equals(ingress), r.REPLY.equals(reply)]
            inbound = r.INBOUND.load(ingress != reply)
            yield terms, [inbound, ask, r.SPEAKS.load(1), ask, named, _VERDICT]
    yield [_IN, _TO_GROUP], _IGNORE
    yield [], _DENY


def _verdict() -> Iterator[SwitchFlow]:
    rank = priorities.Verdict
    notice, deliver = Resubmit(Table.NOTICE), Resubmit(Table.DELIVER)
    allowed, denied = r.ALLOWED.equals(1), r.ALLOWED.equals(0)
    chatter, audit = [denied, r.QUIET.equals(1)], r.AUDIT.equals(1)

    def then(priority: int, terms: list[Term], *actions: Action) -> SwitchFlow:
        return flow(Table.VERDICT, priority, terms, actions)

    yield then(rank.CHATTER, chatter)
    yield then(rank.CHATTER + 1, [*chatter, audit], Resubmit(Table.STEP))
    yield then(rank.OTHER, [denied], r.READ.load(0), notice, deliver)
    for is_read, onward in enumerate((deliver, Resubmit(Table.SCREEN))):
        passes = [allowed, r.READ.equals(is_read)]
        yield then(rank.OTHER, passes, onward)
        yield then(rank.OPENS, [*passes, r.OPENS.equals(1)], notice, onward)
    for version, passes in itertools.product(r.TYPES, ([allowed], [denied, audit])):
        terms = [*_ip(version), *passes, r.UNCOMMITTED.equals(1), r.REREAD.equals(0)]
        yield then(rank.UNCOMMITTED, terms, notice, Commit(r.ZONE), deliver)

    yield flow(Table.NOTICE, priorities.Notice.OTHER, [], [SAMPLE])
    for kind in SAMPLE_KINDS:
        yield flow(
            Table.METER,
            priorities.Meter.SAMPLE,
            [r.SAMPLED.equals(1), kind],
            [Output(TO_CONTROLLER)],
            max_kbps=_SAMPLE_KBPS,
        )
