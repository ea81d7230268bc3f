"""Selective chains through several monitors, and a honeypot."""

import collections
import socket

import pytest
from scapy.layers.inet import IP, TCP
from scapy.layers.l2 import Ether

from tests.harness import frames, scenarios, traffic
from tests.harness.waiting import SLOWNESS, quiet

pytestmark = pytest.mark.cross_section

HTTP, MYSQL, OTHER = 80, 3306, 22


def record(guests):
    """The guests that each segment visits, by its direction and port of service."""
    visits = collections.defaultdict(list)

    def visit(guest, frame):
        visits[frames.untagged(frame)].append(guest)
        guest.send(frame)

    for guest in guests:
        guest.on_tagged = lambda frame, guest=guest: visit(guest, frame)

    def paths():
        quiet()
        found = collections.defaultdict(set)
        for frame, path in list(visits.items()):
            if tcp := Ether(frame).getlayer(TCP):
                way = "request" if tcp.dport < tcp.sport else "reply"
                # A segment that is sent twice walks its path twice.
                found[min(tcp.sport, tcp.dport), way].add(tuple(dict.fromkeys(path)))
        return found

    return paths


def test_each_service_passes_its_own_chain(demo, town, make_monitor):
    """The example of Bastion+."""
    server, client = town.bare, town.rogue_far
    ids, waf = town.local, town.remote
    paths = record([ids, waf])
    inwards = {"direction": "ingress"}
    make_monitor(demo, ids).watch(
        server, flow=f"tcp; tp_dst = {{{HTTP}, {MYSQL}}}", order=20, **inwards
    )
    make_monitor(demo, waf).watch(
        server, flow=f"tcp; tp_dst = {HTTP}", order=10, **inwards
    )
    for port in (HTTP, MYSQL, OTHER):
        traffic.transfer(client, server, port=port, size=5000)
    assert paths() == {
        (HTTP, "request"): {(ids, waf)},
        (HTTP, "reply"): {(waf, ids)},
        (MYSQL, "request"): {(ids,)},
        (MYSQL, "reply"): {(ids,)},
    }


def test_both_ends_have_chains_of_ports_and_monitors(demo, town, make_monitor):
    server, client = town.bare, town.rogue_far
    near_server, near_client, third = town.local, town.spare, town.remote
    paths = record([near_server, near_client, third])
    per_node = make_monitor(demo, near_server, near_client)
    for end in (server, client):
        per_node.watch(end, flow="tcp", order=10)
    demo.redirect(server, third, flow="tcp", order=20)
    make_monitor(demo, town.rogue_near, mode="passive").watch(
        server, flow="tcp", order=15
    )
    scenarios.introduce(server, [client])
    traffic.transfer(client, server, port=HTTP, size=5000)
    assert paths() == {
        (HTTP, "request"): {(near_client, third, near_server)},
        (HTTP, "reply"): {(near_server, third, near_client)},
    }
    segments = [f for f in server.sent + server.received if TCP in Ether(f)]
    assert segments and all(map(town.rogue_near.copies, segments))


BANNER = b"SSH-2.0-Honeypot\r\n"


def honeypot(guest):
    """Accept any connection in the server's place, and greet it."""

    def answer(frame):
        request = Ether(frames.untagged(frame))
        if TCP not in request:
            return guest.send(frame)  # A probe.
        tcp = request[TCP]
        reply = Ether(src=request.dst, dst=request.src)
        reply /= IP(src=request[IP].dst, dst=request[IP].src)
        ends = {"sport": tcp.dport, "dport": tcp.sport}
        if tcp.flags == "S":
            reply /= TCP(**ends, flags="SA", seq=0, ack=tcp.seq + 1)
        elif tcp.flags == "A" and tcp.ack == 1:
            reply /= TCP(**ends, flags="PA", seq=1, ack=tcp.seq) / BANNER
        else:
            return None
        vlan = int.from_bytes(frame[14:16]) & 0xFFF
        return guest.send(frames.tagged(bytes(reply), vlan, frames.FROM_VM))

    guest.on_tagged = answer


def test_a_honeypot_answers_in_the_servers_place(demo, town, make_monitor, monitor):
    server, intruder, port = town.bare, town.far, OTHER
    honeypot(monitor)
    make_monitor(demo, monitor).watch(
        server, flow=f"tcp; tp_dst = {port}", direction="ingress"
    )
    with server.vm.socket() as real, intruder.vm.socket() as client:
        real.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        real.bind(("", port))
        real.listen()
        client.settimeout(20 * SLOWNESS)
        client.connect((server.ip, port))
        assert client.recv(100) == BANNER
        own = client.getsockname()[1]
        real.setblocking(False)
        with pytest.raises(BlockingIOError):
            real.accept()
    # An earlier connection's last segments may have come before the contract.
    segments = filter(None, (Ether(frame).getlayer(TCP) for frame in server.received))
    assert own not in {segment.sport for segment in segments}
