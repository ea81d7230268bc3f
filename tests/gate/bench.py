"""A gate's wire in the test's own process, fed one frame at a time."""

import contextlib
import struct
import time

from flowtap.model import rules
from flowtap.monitor.gate.assignments import Assignment
from flowtap.monitor.gate.inspectors.staff import Staff
from flowtap.monitor.gate.keys import Keys
from flowtap.monitor.gate.wire.cache import Cache
from flowtap.monitor.gate.wire.lanes import Lanes
from flowtap.monitor.gate.wire.link import Outlet
from flowtap.monitor.gate.wire.packet import ACK, NO_OFFLOAD, SYN, Packet
from flowtap.monitor.gate.wire.ports import Ports
from flowtap.monitor.gate.wire.quota import Quota
from flowtap.monitor.gate.wire.site import Worker
from flowtap.monitor.gate.wire.stack import Stack
from tests.gate import relay
from tests.gate.rig import Namespace

VM, PEER = bytes([10, 0, 0, 1]), bytes([10, 0, 0, 2])


def checksum(data):
    total = sum(
        struct.unpack(f"!{(len(data) + 1) // 2}H", data + b"\0" * (len(data) % 2))
    )
    while total >> 16:
        total = (total & 0xFFFF) + (total >> 16)
    return (total ^ 0xFFFF).to_bytes(2)


def ip(protocol, data, inbound=False, tag=1, ident=0, offset=0):
    header = struct.pack("!BxHHHBB", 0x45, 20 + len(data), ident, offset, 64, protocol)
    addresses = PEER + VM if inbound else VM + PEER
    link = b"\2" * 12 + struct.pack("!HHH", 0x8100, tag | inbound << 13, 0x0800)
    return link + header + checksum(header + addresses) + addresses + data


def tcp(seq, flags, data=b"", *, ack=501, inbound=False, port=4000, tag=1, options=b""):
    ports = (80, port) if inbound else (port, 80)
    words = (5 + len(options) // 4) << 4
    head = struct.pack("!HHIIBBH", *ports, seq, ack, words, flags, 60_000)
    rest = b"\0\0" + options + data
    pseudo = VM + PEER + struct.pack("!HH", 6, 18 + len(rest))
    return ip(6, head + checksum(pseudo + head + rest) + rest, inbound, tag)


def document(**more):
    scope = {"direction": "out", "port": 80}
    return {
        "version": 1,
        "service": "front",
        "connections": [scope | {"protocol": "tcp"}, scope | {"protocol": "udp"}],
        "speaks": [scope | {"protocol": "http"}],
        **more,
    }


class Member(Namespace):
    def __init__(self):
        super().__init__()
        self.run("""
            echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6
            ip link add wire type veth peer eth0
            ip link set wire up; ip link set eth0 up""")
        self.wire = self.call(relay.attach, "wire")
        self.wire.setblocking(False)
        self.outlet = self.call(Outlet, "eth0")
        self.stack = self.call(Stack, "eth0", 0)

    def returned(self):
        frames = []
        with contextlib.suppress(BlockingIOError):
            while True:
                frame, side, _, _ = self.wire.recvmsg(70000, 64)
                tci = struct.unpack_from("=16xH", side[0][2])[0]
                frames.append(relay.tagged(frame, tci)[10:])
        return frames


class Bench:
    """With `hold`, it plays an inspector that answers when `release` is called."""

    def __init__(self, member, monkeypatch, quota=None, hold=None, **more):
        self._member, self._waited = member, 0
        for name, unit in (("time", 1), ("monotonic_ns", 10**9)):
            self._shift(monkeypatch, name, unit)
        device = member.outlet.device
        self._cache = member.call(Cache, device, device, member.stack, 0, 4096)
        self._lanes = Lanes(member.stack.side, self._cache)
        staff = Staff([], self._lanes, 0)
        worker = Worker(self._cache, member.stack, member.outlet, Keys(None), staff)
        worker.hold = hold
        self.ports = Ports(worker, self._lanes, quota or Quota(1000, 1 << 26, 1000))
        self.shown = []
        self.load(**more)
        member.returned()

    def _shift(self, monkeypatch, name, unit):
        real = getattr(time, name)
        monkeypatch.setattr(time, name, lambda: real() + self._waited * unit)

    def load(self, **more):
        parsed = (rules.parse(document(**more)),)
        self.assign(
            {n: Assignment(n, f"port-{n}", f"project-{n}", "", parsed) for n in (1, 2)}
        )

    def assign(self, assignments):
        self._member.call(self.ports.load, assignments, time.time())

    def _exchange(self, frame):
        # In one thread, so that the kernel has done its part when each call returns.
        self._member.wire.send(frame)
        for _ in range(4):
            self._lanes.step(0)
        return self._member.returned()

    def offer(self, frame, offload=NO_OFFLOAD):
        """Return what comes back before any inspector has answered."""
        self._cache.renew_lease()
        return self._member.call(self._exchange, offload + frame)

    def release(self):
        for lane in self._lanes.by_project.values():
            while lane.backlog:
                batch = lane.backlog.take()
                self.shown += [frame for _, frame in batch.frames]
                for action in batch.actions:
                    action(time.time())
        return self._member.returned()

    def send(self, frame, offload=NO_OFFLOAD):
        return self.offer(frame, offload) + self.release()

    def passes(self, frame, offload=NO_OFFLOAD):
        return passed(frame, self.send(frame, offload))

    def open(self, inbound=False, **fields):
        return (
            self.passes(tcp(100, SYN, inbound=inbound, **fields))
            and self.passes(tcp(500, SYN | ACK, ack=101, inbound=not inbound, **fields))
            and self.passes(tcp(101, ACK, inbound=inbound, **fields))
        )

    def wait(self, seconds):
        """Return what the gate sends meanwhile."""
        self._waited += seconds
        for _ in range(20):
            self.ports.tick(time.time())
        return self._member.returned()

    def alerts(self, *fields):
        return [tuple(a[f] for f in fields) for a in self.ports.alerts.take()]

    @property
    def port(self):
        return self.ports.by_tag[1]

    def close(self):
        self.assign({})
        self._member.call(self._cache.close)


def passed(frame, returned):
    """A stream's segment may come back in another frame, which says the same."""
    if frame in returned:
        return True
    sent = Packet(frame).parse()
    for got in (Packet(each).parse() for each in returned):
        same = (got.key, got.inbound, got.seq) == (sent.key, sent.inbound, sent.seq)
        if same and got.payload == sent.payload and not (got.flags ^ sent.flags) & 7:
            return True
    return False
