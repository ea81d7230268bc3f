"""Whatever its engine, an inline member gives the same verdicts."""

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Dot1Q, Ether

from flowtap.model.rules import Capability
from tests.harness.court import request
from tests.harness.daemon import mac_of
from tests.harness.waiting import holds
from tests.monitor import stacks
from tests.monitor.stacks import (
    BLUE,
    GREEN,
    HOSTILE,
    OWN,
    PEER,
    PEER6,
    RED,
    STRANGER,
    ask,
    message,
)

SLOW, ZEEK = pytest.mark.slow, pytest.mark.zeek
HOLDING = {
    "suricata_rules": 'drop http any any -> any any (http.uri; content:"worm"; sid:1;)',
    "zeek_scripts": "event zeek_init() { }",
}


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(("none", None), id="none"),
        pytest.param(("suricata", None), id="suricata-reads", marks=SLOW),
        pytest.param(("suricata", "suricata_rules"), id="suricata-holds", marks=SLOW),
        pytest.param(("zeek", None), id="zeek-reads", marks=[ZEEK, SLOW]),
        pytest.param(("zeek", "zeek_scripts"), id="zeek-holds", marks=[ZEEK, SLOW]),
    ],
)
def running(request, tmp_path_factory):
    engine, option = request.param
    own = tmp_path_factory.mktemp("operator") / f"own.{engine}"
    own.write_text(HOLDING.get(option, ""))
    with stacks.running(engine, **({option: [own]} if option else {})) as made:
        yield made


@pytest.fixture
def cloud(running):
    return running.afresh()


def test_each_project_has_its_own_connection_rules(cloud, request):
    allowed = {"red": [(PEER, 81), (PEER6, 81)], "blue": [(PEER, 82), (PEER6, 82)]}
    for project, machine in cloud.vms.items():
        for target in (*allowed["red"], *allowed["blue"], (STRANGER, 81)):
            if target in allowed[project]:
                assert ask(machine.connect(*target), b"anything\r\n\r\n")
            else:
                with pytest.raises(ConnectionRefusedError):
                    machine.connect(*target)
        with pytest.raises(ConnectionRefusedError):
            cloud.peers[project].connect(OWN, 81)
        assert cloud.peers[project].accepted == [allowed[project][0][1]] * 2
        assert machine.accepted == []
    alert = cloud.alert("red", dst_ip=PEER, dst_port=82)
    assert (alert["rule"], alert["verdict"]) == ("connection", "blocked")
    assert (alert["src_service"], alert["dst_service"]) == ("shop", HOSTILE)
    assert cloud.alert("blue", dst_ip=OWN)["dst_service"] == "other"
    # Zeek reads no HTTP/2, so the gate takes no gRPC where scripts must see all.
    lacking = {Capability.GRPC} if request.node.callspec.id == "zeek-holds" else set()
    wanted = sorted(set(Capability) - lacking)
    assert cloud.bench.neutron.reports[-1]["capabilities"] == wanted


def test_listed_requests_pass(cloud):
    link = cloud.vms["red"].connect(PEER, 80)
    body = "x" * 2_000_000
    for data in (
        message("GET /dvds/7?a=../b"),
        message("GET /dvds/a%20b"),
        message("PURGE /public"),
        message("GET /public/" + "a" * 4000),
        message("POST /bill", f"Content-Length: {len(body)}") + body.encode(),
    ):
        assert ask(link, data), data[:40]
    assert not ask(link, message("GET /admin"))
    assert b"admin" not in cloud.peers["red"].received
    assert cloud.alert("red", rule="request")["request"] == "GET /admin"
    inward = cloud.peers["red"].connect(OWN, 80)
    assert ask(inward, message("POST /rent"))
    assert not ask(inward, message("POST /bill"))


def test_a_denied_request_is_told_so(cloud):
    link = cloud.vms["red"].connect(PEER, 80)
    link.sendall(message("DELETE /dvds/7"))
    answer = link.recv(4096)
    assert answer.startswith(b"HTTP/1.1 403 ") and b"FlowTap" in answer
    assert cloud.peers["red"].received == b""


def test_new_rules_keep_the_connections_that_they_allow(cloud):
    machine = cloud.vms["red"]
    kept, lost = machine.connect(PEER, 80), machine.connect(PEER, 81)
    upload, other = machine.connect(PEER, 80), cloud.vms["blue"].connect(PEER, 82)
    assert ask(kept, message("POST /bill")) and ask(lost, b"\r\n\r\n")
    assert ask(upload, message("POST /bill", "Content-Length: 4"))
    narrower = {
        "connections": [{"direction": "out", "protocol": "tcp", "port": 80}],
        "requests": [request("http", "POST", path) for path in ("/new", "/bill")],
    }
    cloud.assign(red=[RED | narrower])
    assert ask(upload, b"body" + message("POST /new"))
    assert ask(kept, message("POST /new")) and ask(other, b"\r\n\r\n")
    assert not ask(lost, b"late\r\n\r\n")
    assert not ask(kept, message("GET /public"))
    cloud.assign(red=[], blue=[])
    assert ask(upload, message("GET /admin")) and ask(other, b"\r\n\r\n")
    assert b"late" not in cloud.peers["red"].received


def test_an_audit_reports_and_all_sets_of_rules_must_allow(cloud):
    cloud.assign(red=[RED | {"mode": "audit"}], blue=[RED, BLUE])
    for port in (80, 82):
        assert ask(cloud.vms["red"].connect(PEER, port), message("GET /admin"))
        with pytest.raises(ConnectionRefusedError):
            cloud.vms["blue"].connect(PEER, port)
    cloud.alert("red", rule="request", verdict="logged", request="GET /admin")
    assert cloud.alert("red", rule="connection", verdict="logged")["count"] == 1


def datagram(port):
    head = Ether(src=mac_of("green"), dst=mac_of("far")) / Dot1Q(vlan=GREEN)
    return bytes(head / IP(src=OWN, dst=PEER) / UDP(dport=port))


@pytest.mark.slow
def test_a_restarted_gate_passes_nothing_before_it_has_the_rules(cloud):
    old = cloud.vms["red"].connect(PEER, 81)
    starts = cloud.daemon.status["gate_starts"]
    cloud.returned.clear()
    cloud.daemon.kill_gate()

    def is_back():
        forbidden, allowed = datagram(54), datagram(53)
        cloud.bench.wire.send([forbidden, allowed])
        assert forbidden not in cloud.returned
        return cloud.daemon.status["gate_starts"] > starts and allowed in cloud.returned

    assert holds(is_back, pause=0.01)
    cloud.assign()
    assert not ask(old, b"\r\n\r\n")
    assert ask(cloud.vms["red"].connect(PEER, 81), b"\r\n\r\n")
