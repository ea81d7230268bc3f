"""A TCP client that sends whatever a test tells it to, to a real kernel."""

import itertools
import socket
import time

from scapy.layers.inet import IP, TCP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether

from tests.gate.rig import (
    CLIENT_MAC,
    CRAFTED,
    CRAFTED6,
    PATIENCE,
    SERVER,
    SERVER6,
    SERVER_MAC,
    SINK,
)
from tests.harness.waiting import holds

_ports = itertools.count(10_000)


class Crafted:
    # Sequence numbers wrap within the first request.
    def __init__(self, tenant, port=SINK, ipv6=False, own_port=None, seq=2**32 - 9):
        self.tenant, self.ipv6 = tenant, ipv6
        self.port, self.own_port = port, own_port or next(_ports)
        self.first, self.ack = seq + 1, 0
        self.link = tenant.client.socket(socket.AF_PACKET, socket.SOCK_RAW)
        self.link.bind(("eth0", 0x86DD if ipv6 else 0x0800))
        tenant.sink.received.pop(self.own_port, None)

    def ip(self, **fields):
        if self.ipv6:
            return IPv6(src=CRAFTED6, dst=SERVER6, **fields)
        return IP(src=CRAFTED, dst=SERVER, **fields)

    def tcp(self, at, data=b"", flags="A", **fields):
        """`at` counts from the stream's first byte."""
        header = {"ack": self.ack, "window": 60_000, **fields}
        seq = (self.first + at) % 2**32
        ports = {"sport": self.own_port, "dport": self.port}
        return TCP(**ports, seq=seq, flags=flags, **header) / data

    def emit(self, *packets):
        for packet in packets:
            self.link.send(bytes(Ether(src=CLIENT_MAC, dst=SERVER_MAC) / packet))

    def send(self, *args, **fields):
        self.emit(self.ip() / self.tcp(*args, **fields))

    def expect(self, wanted):
        deadline = time.monotonic() + PATIENCE
        while True:
            self.link.settimeout(max(deadline - time.monotonic(), 0.001))
            tcp = Ether(self.link.recv(70_000)).getlayer(TCP)
            if tcp and tcp.dport == self.own_port and wanted(tcp):
                return tcp

    def open(self):
        self.send(-1, flags="S")
        answer = self.expect(lambda tcp: tcp.flags.S or tcp.flags.R)
        assert answer.flags.S
        self.ack = (answer.seq + 1) % 2**32
        self.send(0)
        return self

    def acknowledged(self, upto):
        return self.expect(lambda tcp: tcp.ack == (self.first + upto) % 2**32)

    def was_reset(self):
        """At exactly the number that a strict client demands."""
        while True:
            tcp = self.expect(lambda tcp: tcp.flags.R or tcp.flags.F or tcp.payload)
            if tcp.seq != self.ack:
                continue
            if tcp.flags.R:
                return True
            # The gate's 403.
            self.ack = (self.ack + len(tcp.payload) + bool(tcp.flags.F)) % 2**32
            self.send((tcp.ack - self.first) % 2**32)

    def both_were_reset(self):
        ends = self.tenant.sink.ends
        end = self.was_reset() and holds(lambda: ends.get(self.own_port), PATIENCE)
        return end == "reset"

    @property
    def delivered(self):
        return self.tenant.sink.received[self.own_port]

    def delivers(self, data):
        holds(lambda: len(self.delivered) >= len(data), PATIENCE, 0.01)
        return self.delivered == data
