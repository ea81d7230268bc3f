"""Follow a port's DNS with its resolvers: judge the questions, and learn the answers.

The switch's agent and the gate both use it, packet by packet. It has no I/O.
"""

import ipaddress
import re
from collections.abc import Iterator
from typing import Final, NamedTuple

import dns.exception
import dns.flags
import dns.message
import dns.name
import dns.opcode
import dns.rcode
import dns.rdataclass
import dns.rdatatype

from flowtap.model.rules.leases import Lease, Leases, lifetime
from flowtap.model.rules.names import UNREADABLE, Names

_SYN, _ACK, _URG = 0x02, 0x10, 0x20
_WRAP: Final = 1 << 32
_QUESTIONS: Final = 4096
_STREAMS: Final = 256
_REPEATED_BYTES: Final = 4096
_ADDRESSES: Final = (dns.rdatatype.A, dns.rdatatype.AAAA)


class Tcp(NamedTuple):
    seq: int
    ack: int
    flags: int


class Packet(NamedTuple):
    is_to_resolver: bool
    #: The same both ways: the port's address and port, and the resolver's address.
    ends: tuple[str, int, str]
    payload: bytes
    tcp: Tcp | None = None


class Outcome(NamedTuple):
    #: It cannot be read yet, and its sender will repeat it.
    is_early: bool = False
    #: The name in a question that the rules do not allow.
    refused: str = ""
    #: What to answer that with over UDP. Over TCP, the client is to be reset.
    reply: bytes = b""
    #: To be in force before the packet goes on.
    leases: tuple[Lease, ...] = ()


_PASS: Final = Outcome()


class _Stream:
    """One direction of a TCP connection."""

    def __init__(self, seq: int) -> None:
        self.first = self._next = seq
        self._recent = self._unread = b""

    def is_ahead(self, seq: int) -> bool:
        return 0 < (seq - self._next) % _WRAP < _WRAP // 2

    def is_true(self, seq: int, data: bytes) -> bool:
        """Whether what it repeats is as before, so that the resolver has one text."""
        old = (self._next - seq) % _WRAP
        start = len(self._recent) - old
        return start >= 0 and self._recent[start:].startswith(data[:old])

    def messages(self, seq: int, data: bytes) -> Iterator[bytes]:
        new = data[(self._next - seq) % _WRAP :]
        self._next = (self._next + len(new)) % _WRAP
        self._recent = (self._recent + new)[-_REPEATED_BYTES:]
        self._unread += new
        while len(self._unread) >= (end := 2 + int.from_bytes(self._unread[:2])):
            message, self._unread = self._unread[2:end], self._unread[end:]
            yield message


class Lookups:
    def __init__(self, names: Names, leases: Leases) -> None:
        self.names = names
        self._leases = leases
        # By the ends and the id: what was asked, and the names that this stands for.
        self._asked: dict[object, tuple[dns.name.Name, tuple[str, ...]]] = {}
        # By the ends. Each pair has the resolver's direction first.
        self._streams: dict[object, tuple[_Stream, _Stream]] = {}

    def hear(self, packet: Packet, now: float) -> Outcome:
        """The caller adds the outcome's leases."""
        if packet.tcp is not None:
            return self._segment(packet, packet.tcp, now)
        if packet.is_to_resolver:
            return self._question(packet.ends, packet.payload, now)
        return Outcome(leases=self._answer(packet.ends, packet.payload, now))

    def unreadable(self) -> Outcome:
        """For what the port sends."""
        return Outcome(refused=UNREADABLE) if self.names.is_limited else _PASS

    def _segment(self, packet: Packet, tcp: Tcp, now: float) -> Outcome:
        ends, data, asks = packet.ends, packet.payload, packet.is_to_resolver
        if tcp.flags & _SYN:
            # Only the resolver's word counts, or the port could shift the framing.
            if tcp.flags & _ACK and not asks and not self._is_repeated(ends, tcp):
                self._streams.pop(ends, None)
                self._streams[ends] = _Stream((tcp.seq + 1) % _WRAP), _Stream(tcp.ack)
                if len(self._streams) > _STREAMS:
                    del self._streams[next(iter(self._streams))]
            # A client of TCP Fast Open tries again without the data.
            return Outcome(is_early=asks and bool(data))
        if not data:
            return _PASS
        if ends not in self._streams or tcp.flags & _URG:
            return self.unreadable() if asks else _PASS
        stream = self._streams[ends][asks]
        if stream.is_ahead(tcp.seq):
            return Outcome(is_early=True)
        if asks and not stream.is_true(tcp.seq, data):
            return self.unreadable()
        messages = list(stream.messages(tcp.seq, data))
        if not asks:
            found = [x for each in messages for x in self._answer(ends, each, now)]
            return Outcome(leases=tuple(found))
        for message in messages:
            if refused := self._question(ends, message, now).refused:
                del self._streams[ends]
                return Outcome(refused=refused)
        return _PASS

    def _is_repeated(self, ends: object, answer: Tcp) -> bool:
        streams = self._streams.get(ends)
        return streams is not None and streams[0].first == (answer.seq + 1) % _WRAP

    def _question(self, ends: object, wire: bytes, now: float) -> Outcome:
        try:
            query = dns.message.from_wire(wire, question_only=True)
        except dns.exception.DNSException:
            return self.unreadable()
        is_plain = query.opcode() == dns.opcode.QUERY and len(query.question) == 1
        if not is_plain or query.flags & dns.flags.QR:
            return self.unreadable()
        asked = query.question[0].name
        name, names = _text(asked), self.names
        # A cache in the guest asks for an alias when only the address has expired.
        meant = (name, *self._leases.names(name, now)) if _is_plain(name) else ()
        if names.is_limited and not any(map(names.may_look_up, meant)):
            # Clients go on to their next search domain only after this answer.
            reply = dns.message.make_response(query, recursion_available=True)
            reply.set_rcode(dns.rcode.NXDOMAIN)
            return Outcome(refused=name[:255], reply=reply.to_wire())
        if meant := tuple([n for n in meant if names.is_limited or names.services(n)]):
            self._asked[ends, query.id] = asked, meant
            if len(self._asked) > _QUESTIONS:
                del self._asked[next(iter(self._asked))]
        return _PASS

    def _answer(self, ends: object, wire: bytes, now: float) -> tuple[Lease, ...]:
        key = ends, int.from_bytes(wire[:2])
        if key not in self._asked:
            return ()
        asked, meant = self._asked[key]
        try:
            # It may be only the first fragment.
            answer = dns.message.from_wire(wire, continue_on_error=True)
        except dns.exception.DNSException:
            return ()
        if [each.name for each in answer.question] != [asked]:
            return ()
        del self._asked[key]
        names, found = self.names, []
        for target, is_alias, ttl in _chain(answer, asked):
            for name in meant:
                service = next(iter(names.services(name)), "")
                is_needed = names.may_look_up(name) and not names.may_look_up(target)
                if service or (is_alias and is_needed):
                    service = "" if is_alias else service
                    found.append(Lease(name, target, now + lifetime(ttl), 0.0, service))
        return tuple(found)


def _chain(
    answer: dns.message.Message, name: dns.name.Name
) -> Iterator[tuple[str, bool, int]]:
    """The aliases and addresses that the name leads to, each with its time to live.

    Other records of the answer are about what was not asked.
    """
    sets = {
        (each.name, each.rdtype): each
        for each in answer.answer
        if len(each) and each.rdclass == dns.rdataclass.IN
    }
    ttl = _WRAP
    while alias := sets.pop((name, dns.rdatatype.CNAME), None):
        name, ttl = alias[0].target, min(ttl, alias.ttl)
        if _is_plain(_text(name)):
            yield _text(name), True, ttl
    for kind in _ADDRESSES:
        for record in (found := sets.get((name, kind))) or ():
            address = ipaddress.ip_address(record.to_text())
            # Whoever controls a name must not get at the metadata service with it.
            if found and not (address.is_link_local or address.is_multicast):
                yield str(address), False, min(ttl, found.ttl)


def _text(name: dns.name.Name) -> str:
    return name.to_text(omit_final_dot=True).lower()


def _is_plain(name: str) -> bool:
    """Not if a label has a dot or another odd byte, or if it reads as an address."""
    return re.fullmatch(r"[a-z0-9_.-]*[a-z_][a-z0-9_-]*|\.", name) is not None
