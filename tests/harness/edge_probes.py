"""Send packets from beyond the lab's edge, and see how far each one gets."""

import ipaddress
import itertools
import socket
import time
from typing import NamedTuple

from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.inet6 import ICMPv6EchoRequest, IPv6

from flowtap.lab.edge import plan
from tests.harness.guest import Guest
from tests.harness.waiting import holds, quiet

_NUMBERS = itertools.count(20000)


class Probe(NamedTuple):
    address: str
    protocol: str
    port: int = 0
    source: str = ""


def set_mode(border, mode):
    border.operator.update_edge(border.edge, mode=mode)
    border.operator.wait_for_edge(border.edge)


def _packet(probe, number):
    version = ipaddress.ip_address(probe.address).version
    ip = (IP if version == 4 else IPv6)(
        src=probe.source or plan.CLIENT[version], dst=probe.address
    )
    if probe.protocol == "icmp":
        head = (ICMP if version == 4 else ICMPv6EchoRequest)(id=number)
    else:
        head = (TCP if probe.protocol == "tcp" else UDP)(sport=number, dport=probe.port)
    return bytes(ip / head / _mark(number))


def _mark(number):
    return b"probe %d." % number


class Prober:
    def __init__(self, border):
        hosts = border.frontier.hosts
        self._inside = Guest(
            hosts[plan.GATEWAY], "gateway", "", [], 1500, device="cloud"
        )
        self._sockets = {
            version: hosts[plan.INTERNET].socket(
                family, socket.SOCK_RAW, socket.IPPROTO_RAW
            )
            for version, family in ((4, socket.AF_INET), (6, socket.AF_INET6))
        }

    def close(self):
        self._inside.close()
        for each in self._sockets.values():
            each.close()

    def send(self, probes, *guests):
        """Those that passed the edge, and those that reached one of the guests."""
        numbers = {probe: next(_NUMBERS) for probe in probes}
        for each in (self._inside, *guests):
            each.forget()
        for probe, number in numbers.items():
            raw = self._sockets[6 if ":" in probe.address else 4]
            raw.sendto(_packet(probe, number), (probe.address, 0))
            time.sleep(0.001)

        def among(frames):
            joined = b"".join(frames)
            return {probe for probe, n in numbers.items() if _mark(n) in joined}

        def own(guest):
            # A port without security also gets what the switch floods.
            mac = bytes.fromhex(guest.mac.replace(":", ""))
            return [frame for frame in guest.received if frame.startswith(mac)]

        def seen():
            return among(self._inside.sent), among(f for g in guests for f in own(g))

        quiet()
        # Once this is recorded, all that left before it has been too.
        last = b"\x02" * 12 + b"\x88\xb5" + _mark(next(_NUMBERS))
        self._inside.send(last)
        assert holds(lambda: last in self._inside.sent)
        holds(lambda: not guests or len(set(map(len, seen()))) == 1, seconds=1)
        return seen()

    def passing(self, *probes):
        return self.send(probes)[0]
