"""Connection rules at pods that the real bridge plugin has wired, on two nodes."""

import contextlib
import socket
import types
from socket import SOCK_DGRAM as UDP
from socket import SOCK_STREAM as TCP

import pytest
from scapy.layers import inet
from scapy.layers.inet6 import IPv6, IPv6ExtHdrDestOpt, IPv6ExtHdrFragment, fragment6
from scapy.layers.l2 import Ether

from tests.harness import frames
from tests.harness.pod_traffic import (
    BRIEFLY,
    Echo,
    Wire,
    address,
    connect,
    echoes,
    is_blocked,
    reaches,
)
from tests.harness.waiting import holds

POLICY = """
service(name, pod) :- kubernetes:pod_labels(pod, "app", name)
service("outside", "0.0.0.0/0")  service("outside", "::/0")
execute[flowtap:isolate("web")]  execute[flowtap:isolate("db")]
may_connect("web", "db", "tcp", "80-81")  may_connect("web", "db", "udp", "80-81")
may_connect("web", "db", "icmp", "*")
may_connect("web", "outside", "tcp", 443)  may_connect("web", "outside", "udp", 443)
"""
both_versions = pytest.mark.parametrize("version", [4, 6])
near_and_far = pytest.mark.parametrize("place", ["db", "far_db"])


@pytest.fixture(scope="module")
def shop(make_site):
    site = make_site(2)
    site.set_policy(POLICY)
    site.start()
    one, two = site.nodes
    dns = two.pod("dns", app="dns")
    made = types.SimpleNamespace(
        site=site,
        dns=dns,
        web=one.pod("web", {"resolvers": [dns.ip]}, app="web"),
        db=one.pod("db", {"probes": [90]}, app="db"),
        far_db=two.pod("far-db", app="db"),
        guest=one.pod("guest", app="guest"),
    )
    made.servers = {
        (host, port): Echo(host, port)
        for host in (*site.pods.values(), site.outside, *site.nodes)
        for port in (53, 80, 90, 443)
    }
    site.settle()
    yield made
    for server in made.servers.values():
        server.close()


@both_versions
@near_and_far
def test_only_what_a_rule_allows_connects(shop, place, version):
    db = getattr(shop, place)
    target = address(db, version)
    for kind in (TCP, UDP):
        assert reaches(shop.web, target, 80, kind)
        assert is_blocked(shop.web, target, 90, kind)
    assert reaches(shop.web, target, 80, size=1 << 16)
    assert is_blocked(shop.guest, target, 80)
    assert is_blocked(db, address(shop.web, version), 80)
    assert shop.web.run(["ping", "-c1", "-W5", target]).returncode == 0
    assert db.run(["ping", "-c1", "-W0.2", address(shop.web, version)]).returncode == 1


@both_versions
def test_a_pod_that_no_policy_selects_talks_to_all_others_like_it(shop, version):
    for host in (shop.dns, shop.site.outside, *shop.site.nodes):
        assert reaches(shop.guest, address(host, version), 80)
        assert reaches(host, address(shop.guest, version), 80, UDP, size=4000)


@near_and_far
def test_a_server_can_send_nothing_but_replies(shop, place):
    db, web = getattr(shop, place), shop.web
    packet = frames.ether(db, web) / frames.ip(db, web)
    with connect(web, db.ip, 80) as line, Wire(web) as heard, Wire(db) as wire:
        assert echoes(line)
        own = line.getsockname()[1]
        wire.send(packet / inet.TCP(sport=80, dport=own, flags="S") / b"unasked")
        for flags in ("A", "SA", "R", "PA", ""):
            wire.send(packet / inet.TCP(sport=80, dport=9, flags=flags) / b"unasked")
        wire.send(packet / inet.UDP(sport=80, dport=own) / b"unasked")
        wire.send(packet / inet.ICMP(type="echo-reply", id=7) / b"unasked")
        wire.send(packet / inet.TCP(sport=80, dport=own, flags="A") / b"in session")
        got = b"".join(heard.frames())
        assert b"in session" in got and b"unasked" not in got
        assert echoes(line)


@both_versions
@near_and_far
def test_fragments_share_their_datagram_s_fate(shop, place, version):
    db, web = getattr(shop, place), shop.web
    assert reaches(web, address(db, version), 80, UDP, size=30_000)
    datagram = inet.UDP(sport=7, dport=90) / (b"forbidden" * 500)
    if version == 4:
        pieces = inet.fragment(frames.ip(web, db) / datagram, 1000)
    else:
        head = frames.ip(web, db, 6) / IPv6ExtHdrFragment(id=7) / IPv6ExtHdrDestOpt()
        pieces = fragment6(head / datagram, 1000)
    with Wire(db) as heard, Wire(web) as wire:
        for piece in (*reversed(pieces), *pieces):
            wire.send(frames.ether(web, db) / piece)
        assert not heard.has(b"forbidden")


def test_headers_hide_no_port(shop):
    web, db = shop.web, shop.db
    chained = frames.ip(web, db, 6) / IPv6ExtHdrDestOpt() / IPv6ExtHdrDestOpt()
    optioned = frames.ip(web, db, options=[inet.IPOption_NOP()] * 8)
    mapped = IPv6(src=f"::ffff:{web.ip}", dst=f"::ffff:{db.ip}")
    with Wire(db) as heard, Wire(web) as wire:
        for name, head in (b"chained", chained), (b"optioned", optioned):
            for port in (80, 90):
                datagram = inet.UDP(sport=8, dport=port) / (b"%s%d" % (name, port))
                wire.send(frames.ether(web, db) / head / datagram)
        wire.send(frames.ether(web, db) / mapped / inet.UDP(dport=80) / b"mapped90")
        plain = frames.ether(web, db) / frames.ip(web, db) / inet.UDP(dport=90)
        wire.send(frames.tagged(bytes(plain / b"tagged90"), 0))
        got = b"".join(heard.frames(arriving=True))
    assert b"chained80" in got and b"optioned80" in got
    assert not any(word in got for word in (b"ned90", b"ped90", b"ged90"))


@both_versions
@near_and_far
def test_an_icmp_error_reaches_the_connection_that_it_is_about(shop, place, version):
    with connect(shop.web, address(getattr(shop, place), version), 81, UDP) as line:
        line.send(b"nobody listens")
        with pytest.raises(ConnectionRefusedError):
            line.recv(1)


@both_versions
def test_a_router_can_lower_the_path_s_mtu(shop, version):
    node, target = shop.web.node, address(shop.site.outside, version)
    node.configure(f"ip route add {target} dev uplink mtu 1300")
    try:
        with connect(shop.web, target, 443, UDP) as line:
            ask = (socket.IPPROTO_IP, 14) if version == 4 else (socket.IPPROTO_IPV6, 24)
            if version == 6:
                node.configure(f"ip route replace {target} dev uplink mtu lock 1300")
            line.send(bytes(1380))
            assert holds(lambda: line.getsockopt(*ask) == 1300, 10)
    finally:
        node.configure(f"ip route delete {target} dev uplink")


def test_an_icmp_error_about_nothing_is_dropped(shop):
    web, outside = shop.web, shop.site.outside
    quoted = frames.ip(web, outside) / inet.UDP(sport=9, dport=443) / b"made up"
    error = frames.ip(outside, web) / inet.ICMP(type=3, code=3) / quoted
    with Wire(web) as heard, Wire(web.node, web.host_device) as wire:
        wire.send(Ether(src="02:00:00:00:00:01", dst=web.mac) / error)
        assert not heard.has(b"made up")


@both_versions
def test_anywhere_does_not_include_the_nodes(shop, version):
    assert reaches(shop.web, address(shop.site.outside, version), 443)
    for node in shop.site.nodes:
        assert is_blocked(shop.web, address(node, version), 443)
        assert is_blocked(
            shop.web, node.gateway if version == 4 else node.gateway6, 443
        )


def test_a_pod_may_ask_its_own_name_servers_alone(shop):
    for kind in (TCP, UDP):
        assert reaches(shop.web, shop.dns.ip, 53, kind)
    assert is_blocked(shop.web, shop.dns.ip, 80)
    assert is_blocked(shop.web, shop.site.outside.ip, 53, UDP)
    assert is_blocked(shop.db, shop.dns.ip, 53, UDP)


def test_the_kubelet_may_probe_and_a_client_with_its_address_may_not(shop):
    db, node = shop.db, shop.db.node
    assert reaches(node, db.ip, 90) and reaches(node, db.ip6, 90)
    assert is_blocked(node, db.ip, 80)
    assert is_blocked(node, db.ip, 90, UDP)
    assert is_blocked(shop.site.nodes[1], db.ip, 90)
    # As kube-proxy does for a node's port.
    rule = "POSTROUTING -t nat -o cni0 -s 198.18.0.1 -j MASQUERADE"
    node.configure(f"iptables -A {rule}")
    try:
        assert reaches(shop.site.outside, shop.guest.ip, 90)
        assert shop.servers[shop.guest, 90].clients[-1] == node.gateway
        assert is_blocked(shop.site.outside, db.ip, 90)
    finally:
        node.configure(f"iptables -D {rule}")


def test_a_denial_is_an_alert_that_names_both_ends(shop):
    assert is_blocked(shop.web, shop.far_db.ip, 9999)
    (alert,) = holds(
        lambda: [a for a in shop.site.alerts() if a.get("dst_port") == 9999]
    )
    wanted = {"pod": "shop/web", "rule": "connection", "verdict": "blocked"}
    wanted |= {"src_service": "web", "dst_service": "db", "protocol": "tcp"}
    wanted |= {"src_ip": shop.web.ip, "dst_ip": shop.far_db.ip, "node": "node1"}
    assert wanted.items() <= alert.items()


def test_a_scan_hides_no_other_pod_s_alert_and_ends_no_connection(shop):
    web, guest, outside = shop.web, shop.guest, shop.site.outside
    with connect(web, shop.db.ip, 80) as line, guest.socket(type=UDP) as scanner:
        assert echoes(line)
        for number in range(140_000):
            scanner.sendto(b"", (f"198.19.2.{100 + number % 3}", 1 + number // 3))
        with web.socket(type=UDP) as denied:
            for port in range(1000, 3000):
                denied.sendto(b"", (outside.ip, port))
        assert is_blocked(shop.db, outside.ip, 8888)
        # The server speaks first, which it can only while the session is known.
        shop.servers[shop.db, 80].sockets[-1].send(b"still there")
        assert line.recv(100) == b"still there"
    assert holds(lambda: [a for a in shop.site.alerts() if a.get("dst_port") == 8888])
    assert web.status()["counters"]["untold"] > 1000


@near_and_far
def test_a_label_s_change_ends_open_connections_both_ways(shop, place):
    db, site = getattr(shop, place), shop.site
    with connect(shop.web, db.ip, 80) as line:
        assert echoes(line)
        theirs = shop.servers[db, 80].sockets[-1]
        shop.web.update(labels={"app": "guest"})
        try:
            site.settle()
            theirs.send(b"late")
            line.send(b"later")
            line.settimeout(BRIEFLY)
            with pytest.raises(TimeoutError):
                line.recv(100)
            assert shop.web.status()["state"] == "UNSELECTED"
        finally:
            shop.web.update(labels={"app": "web"})
            site.settle()
    assert reaches(shop.web, db.ip, 80)


@pytest.mark.parametrize(("version", "own", "port"), [(4, 68, 67), (6, 546, 547)])
def test_dhcp_s_ports_lead_nowhere_beyond_the_link(shop, version, own, port):
    outside = shop.site.outside
    with (
        contextlib.closing(Echo(outside, port)) as server,
        connect(shop.web, address(outside, version), port, UDP, own_port=own) as line,
    ):
        assert not echoes(line, seconds=BRIEFLY)
    assert not server.datagrams


def test_a_new_pod_reaches_a_node_whose_daemon_is_away(shop):
    one, two = shop.site.nodes
    two.stop()
    try:
        with one.pod("new") as new:
            assert reaches(new, shop.dns.ip, 80) and reaches(new, shop.dns.ip6, 80, UDP)
            assert is_blocked(new, shop.far_db.ip, 80)
    finally:
        two.start()


@pytest.mark.parametrize("kind", [TCP, UDP])
@pytest.mark.parametrize("end", ["web", "db"])
def test_either_end_s_new_rules_stop_a_busy_connection(shop, kind, end):
    site = shop.site
    alone = f'execute[flowtap:isolate("{end}")]'
    with connect(shop.web, shop.db.ip, 80, kind) as line:
        assert all(echoes(line, 100) for _ in range(20))
        site.set_policy(POLICY.split("execute")[0] + alone)
        try:
            site.settle()
            assert not echoes(line, 100, BRIEFLY)
        finally:
            site.set_policy(POLICY)
            site.settle()
