"""Service addresses. The pods have no offloads, so each checksum is checked."""

import collections
import contextlib
import types
from socket import SOCK_DGRAM as UDP
from socket import SOCK_STREAM as TCP

import pytest
from scapy.layers import inet
from scapy.layers.l2 import Ether

from flowtap.pods.layout import MIRRORS
from tests.harness.pod_traffic import (
    Echo,
    Wire,
    address,
    connect,
    echoes,
    is_blocked,
    reaches,
)

POLICY = """
service(name, pod) :- kubernetes:pod_labels(pod, "app", name)
execute[flowtap:isolate("web")]  execute[flowtap:isolate("db")]
may_connect("web", "db", "tcp", 8080)  may_connect("web", "db", "udp", "8080-8081")
"""
FRONTS = {4: "198.19.200.1", 6: "fd00:19:200::1"}
both_versions = pytest.mark.parametrize("version", [4, 6])


@pytest.fixture(scope="module")
def shop(make_site):
    site = make_site(2, underlay=6)
    site.set_policy(POLICY)
    site.start()
    one, two = site.nodes
    made = types.SimpleNamespace(
        site=site,
        web=one.pod("web", app="web"),
        free=one.pod("free"),
        dbs=[
            one.pod("near", app="db"),
            two.pod("far", app="db"),
            one.pod("held", {"held_by": "the NetworkPolicy shop/held"}, app="db"),
        ],
    )
    made.servers = {pod: Echo(pod, 8080) for pod in site.pods.values()}
    for pod in site.pods.values():
        pod.run(["ethtool", "-K", "eth0", "tx", "off", "rx", "off"], check=True)

    def serve(port, pods, behind=8080, **options):
        for version, front in FRONTS.items():
            endpoints = [(address(pod, version), behind) for pod in pods]
            for protocol in ("tcp", "udp"):
                site.set_front(front, protocol, port, endpoints, **options)
        site.settle()

    made.serve = serve
    yield made
    for server in made.servers.values():
        server.close()


def who_serves(shop, client, front, port, times):
    before = {pod: len(server.clients) for pod, server in shop.servers.items()}
    assert all(reaches(client, front, port) for _ in range(times))
    return +collections.Counter(
        {pod: len(server.clients) - before[pod] for pod, server in shop.servers.items()}
    )


@both_versions
def test_connections_are_spread_over_the_endpoints(shop, version):
    shop.serve(80, shop.dbs)
    served = who_serves(shop, shop.web, FRONTS[version], 80, 120)
    assert served.keys() == set(shop.dbs) and min(served.values()) > 15
    for db in shop.dbs:
        assert shop.servers[db].clients[-1] == address(shop.web, version)


@both_versions
@pytest.mark.parametrize("which", range(3))
def test_streams_fragments_and_errors_are_translated(shop, which, version):
    shop.serve(81, [shop.dbs[which]])
    shop.serve(82, [shop.dbs[which]], behind=8081)
    assert reaches(shop.web, FRONTS[version], 81, size=100_000)
    assert reaches(shop.web, FRONTS[version], 81, UDP, size=20_000)
    with connect(shop.web, FRONTS[version], 82, UDP) as line:
        line.send(b"nobody listens")
        with pytest.raises(ConnectionRefusedError):
            line.recv(1)


def test_the_rules_are_about_the_endpoint(shop):
    shop.serve(83, [shop.free])
    shop.serve(84, shop.dbs[:1])
    assert is_blocked(shop.web, FRONTS[4], 83)
    assert is_blocked(shop.free, FRONTS[4], 84)


@both_versions
def test_a_pod_reaches_itself_by_its_service(shop, version):
    db = shop.dbs[0]
    shop.serve(85, [db])
    shop.serve(86, [db], behind=9)
    for kind in (TCP, UDP):
        assert reaches(db, FRONTS[version], 85, kind, size=5000)
    assert shop.servers[db].clients[-1] == MIRRORS[version == 6]
    with connect(db, FRONTS[version], 86, UDP) as line:
        line.send(b"nobody listens")
        with pytest.raises(ConnectionRefusedError):
            line.recv(1)


def test_a_sticky_service_keeps_a_client_while_its_endpoint_stays(shop):
    shop.serve(87, shop.dbs, sticky=True)
    (first,) = who_serves(shop, shop.web, FRONTS[4], 87, 20)
    others = [db for db in shop.dbs if db is not first]
    shop.serve(87, [others[0], first], sticky=True)
    assert who_serves(shop, shop.web, FRONTS[4], 87, 20).keys() == {first}
    shop.serve(87, others, sticky=True)
    (second,) = who_serves(shop, shop.web, FRONTS[4], 87, 20)
    assert second in others


@pytest.mark.parametrize("kind", [TCP, UDP])
@pytest.mark.parametrize("order", [1, -1])
def test_one_port_can_serve_towards_two_services_and_their_endpoint(shop, kind, order):
    db = shop.dbs[0]
    shop.serve(88, [db])
    shop.serve(89, [db])
    targets = [(FRONTS[4], 88), (FRONTS[4], 89), (db.ip, 8080)][::order]
    with contextlib.ExitStack() as undo:
        lines = [
            undo.enter_context(connect(shop.web, *each, kind, own_port=7000 + order))
            for each in targets
        ]
        assert all(echoes(line, size) for size in (10, 20) for line in lines)
        for number, line in enumerate(lines):
            line.send(b"%d" % number)
        assert [line.recv(10) for line in lines] == [b"0", b"1", b"2"]


def test_tcp_stays_with_an_endpoint_that_leaves_and_udp_moves_on(shop):
    old, new = shop.dbs[:2]
    shop.serve(90, [old])
    with (
        connect(shop.web, FRONTS[4], 90) as stream,
        connect(shop.web, FRONTS[4], 90, UDP) as line,
    ):
        assert echoes(stream) and echoes(line)
        shop.serve(90, [new, old, shop.dbs[2]])
        assert echoes(line, 33) and len(shop.servers[old].datagrams[-1]) == 33
        shop.serve(90, [new])
        assert echoes(stream)
        assert echoes(line, 34) and len(shop.servers[new].datagrams[-1]) == 34


def test_the_host_cannot_answer_as_a_service(shop):
    free = shop.free
    other = free.node.pod("other")
    with contextlib.closing(Echo(other, 8080)):
        shop.serve(91, [other])
        with connect(free, FRONTS[4], 91, UDP) as line:
            assert echoes(line)
            forged = inet.IP(src=FRONTS[4], dst=free.ip)
            forged /= inet.UDP(sport=91, dport=line.getsockname()[1]) / b"forged"
            with Wire(free.node, free.host_device) as wire:
                wire.send(Ether(src=other.mac, dst=free.mac) / forged)
            assert echoes(line)


def test_datagrams_find_a_service_that_comes_after_them(shop):
    with (
        shop.free.node.pod("late") as late,
        contextlib.closing(Echo(late, 8080)),
        connect(shop.free, FRONTS[4], 92, UDP) as line,
    ):
        assert not echoes(line, seconds=0.1)
        shop.serve(92, [late])
        assert echoes(line)


def test_a_late_reply_keeps_no_datagram_at_an_endpoint_that_has_left(shop):
    old, new = shop.dbs[:2]
    shop.serve(93, [old], behind=8081)
    with old.socket(type=UDP) as server, connect(shop.web, FRONTS[4], 93, UDP) as line:
        server.bind(("", 8081))
        line.send(b"first")
        _, client = server.recvfrom(10)
        with contextlib.closing(Echo(new, 8081)):
            shop.serve(93, [new], behind=8081)
            server.sendto(b"late", client)
            assert line.recv(10) == b"late" and echoes(line)


def test_a_pod_may_ask_a_name_server_at_a_service_s_address(shop):
    shop.serve(53, [shop.free])
    with shop.web.node.pod("asker", {"resolvers": [FRONTS[4]]}, app="web") as asker:
        assert reaches(asker, FRONTS[4], 53, UDP) and reaches(asker, FRONTS[4], 53)
        assert is_blocked(asker, shop.free.ip, 8080)
    assert is_blocked(shop.web, FRONTS[4], 53, UDP)
