"""Real engines' connections become links, which reach Neutron if it takes them."""

import pytest
from scapy.layers.inet import ICMP, IP, TCP
from scapy.layers.inet6 import ICMPv6ND_NS, IPv6

from tests.harness import daemon as harness
from tests.harness.waiting import eventually, holds
from tests.monitor import traffic
from tests.monitor.traffic import BOTH, CLIENT, SERVER, TAGS

SLOW = pytest.mark.slow
ZEEK = pytest.mark.zeek


@pytest.fixture
def posted(bench, monkeypatch):
    links, usual = [], bench.neutron.answer

    def answer(method, path, query, body):
        if not path.endswith(f"/members/{harness.MEMBER}/links"):
            return usual(method, path, query, body)
        links.extend(body["links"])
        return {"stored": len(body["links"])}

    monkeypatch.setattr(bench.neutron, "answer", answer)
    return links


def totals(links):
    """As the server would add them up."""
    found = {}
    for link in links:
        assert (link["src_ip"], link["dst_ip"]) == (CLIENT, SERVER), link
        project = link["port_id"].removeprefix("port-of-")
        assert link["vlan_id"] == TAGS[project]
        key = project, link["protocol"], link["dst_port"]
        count, answered = found.get(key, (0, False))
        found[key] = count + link["count"], answered or link["answered"]
    return found


def send(bench, frames, mode):
    for frame in map(bytes, frames):
        bench.wire.send([frame])
        if mode == "inline":
            assert holds(bench.wire.received, 20, pause=0.002)


@pytest.mark.parametrize(
    ("engine", "mode"),
    [
        ("suricata", "passive"),
        pytest.param("suricata", "inline", marks=SLOW),
        pytest.param("zeek", "passive", marks=[ZEEK, SLOW]),
        pytest.param("zeek", "inline", marks=[ZEEK, SLOW]),
    ],
)
def test_connections_are_folded_and_open_ones_show(bench, posted, engine, mode):
    daemon = bench.start(engine, mode, BOTH)
    out, back = traffic.head("red"), traffic.head("red", outward=False)
    to, fro = IP(src=CLIENT, dst=SERVER), IP(src=SERVER, dst=CLIENT)
    frames = [
        *(f for n in range(3) for f in traffic.http("red", sport=40000 + n)),
        *traffic.http("blue", dport=8080, close=False),
        out / to / TCP(sport=40010, dport=22),
        back / fro / TCP(sport=22, dport=40010, flags="RA", ack=1),
        out / traffic.query("nobody.answers"),
        out / to / ICMP(type=8),
        back / fro / ICMP(type=0),
        out / IPv6(src="fe80::1", dst="ff02::1:ff00:2") / ICMPv6ND_NS(tgt="fe80::2"),
        *traffic.dhcp("red"),
    ]
    send(bench, frames, mode)

    def shows_while_open():
        assert totals(posted).get(("blue", "tcp", 8080)) == (0, True)

    eventually(shows_while_open)
    daemon.stop()
    assert totals(posted) == {
        ("red", "tcp", 80): (3, True),
        ("blue", "tcp", 8080): (1, True),
        ("red", "tcp", 22): (1, False),
        ("red", "udp", 53): (1, False),
        ("red", "icmp", None): (1, True),
    }
    assert not list(daemon.log_directory.rglob("flowtap_open*"))


def test_the_gate_alone_makes_links_of_its_observations(bench, posted):
    allowed = [{"direction": "out", "protocol": kind} for kind in ("tcp", "icmp")]
    rules = traffic.NOTHING_ALLOWED | {"connections": allowed}
    audit = traffic.NOTHING_ALLOWED | {"mode": "audit"}
    red, blue = (
        harness.assignment(TAGS[project], project, [own])
        for project, own in (("red", rules), ("blue", audit))
    )
    daemon = bench.start("none", "inline", [red, blue | {"ip_addresses": [SERVER]}])
    out = traffic.head("red")
    frames = [
        *(f for n in range(3) for f in traffic.http("red", sport=40000 + n)),
        out / IP(src=CLIENT, dst=SERVER) / ICMP(type=8),
        traffic.head("blue", outward=False) / traffic.query("to.the.port"),
        *traffic.dhcp("red"),
    ]
    bench.wire.send([out / traffic.query("forbidden")])
    send(bench, frames, "inline")
    daemon.stop()
    assert totals(posted) == {
        ("red", "tcp", 80): (3, True),
        ("red", "udp", 53): (1, False),
        ("red", "icmp", None): (1, True),
        ("blue", "udp", 53): (1, True),
    }
    assert daemon.records("red", "flowtap_requests")
