"""Read a frame between a port and its resolver, and make a reply to it."""

from os_ken.lib.packet import ethernet, ipv4, ipv6, packet, tcp, udp, vlan

from flowtap.model.filter import fields
from flowtap.model.monitor import LEASES_TYPE, PROBE_SOURCE
from flowtap.model.rules.connections import DNS, TCP, UDP
from flowtap.model.rules.lookups import Packet, Tcp
from flowtap_agent.switch.headers import layers

_HEADERS = (ethernet.ethernet, vlan.vlan, ipv4.ipv4, ipv6.ipv6, udp.udp, tcp.tcp)
_MORE_FRAGMENTS = 1


class Lookup:
    def __init__(self, frame: bytes, is_to_resolver: bool) -> None:
        found, self._payload = layers(frame, _HEADERS)
        self._link = found.get(ethernet.ethernet)
        self._ip = found.get(ipv4.ipv4) or found.get(ipv6.ipv6)
        self._transport = found.get(udp.udp) or found.get(tcp.tcp)
        self._is_to_resolver = is_to_resolver
        self.is_tcp = tcp.tcp in found

    @property
    def is_whole(self) -> bool:
        ip = self._ip
        if isinstance(ip, ipv4.ipv4):
            return not (ip.offset or ip.flags & _MORE_FRAGMENTS)
        headers = ip.ext_hdrs if ip else ()
        return not any(isinstance(each, ipv6.fragment) for each in headers)

    @property
    def is_other(self) -> bool:
        """It is readable, and not for the resolver's port."""
        transport = self._transport
        return (
            DNS not in (transport.src_port, transport.dst_port) if transport else False
        )

    @property
    def addresses(self) -> tuple[str | None, str | None]:
        return (self._ip.src, self._ip.dst) if self._ip else (None, None)

    def packet(self) -> Packet | None:
        ip, transport = self._ip, self._transport
        if not (ip and transport) or (self._is_to_resolver and not self.is_whole):
            return None
        ends = ip.dst, transport.dst_port, ip.src
        if self._is_to_resolver:
            ends = ip.src, transport.src_port, ip.dst
        numbers = None
        if self.is_tcp:
            numbers = Tcp(transport.seq, transport.ack, transport.bits)
        return Packet(self._is_to_resolver, ends, self._payload, numbers)

    def reply(self, message: bytes) -> bytes | None:
        """With that message over UDP, and a reset over TCP."""
        if (asked := self._transport) and self.is_tcp:
            reset = tcp.tcp(DNS, asked.src_port, asked.ack, bits=tcp.TCP_RST)
            return self._framed(reset, back=True)
        if asked and message:
            return self._framed(udp.udp(DNS, asked.src_port), message, back=True)
        return None

    def reset(self) -> bytes | None:
        """For the resolver, which would otherwise wait for the question."""
        if not ((asked := self._transport) and self.is_tcp):
            return None
        reset = tcp.tcp(asked.src_port, DNS, asked.seq, bits=tcp.TCP_RST)
        return self._framed(reset, back=False)

    def _framed(self, *layers: object, back: bool) -> bytes:
        link, ip, order = self._link, self._ip, -1 if back else 1
        assert link and ip
        src, dst = (ip.src, ip.dst)[::order]
        protocol = TCP if self.is_tcp else UDP
        if isinstance(ip, ipv4.ipv4):
            kind, header = fields.IPV4, ipv4.ipv4(proto=protocol, src=src, dst=dst)
        else:
            kind, header = fields.IPV6, ipv6.ipv6(nxt=protocol, src=src, dst=dst)
        macs = (link.dst, link.src)[::order]
        return _bytes(
            packet.Packet(protocols=[ethernet.ethernet(*macs, kind), header, *layers])
        )


def announcement(payload: bytes) -> bytes:
    return _bytes(ethernet.ethernet(PROBE_SOURCE, PROBE_SOURCE, LEASES_TYPE) / payload)


def _bytes(made: packet.Packet) -> bytes:
    made.serialize()
    return bytes(made.data)
