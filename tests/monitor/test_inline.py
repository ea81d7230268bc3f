"""An inline member hands back frames and probes unchanged, and only while it works."""

import json

import pytest
from scapy.layers.inet import IP, fragment
from scapy.layers.l2 import GRE

from tests.harness.daemon import MEMBER, MONITOR
from tests.harness.waiting import eventually, holds, quiet
from tests.monitor import traffic
from tests.monitor.traffic import BOTH, TAGS

ENGINES = ["none", "suricata", pytest.param("zeek", marks=pytest.mark.zeek)]
TWO_ARMS = {"return_interface": "eth1", "return_port_id": "other-port"}
RULE = 'drop http any any -> any any (msg:"No"; http.uri; content:"/evil"; sid:1;)'


def assert_returned(wire, frames, back=None):
    """One at a time, as a connection's ends would send them."""
    for frame in map(bytes, frames):
        wire.send([frame])
        assert holds((back or wire).received, 20, pause=0.002) == [frame]


def answers(wire):
    wire.received()
    wire.send([traffic.probe()])
    return holds(wire.received, 1) == [traffic.probe()]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("arms", [{}, pytest.param(TWO_ARMS, marks=pytest.mark.slow)])
def test_frames_and_probes_come_back_unchanged(bench, engine, arms):
    daemon = bench.start(engine, "inline", BOTH, **arms)
    back = bench.return_wire if arms else bench.wire
    full = traffic.query("full") / bytes(1450)
    frames = [
        *(traffic.probe(tag) for tag in (4000, TAGS["red"])),
        *traffic.interleaved(traffic.http),
        traffic.head("red") / full,
        traffic.head("red") / IP(src="10.0.0.1", dst="10.0.0.2") / GRE() / bytes(30),
    ]
    assert len(frames[-2]) == 1518
    assert_returned(bench.wire, frames, back)
    pieces = [bytes(traffic.head("blue") / piece) for piece in fragment(full, 800)]
    bench.wire.send(pieces)
    came = []
    assert holds(lambda: came.extend(back.received()) or came == pieces, 20)
    quiet()
    assert bench.wire.received() == bench.return_wire.received() == []
    assert bench.neutron.members[0].get("return_port_id") == arms.get("return_port_id")

    daemon.stop()
    assert bench.neutron.reports[-1]["engine"] == engine
    for project, other in (
        (("red", "blue"), ("blue", "red")) if engine != "none" else ()
    ):
        log = json.dumps(daemon.records(project, "http" if engine == "zeek" else "eve"))
        assert f"/{project}" in log and f"/{other}" not in log


def test_suricata_drops_what_the_operators_rules_say(bench, tmp_path):
    (tmp_path / "own.rules").write_text(RULE)
    daemon = bench.start(
        "suricata", "inline", BOTH, suricata_rules=[tmp_path / "own.rules"]
    )
    evil = traffic.http("red", "/evil")
    assert_returned(bench.wire, evil[:3])
    bench.wire.send(evil[3:])
    assert_returned(bench.wire, traffic.http("blue"))

    def reported():
        report = bench.neutron.reports[-1]
        assert report["packets_per_second"] > 0
        return report

    report = eventually(reported, pause=0.05)
    assert report["drops_per_second"] == 0
    daemon.stop()
    alerts = [r["alert"] for r in daemon.records("red", "eve") if "alert" in r]
    assert alerts[0]["action"] == "blocked"


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("isolate", [True, False])
def test_a_killed_or_stopped_gate_passes_nothing_until_restarted(
    bench, engine, isolate
):
    daemon = bench.start(engine, "inline", BOTH, hang_timeout=4, isolate=isolate)
    for starts, fault in enumerate((daemon.pause_gate, daemon.kill_gate), 2):
        assert holds(lambda: answers(bench.wire) and daemon.gate_pid)
        fault()
        bench.wire.send([traffic.probe(), *traffic.http("red")])
        quiet()
        assert bench.wire.received() == []
        assert holds(lambda n=starts: daemon.status["gate_starts"] == n)
    assert holds(lambda: answers(bench.wire))
    bench.settle(daemon)
    assert_returned(bench.wire, traffic.http("red", sport=41000))
    assert "has hung" in daemon.output.read_text()
    assert len(bench.neutron.members) == 1


@pytest.mark.slow
def test_nothing_passes_while_a_suricata_in_front_is_stopped(bench, tmp_path):
    (rules := tmp_path / "own.rules").write_text(RULE)
    daemon = bench.start(
        "suricata", "inline", BOTH, suricata_rules=[rules], hang_timeout=4
    )
    assert answers(bench.wire)
    daemon.pause_engine()
    bench.wire.send([traffic.probe(), *traffic.http("red")])
    quiet()
    assert bench.wire.received() == []
    assert holds(lambda: daemon.status["engine_starts"] == 2 and answers(bench.wire))
    assert daemon.status["gate_starts"] == 1


def test_only_suricatas_lanes_have_their_offloads_off(bench):
    bench.vm.check(["ethtool", "-K", "eth0", "tx", "on", "gro", "on"])
    try:
        daemon = bench.start("suricata", "inline", BOTH)
        index = bench.vm.check(["cat", "/sys/class/net/eth0/ifindex"]).strip()
        nic, gate, suricata = (
            bench.vm.check(["ethtool", "-k", device])
            for device in ("eth0", f"ft{index}-gate", f"ft{index}-data")
        )
        daemon.stop()
    finally:
        bench.vm.check(["ethtool", "-K", "eth0", "tx", "off"])
    assert "generic-receive-offload: off" in nic
    for feature in ("tx-checksumming", "tcp-segmentation-offload"):
        assert f"{feature}: on" in nic and f"{feature}: on" in gate
        assert f"{feature}: off" in suricata


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
def test_several_workers_serve_one_member(bench, engine):
    assert TAGS["red"] % 2 != TAGS["blue"] % 2
    daemon = bench.start(engine, "inline", BOTH, zeek_workers=2)
    assert_returned(bench.wire, [traffic.probe(), *traffic.interleaved(traffic.http)])
    assert holds(lambda: bench.neutron.reports[-1]["packets_per_second"], pause=0.05)
    bench.assign(
        *(a | {"rules": [traffic.NOTHING_ALLOWED], "digest": "g"} for a in BOTH)
    )
    bench.settle(daemon)
    for project in TAGS:
        bench.wire.send(traffic.http(project, dport=81)[:1])
        assert holds(lambda p=project: daemon.records(p, "flowtap_alerts"))
    daemon.stop()
    bench.wire.received()
    for project in TAGS if engine == "zeek" else ():
        assert [r["uri"] for r in daemon.records(project, "http")] == [f"/{project}"]


def test_the_gates_alerts_are_logged_and_posted_after_an_outage(bench):
    guarded = {**BOTH[0], "rules": [traffic.NOTHING_ALLOWED], "digest": "guarded"}
    daemon = bench.start("none", "inline", [guarded, BOTH[1]])
    bench.neutron.up = False
    for _ in range(3):
        bench.wire.send(traffic.http("red")[:1])
    logged = holds(lambda: daemon.records("red", "flowtap_alerts"))
    assert logged[0]["port_id"] == "port-of-red" and logged[0]["community_id"]
    daemon.stop()
    assert not daemon.records("blue", "flowtap_alerts")
    assert not bench.neutron.alerts

    bench.neutron.up = True
    daemon.start()
    (alert,) = holds(lambda: bench.neutron.alerts)
    count = sum(record["count"] for record in daemon.records("red", "flowtap_alerts"))
    wanted = {"monitor_id": MONITOR, "member_id": MEMBER, "vlan_id": TAGS["red"]}
    wanted |= {"verdict": "blocked", "dst_port": 80, "count": count}
    assert alert.items() >= wanted.items()
    assert not {"ts", "vlan", "_path", "project_id"} & set(alert)
    assert "integrity" in holds(lambda: bench.neutron.reports)[-1]["capabilities"]
    bench.wire.received()
