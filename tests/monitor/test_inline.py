"""An inline member hands back frames and probes unchanged, and only while it works."""

import json

import pytest
from scapy.layers.inet import IP, fragment
from scapy.layers.l2 import GRE

from tests.harness.daemon import MEMBER, MONITOR
from tests.harness.waiting import eventually, holds, quiet
from tests.monitor import traffic
from tests.monitor.traffic import BOTH, TAGS

ENGINES = ["suricata", pytest.param("zeek", marks=pytest.mark.zeek)]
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
    for project, other in (("red", "blue"), ("blue", "red")):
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
def test_a_killed_or_stopped_engine_passes_nothing_until_restarted(
    bench, engine, isolate
):
    daemon = bench.start(engine, "inline", BOTH, hang_timeout=4, isolate=isolate)
    for starts, fault in enumerate((daemon.pause_engine, daemon.kill_engine), 2):
        assert holds(lambda: answers(bench.wire) and daemon.engine_pid)
        fault()
        bench.wire.send([traffic.probe(), *traffic.http("red")])
        quiet()
        assert bench.wire.received() == []
        assert holds(lambda n=starts: daemon.status["engine_starts"] == n)
    assert holds(lambda: answers(bench.wire))
    bench.settle(daemon)
    assert_returned(bench.wire, traffic.http("red", sport=41000))
    assert "has hung" in daemon.output.read_text()
    assert len(bench.neutron.members) == 1


@pytest.mark.zeek
@pytest.mark.slow
def test_several_workers_serve_one_member(bench):
    assert TAGS["red"] % 2 != TAGS["blue"] % 2
    daemon = bench.start("zeek", "inline", BOTH, zeek_workers=2)
    assert_returned(bench.wire, [traffic.probe(), *traffic.interleaved(traffic.http)])
    assert holds(lambda: bench.neutron.reports[-1]["packets_per_second"], pause=0.05)
    daemon.stop()
    for project in TAGS:
        assert [r["uri"] for r in daemon.records(project, "http")] == [f"/{project}"]


@pytest.mark.zeek
def test_the_gates_alerts_are_logged_and_posted_after_an_outage(bench):
    guarded = {**BOTH[0], "rules": [traffic.NOTHING_ALLOWED], "digest": "guarded"}
    daemon = bench.start("zeek", "inline", [guarded, BOTH[1]])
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
