"""The edge's real program in the kernel, judging frames that go nowhere."""

import ipaddress
import struct

from flowtap import edge_sync
from flowtap.edge import layout
from flowtap.edge.wall import Wall
from flowtap.edge.wire import Wire
from flowtap.model import edge

XDP_DROP, XDP_REDIRECT = 1, 4
SUBNETS = [
    edge_sync.Subnet("4", "203.0.112.0/20", ("203.0.112.0/31",)),
    edge_sync.Subnet("6", "2001:db8:e::/64"),
]
SYN, ACK = 0x02, 0x10


def frame(source, destination, protocol, port, source_port=40000, flags=SYN):
    """For ICMP, ``port`` is 256 times the type, plus the code."""
    source, destination = map(ipaddress.ip_address, (source, destination))
    first = port if protocol == edge.ICMP_OF[source.version] else source_port
    body = struct.pack("!HHIIBB6x", first, port, 0, 0, 0x50, flags)
    if source.version == 4:
        head = struct.pack("!HBxH4xBB2x", 0x0800, 0x45, 40, 64, protocol)
    else:
        head = struct.pack("!HIHBB", 0x86DD, 6 << 28, 20, protocol, 64)
    return bytes(12) + head + source.packed + destination.packed + body


def rule(source, protocol=None, port=None, **more):
    ports = edge.PORTS if port is None else range(port, port + 1)
    return edge.Rule((edge.network(source),), protocol, ports, **more)


def group(address, *rules, project="p"):
    return edge_sync.Group(project, edge_sync.pack(rules), [address])


class Rig:
    """An enforcing wire that has seen every connection begin."""

    def __init__(self, groups=(), flows=4096, subnets=SUBNETS, **settings):
        self.wire = Wire(flows)
        self.wall = Wall(self.wire)
        self.wall.projects.is_late = False
        limits = {"reserve": flows // 8, "ceiling": flows // 4, "spare": flows // 2}
        lives = {"tcp_life": 432000, "udp_life": 180, "lease": layout.NEVER}
        self.wire.configure(**{"enforcing": True, **limits, **lives, **settings})
        self.wall.begin_pass()
        self.wall.apply(groups)
        self.wall.guard(subnets)
        self.wall.end_pass()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.wire.close()

    def passes(self, packet):
        verdict = self.wire.program.judge(bytes(packet))
        assert verdict in (XDP_DROP, XDP_REDIRECT)
        return verdict == XDP_REDIRECT

    def send(self, packet):
        assert self.wire.program.judge(bytes(packet), is_outbound=True) == XDP_REDIRECT
