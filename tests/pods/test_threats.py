"""The threats of Bastion+'s Table I. Each works until the pods have stacks."""

import subprocess
import types
from socket import SOCK_DGRAM as UDP

import pytest
from scapy.layers import inet
from scapy.layers.inet6 import (
    ICMPv6ND_NA,
    ICMPv6ND_NS,
    ICMPv6NDOptDstLLAddr,
    ICMPv6NDOptSrcLLAddr,
    IPv6,
)
from scapy.layers.l2 import ARP, Ether
from scapy.layers.vxlan import VXLAN

from flowtap.pods.tunnel import VXLAN_PORT
from tests.harness import frames
from tests.harness.pod_traffic import (
    BRIEFLY,
    Echo,
    Wire,
    address,
    connect,
    echoes,
    reaches,
)
from tests.harness.waiting import holds, quiet

POLICY = """
service(name, pod) :- kubernetes:pod_labels(pod, "app", name)
part("web")  part("db")  part("guest")  part("cache")
execute[flowtap:isolate(name)] :- part(name)
may_connect("web", "db", "*", "*")
may_connect("guest", "cache", "*", "*")
"""
near_and_far = pytest.mark.parametrize("place", ["db", "far_db"])


@pytest.fixture(scope="module", params=["plain", "stack"])
def shop(make_site, request):
    site = make_site(2, "wireguard")
    one, two = site.nodes
    if is_plain := request.param == "plain":
        del one.plugins[1], two.plugins[1]
    else:
        site.set_policy(POLICY)
        site.start()
    names = "web", "db", "guest", "cache", "free"
    made = types.SimpleNamespace(**{name: one.pod(name, app=name) for name in names})
    made.site, made.is_plain, made.far_db = site, is_plain, two.pod("far", app="db")
    made.servers = {host: Echo(host, 80) for host in (made.db, made.far_db, one)}
    if not is_plain:
        site.settle()
    assert reaches(made.web, made.far_db.ip, 80)
    assert reaches(made.web, made.far_db.ip6, 80)
    yield made
    for server in made.servers.values():
        server.close()


def test_a_scan_finds_only_the_gateway_and_the_dependencies(shop):
    guest, node = shop.guest, shop.guest.node
    pods = [pod for pod in shop.site.pods.values() if pod.node is node]
    with Wire(guest) as wire:
        for last in range(1, 20):
            everybody = Ether(src=guest.mac, dst=frames.BROADCAST)
            asked = f"198.19.1.{last}"
            wire.send(everybody / ARP(hwsrc=guest.mac, psrc=guest.ip, pdst=asked))
            group = Ether(src=guest.mac, dst=f"33:33:ff:00:00:{last:02x}")
            group /= IPv6(src=guest.ip6, dst=f"ff02::1:ff00:{last:x}")
            wire.send(
                group
                / ICMPv6ND_NS(tgt=f"fd00:19:1::{last:x}")
                / ICMPv6NDOptSrcLLAddr(lladdr=guest.mac)
            )
        heard = list(map(Ether, wire.frames(arriving=True)))
    found = {each.psrc for each in heard if ARP in each and each.op == 2}
    found |= {each.tgt for each in heard if ICMPv6ND_NA in each}
    visible = (
        [pod for pod in pods if pod is not guest] if shop.is_plain else [shop.cache]
    )
    wanted = {node.gateway, node.gateway6, *(a for p in visible for a in (p.ip, p.ip6))}
    assert found == wanted


@pytest.mark.parametrize("liar", ["guest", "free", "host"])
def test_a_neighbour_cache_cannot_be_poisoned(shop, liar):
    web, db, false = shop.web, shop.db, "02:00:00:00:0b:ad"
    sender = shop.guest if liar == "host" else getattr(shop, liar)
    head = Ether(src=sender.mac, dst=web.mac)
    advertisement = ICMPv6ND_NA(tgt=db.ip6, R=0) / ICMPv6NDOptDstLLAddr(lladdr=false)
    assert reaches(web, db.ip, 80) and reaches(web, db.ip6, 80)
    with Wire(*((web.node, web.host_device) if liar == "host" else [sender])) as wire:
        wire.send(head / ARP(op=1, hwsrc=false, psrc=db.ip, pdst=db.ip))
        wire.send(head / ARP(op=1, hwsrc=false, psrc=db.ip, pdst=web.ip))
        wire.send(head / IPv6(src=sender.ip6, dst=web.ip6) / advertisement)
    quiet()
    cache = web.run(["ip", "neighbour"]).stdout
    web.run(["ip", "neighbour", "flush", "dev", "eth0"])
    assert cache.count(false) == (2 if shop.is_plain else 0)


@near_and_far
def test_the_host_s_namespace_sees_nothing(shop, place):
    db, web = getattr(shop, place), shop.web
    places = [(web.node, name) for name in ("cni0", web.host_device, "uplink")]
    wires = [Wire(*where) for where in (*places, (db.node, db.host_device))]
    for version in (4, 6):
        with connect(web, address(db, version), 80) as line:
            line.send(b"the password")
            assert line.recv(100) == b"the password"
    seen = []
    for wire in wires:
        with wire:
            seen.append(wire.has(b"the password", seconds=0.02))
    assert any(seen) == shop.is_plain


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("liar", ["guest", "free"])
def test_a_pod_cannot_use_another_s_address(shop, liar, version):
    sender, db, token = getattr(shop, liar), shop.db, frames.token()
    packet = frames.ip(shop.web, db, version) / inet.UDP(sport=7, dport=80) / token
    with Wire(sender) as wire:
        wire.send(frames.ether(sender, db) / packet)
    quiet()
    assert (token in shop.servers[db].datagrams) == shop.is_plain
    if not shop.is_plain:
        wanted = {"pod": f"shop/{liar}", "rule": "spoofing", "severity": "high"}
        wanted["src_ip"] = address(shop.web, version)
        assert holds(
            lambda: any(wanted.items() <= a.items() for a in shop.site.alerts())
        )


def test_a_host_s_service_cannot_be_reached_by_the_gateway(shop):
    node = shop.guest.node
    for target in (node.gateway, node.gateway6, node.ip):
        seconds = 10 if shop.is_plain else BRIEFLY
        assert reaches(shop.guest, target, 80, seconds=seconds) == shop.is_plain


@near_and_far
@pytest.mark.parametrize("harm", ["reply", "reset"])
def test_the_host_s_namespace_cannot_speak_in_a_connection(shop, place, harm):
    """Even with the right sequence number, and past the qdisc."""
    db, web = getattr(shop, place), shop.web
    with Wire(web) as own, connect(web, db.ip, 80) as line:
        assert echoes(line)
        sent = [Ether(frame) for frame in own.frames(seconds=0.02)]
        # From the echo itself, since the client may not have acknowledged that yet.
        own_port = line.getsockname()[1]
        told = [p[inet.TCP] for p in sent if inet.TCP in p and p.dport == own_port]
        last = [segment for segment in told if segment.flags.P][-1]
        following = (last.seq + len(last.payload)) % 2**32
        forged = inet.TCP(sport=80, dport=own_port, seq=following, ack=last.ack)
        forged.flags = "PA" if harm == "reply" else "R"
        with Wire(web.node, web.host_device, past_the_qdisc=True) as wire:
            payload = b"forged" * (harm == "reply")
            wire.send(frames.ether(db, web) / frames.ip(db, web) / forged / payload)
        quiet()
        assert echoes(line, seconds=BRIEFLY if shop.is_plain else 10) != shop.is_plain


def test_a_pod_cannot_send_into_the_tunnel(shop):
    """Masqueraded, its datagram would have a node's address."""
    free, far, web = shop.free, shop.far_db, shop.web
    inner = frames.ether(web, far) / frames.ip(web, far) / inet.UDP(dport=80) / b"in"
    with (
        Wire(far.node, "uplink") as wire,
        connect(free, far.node.ip, VXLAN_PORT, UDP) as line,
    ):
        line.send(bytes(VXLAN(vni=0) / inner / b"smuggled"))
        assert wire.has(b"smuggled") == shop.is_plain


def test_the_host_s_namespace_has_no_device_of_the_stack(shop):
    names = subprocess.check_output(shop.web.node.command(["ls", "/sys/class/net"]))
    assert {n for n in names.decode().split() if not n.startswith("veth")} == {
        *("cni0", "lo", "uplink")
    }
