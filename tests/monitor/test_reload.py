"""A reload puts new programs in place with no gap, or else changes nothing."""

import contextlib
import os
import signal
import threading

import psutil
import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Dot1Q, Ether

from flowtap.lab import layout
from flowtap.lab.errors import LabError
from flowtap.model.monitor import LEASES_TYPE, PROBE_SOURCE
from flowtap.monitor.daemon import berths
from tests.harness.daemon import assignment
from tests.harness.waiting import holds
from tests.monitor import stacks, traffic
from tests.monitor.stacks import BLUE, PEER, RED, ask, message
from tests.monitor.test_inline import answers, assert_returned
from tests.monitor.traffic import BOTH, CLIENT, IPS_RULES, NOTHING_ALLOWED, SERVER

SLOW, ZEEK = pytest.mark.slow, pytest.mark.zeek
ONE_PORT = NOTHING_ALLOWED | {
    "connections": [{"direction": "out", "protocol": "udp", "port": 7}]
}
GUARDED = [assignment(5, "red", [ONE_PORT])]


def datagram(port, number):
    packet = IP(src=CLIENT, dst=SERVER) / UDP(sport=40000, dport=port)
    return bytes(traffic.head("red") / packet / f"{number:20}")


@contextlib.contextmanager
def meanwhile(send):
    """Calls ``send`` with rising numbers, and yields the list of its results."""
    sent, stop = [], threading.Event()

    def run():
        while not stop.wait(0.02):
            sent.append(send(len(sent)))

    thread = threading.Thread(target=run)
    thread.start()
    try:
        assert holds(lambda: sent)
        yield sent
    finally:
        stop.set()
        thread.join()


def leftovers(bench):
    """The daemons' tables and lanes."""
    words = bench.vm.check(["sh", "-c", "nft list tables; ls /sys/class/net"]).split()
    return sorted(word for word in words if word.startswith(("flowtap", "ft")))


@pytest.mark.parametrize(
    "engine, options",
    [
        pytest.param("none", {}, id="quick"),
        pytest.param("none", {"zeek_workers": 2, "isolate": False}, marks=SLOW),
        pytest.param("suricata", {}, marks=SLOW),
        pytest.param("suricata", {"suricata_rules": [IPS_RULES]}, marks=SLOW),
        pytest.param(
            "suricata", {"suricata_rules": [IPS_RULES], "isolate": False}, marks=SLOW
        ),
        pytest.param("suricata", {"memory_limit_mb": 1024}, marks=SLOW),
        pytest.param("zeek", {}, marks=ZEEK),
        pytest.param("zeek", {"zeek_scripts": ["base/protocols/ssh"]}, marks=ZEEK),
    ],
)
def test_what_is_allowed_passes_throughout_and_nothing_else(bench, engine, options):
    daemon = bench.start(engine, "inline", GUARDED, **options)
    before, first_report = leftovers(bench), len(bench.neutron.reports)
    family = psutil.Process(daemon.pid).children(recursive=True)
    bench.wire.received()

    def send(number):
        passing = [datagram(7, number), traffic.probe(1 + number % 4000)]
        bench.wire.send([datagram(9, number), *passing])
        return passing

    with meanwhile(send) as sent:
        daemon.reload()
        # So that each berth takes over from the other.
        if options or engine != "none":
            daemon.reload()
    wanted, came = [frame for frames in sent for frame in frames], []
    holds(lambda: came.extend(bench.wire.received()) or len(came) >= len(wanted), 20)
    assert sorted(came) == sorted(wanted)
    assert holds(lambda: not any(process.is_running() for process in family))
    assert holds(lambda: len(leftovers(bench)) == len(before))
    assert len(bench.neutron.members) == 1
    reports = bench.neutron.reports[first_report + 1 :]
    assert reports and all(each["running"] and each["loaded"] for each in reports)
    daemon.stop()
    assert not leftovers(bench)
    assert {alert["dst_port"] for alert in bench.neutron.alerts} == {9}


@SLOW
def test_a_failed_reload_leaves_the_old_daemon_at_work(bench):
    daemon = bench.start("none", "inline", GUARDED)
    status, before = daemon.status, leftovers(bench)
    for said, mistake in (
        ("gate exited.*while starting", {"inspector": "odd=nothing:Odd"}),
        ("restart it instead", {"port_id": "another-port"}),
    ):
        daemon.configure(**mistake)
        with pytest.raises(LabError, match=said):
            daemon.reload()
    assert daemon.status["gate_pid"] == status["gate_pid"]
    assert leftovers(bench) == before
    bench.wire.received()
    assert_returned(bench.wire, [datagram(7, 0), traffic.probe()])


@SLOW
def test_a_broken_signature_fails_the_reload_and_a_mended_one_loads(bench, tmp_path):
    (rules := tmp_path / "own.rules").write_text("")
    daemon = bench.start("suricata", "inline", BOTH, suricata_rules=[rules])
    rules.write_text("alert udp any any -> (sid:1;)")
    with pytest.raises(LabError, match=r"own\.rules at line 1"):
        daemon.reload()
    assert answers(bench.wire)
    rules.write_text("drop udp any any -> any 9 (sid:1;)")
    daemon.reload()
    bench.wire.send([datagram(9, 0)])
    assert_returned(bench.wire, [datagram(7, 0)])
    (alert,) = holds(lambda: bench.neutron.alerts)
    assert (alert["rule"], alert["verdict"]) == ("signature 1", "blocked")


@pytest.mark.parametrize(
    "engine, delivery",
    [
        pytest.param("suricata", "vlan", marks=SLOW),
        pytest.param("suricata", "plain", marks=SLOW),
        pytest.param("zeek", "vlan", marks=ZEEK),
    ],
)
def test_a_passive_member_logs_each_frame_once_without_neutron(bench, engine, delivery):
    tagged = delivery == "vlan"
    assigned = BOTH if tagged else [BOTH[0] | {"vlan_id": None}]
    daemon = bench.start(engine, "passive", assigned, delivery, buffer_mb=16)
    bench.neutron.up = False

    def send(number):
        frame = bytes(traffic.head("red") / traffic.query("a", 20000 + number))
        bench.wire.send([frame if tagged else frame[:12] + frame[16:]])
        return 20000 + number

    def logged():
        records = daemon.records("red", "dns" if engine == "zeek" else "eve")
        asked = (r for r in records if r.get("event_type", "dns") == "dns")
        return sorted(r.get("src_port") or r["id.orig_p"] for r in asked)

    with meanwhile(send) as ports:
        daemon.reload()
    bench.neutron.up = True
    assert holds(lambda: daemon.status["registered"])
    daemon.stop()
    assert logged() == ports


@SLOW
def test_the_member_reports_while_the_old_daemon_is_slow_to_end(bench):
    daemon = bench.start("none", "inline", GUARDED)
    old, reports = psutil.Process(daemon.status["daemon_pid"]), bench.neutron.reports
    old.suspend()
    os.kill(daemon.pid, signal.SIGHUP)
    assert holds(lambda: "have taken over" in daemon.output.read_text())
    count = len(reports)
    assert holds(lambda: len(reports) > count + 1) and reports[-1]["loaded"]
    old.resume()
    assert holds(lambda: daemon.status.get("daemon_pid", old.pid) != old.pid)


@SLOW
def test_a_reload_runs_the_command_as_it_is_now_installed(bench, tmp_path):
    daemon = bench.daemon("none", "inline", GUARDED)
    script = (layout.SCRIPTS / "flowtap-monitor").read_text()
    (command := tmp_path / "flowtap-monitor").write_text(script)
    command.chmod(0o755)
    argv = [command, "--config-file", daemon.config_file]
    daemon._record.write(bench.vm.spawn(argv, daemon.output, {}))
    daemon.wait()
    command.write_text(script.replace("\n", "\nprint('upgraded', flush=True)\n", 1))
    daemon.reload()
    assert "upgraded" in daemon.output.read_text()


@SLOW
def test_rules_that_change_during_a_reload_reach_the_new_gate(bench):
    daemon = bench.start("none", "inline", [assignment(5, "red")])
    before = leftovers(bench)
    os.kill(daemon.pid, signal.SIGHUP)
    # The successor has read the saved assignments when it makes its lanes.
    assert holds(lambda: leftovers(bench) != before, pause=0)
    bench.assign(*GUARDED)
    assert holds(lambda: "have taken over" in daemon.output.read_text())
    bench.settle(daemon)
    bench.wire.received()
    bench.wire.send([datagram(9, 0)])
    assert_returned(bench.wire, [datagram(7, 0)])


@SLOW
def test_the_new_gate_knows_at_once_where_a_dns_name_has_led(bench):
    rules = NOTHING_ALLOWED | {
        "names": {"pay": ["api.example.com"]},
        "resolvers": ["10.0.0.53"],
        "connections": [ONE_PORT["connections"][0] | {"peer": "pay"}],
    }
    daemon = bench.start("none", "inline", [assignment(5, "red", [rules])])
    head = Ether(src=PROBE_SOURCE, dst=PROBE_SOURCE) / Dot1Q(vlan=5, type=LEASES_TYPE)
    lease = bytes(head / f"api.example.com {SERVER} 600\n")

    new = berths.homes(daemon.state_directory)[1] / "gate/status.json"
    os.kill(daemon.pid, signal.SIGHUP)
    assert holds(lambda: new.exists() and "port-of-red" in new.read_text())
    bench.wire.send([lease])
    assert holds(lambda: "have taken over" in daemon.output.read_text())
    bench.wire.received()
    assert_returned(bench.wire, [datagram(7, 0)])


@SLOW
def test_a_reload_gives_up_no_keys_while_barbican_is_silent(bench):
    keys = ["barbican:6f0e2a1c-58b4-4d7e-9c1a-3b2f7d9e0a45"]
    rules = NOTHING_ALLOWED | {"speaks": [{"keys": keys}]}
    daemon = bench.daemon("none", "inline", [assignment(5, "red", [rules])])
    daemon.start()
    assert holds(lambda: "Assignments: 1" in daemon.output.read_text())
    # The same server plays Barbican.
    bench.neutron.up = False
    daemon.configure(start_timeout=15)
    with pytest.raises(LabError, match="Barbican did not answer"):
        daemon.reload()
    assert answers(bench.wire)


@SLOW
def test_a_start_clears_up_after_a_crash_in_the_middle_of_a_reload(bench):
    daemon = bench.start("none", "inline", GUARDED)
    before = leftovers(bench)
    os.kill(daemon.pid, signal.SIGHUP)
    assert holds(lambda: "have taken over" in daemon.output.read_text(), pause=0.01)
    family = psutil.Process(daemon.pid).children(recursive=True)
    os.kill(daemon.pid, signal.SIGKILL)
    assert holds(lambda: not daemon.pid)
    daemon.start()
    bench.settle(daemon)
    assert holds(lambda: not any(process.is_running() for process in family))
    assert len(leftovers(bench)) == len(before)
    bench.wire.received()
    assert_returned(bench.wire, [datagram(7, 0)])


@SLOW
def test_open_connections_are_reset_only_under_rules_that_say_so():
    with stacks.running("none") as cloud:
        red, blue = cloud.vms["red"], cloud.vms["blue"]
        page = message("GET /public")
        finish = {"unseen": "finish"}
        for red_rules, blue_rules, go_on in (
            ([RED], [BLUE], [False, False]),
            ([RED | finish], [BLUE | finish], [True, True]),
            ([], [], [True, True]),
        ):
            cloud.assign(red=red_rules, blue=blue_rules)
            links = red.connect(PEER, 80), blue.connect(PEER, 82)
            assert all(ask(link, page) for link in links)
            cloud.daemon.reload()
            assert [ask(link, page) for link in links] == go_on
            new = red.connect(PEER, 80)
            assert ask(new, page)
            assert ask(new, message("GET /admin")) == (not red_rules)
