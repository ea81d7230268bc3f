"""A flow at a protected port, and the flows that need no rule."""

from typing import Final

from flowtap.model.rules import Direction, Transport

ICMP: Final = 1
IGMP: Final = 2
TCP: Final = 6
UDP: Final = 17
ICMPV6: Final = 58
SCTP: Final = 132
TRANSPORTS: Final = {
    ICMP: Transport.ICMP,
    ICMPV6: Transport.ICMP,
    TCP: Transport.TCP,
    UDP: Transport.UDP,
    SCTP: Transport.SCTP,
}
ICMP_ERRORS: Final = {ICMP: (3, 11, 12), ICMPV6: (1, 2, 3, 4)}
# Multicast listeners, and neighbour discovery without its redirect.
ICMPV6_HOUSEKEEPING: Final = (130, 131, 132, 133, 134, 135, 136, 143)
# The client's port and the server's, for IPv4 and IPv6.
DHCP_PORTS: Final = {4: (68, 67), 6: (546, 547)}


class FiveTuple:
    """As its first packet has it: the source is the client.

    ``direction`` is ``OUT`` if the protected port is the client. For ICMP,
    ``src_port`` is the type and ``dst_port`` the code. Other protocols without
    ports have zeros.
    """

    def __init__(
        self,
        direction: Direction,
        protocol: int,
        src_ip: str,
        src_port: int,
        dst_ip: str,
        dst_port: int,
    ) -> None:
        self.direction, self.protocol = direction, protocol
        self.src_ip, self.src_port = src_ip, src_port
        self.dst_ip, self.dst_port = dst_ip, dst_port
        self.peer_ip = dst_ip if direction is Direction.OUT else src_ip

    @property
    def transport(self) -> str:
        return str(TRANSPORTS.get(self.protocol, self.protocol))

    @property
    def has_ports(self) -> bool:
        return self.protocol in (TCP, UDP, SCTP)

    def reversed(self) -> "FiveTuple":
        other = Direction.IN if self.direction is Direction.OUT else Direction.OUT
        return FiveTuple(
            other, self.protocol, self.dst_ip, self.dst_port, self.src_ip, self.src_port
        )


def is_housekeeping(flow: FiveTuple) -> bool:
    """Whether a packet is DHCP, neighbour discovery or group membership.

    Ask for each packet, and keep no flow for it: it allows no reply.
    """
    version = 6 if ":" in flow.src_ip else 4
    if flow.protocol == UDP:
        client, server = DHCP_PORTS[version]
        if flow.direction is Direction.OUT:
            return (flow.src_port, flow.dst_port) == (client, server)
        return (flow.src_port, flow.dst_port) == (server, client)
    if version == 6:
        return flow.protocol == ICMPV6 and flow.src_port in ICMPV6_HOUSEKEEPING
    return flow.protocol == IGMP and 224 <= int(flow.dst_ip.partition(".")[0]) < 240


def is_icmp_error(protocol: int, icmp_type: int) -> bool:
    return icmp_type in ICMP_ERRORS.get(protocol, ())
