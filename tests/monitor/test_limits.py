"""The engine keeps to its limits, and reports stay true when it cannot keep up."""

import os
import re
import time
import types
from pathlib import Path

import psutil
import pytest
from scapy.layers.inet import IP

from flowtap.lab.errors import LabError
from tests.harness.waiting import eventually, holds
from tests.monitor import traffic
from tests.monitor.traffic import BOTH

pytestmark = pytest.mark.slow

LIMIT = 0.2
# CAP_NET_ADMIN, CAP_NET_RAW and CAP_IPC_LOCK.
TO_CAPTURE = 0x7000
# They make Suricata work long on a frame, so that a modest rate overloads it.
SLOW_RULES = "\n".join(
    f'alert udp any any -> any any (pcre:"/[a-x]*[a-y]{{{n}}}[^a][^b]$/"; sid:{n};)'
    for n in range(20, 120)
)
DROP_RULE = "drop tcp any any -> any 1 (sid:1;)"


def flood(wire, rate, seconds):
    """Three frames of red for each of blue, and 2.5 probes a second."""
    packet = IP(bytes(traffic.query("q") / (b"a" * 300)))
    packet.dport = 9
    del packet.payload.chksum
    four = [bytes(traffic.head(project) / packet) for project in ["red"] * 3 + ["blue"]]
    began, sent, probes, returned = time.monotonic(), 0, 0, []
    while (elapsed := time.monotonic() - began) < seconds:
        due = int(elapsed * rate / 4) - sent
        wire.send(four * due)
        sent += due
        if elapsed * 2.5 > probes:
            wire.send([traffic.probe()])
            probes += 1
        returned += wire.received()
        time.sleep(0.005)
    answered = returned.count(traffic.probe())
    return types.SimpleNamespace(
        seconds=elapsed,
        # On a busy machine, less than was asked for.
        rate=4 * sent / elapsed,
        size=len(four[0]),
        passed=(len(returned) - answered) / elapsed,
        unanswered=probes - answered,
    )


@pytest.mark.parametrize(
    "engine, mode, in_front",
    [
        ("suricata", "passive", False),
        ("suricata", "inline", False),
        ("suricata", "inline", True),
        pytest.param("zeek", "passive", False, marks=pytest.mark.zeek),
        pytest.param("zeek", "inline", True, marks=pytest.mark.zeek),
    ],
)
def test_reports_are_true_under_overload(bench, tmp_path, engine, mode, in_front):
    (rules := tmp_path / "slow.rules").write_text(
        f"{SLOW_RULES}\n{DROP_RULE * in_front}"
    )
    (script := tmp_path / "slow.zeek").write_text(traffic.SLOW_SCRIPT)
    daemon = bench.start(
        *(engine, mode, BOTH),
        cpu_limit=LIMIT,
        zeek_scripts=[script],
        suricata_rules=[rules],
    )
    flood(bench.wire, 2000, 8)
    top = psutil.Process(daemon.engine_pid)

    def used():
        return sum(sum(p.cpu_times()[:2]) for p in (top, *top.children(recursive=True)))

    first, before = len(bench.neutron.reports), used()
    sent = flood(bench.wire, 2000, 11)
    rate, share = sent.rate, (used() - before) / sent.seconds / LIMIT
    assert share < 1.2
    reports = bench.neutron.reports[first + 1 :]
    print(*reports, sent, sep="\n")

    def mean(figure):
        return sum(map(figure, reports)) / len(reports)

    assert mean(lambda r: r["packets_per_second"]) == pytest.approx(rate, rel=0.1)
    assert mean(lambda r: r["bits_per_second"]) == pytest.approx(
        rate * sent.size * 8, rel=0.1
    )
    assert mean(lambda r: r["ports"]["port-of-red"]) == pytest.approx(
        rate * 0.75, rel=0.1
    )
    # All of its limit, unless the machine is too busy to give it that.
    assert mean(lambda r: r["cpu"]) == pytest.approx(share, abs=0.25)
    assert min(report["drops_per_second"] for report in reports) > 0
    assert mean(lambda r: r["drops_per_second"]) > rate / 2
    if in_front:
        drops = mean(lambda r: r["drops_per_second"])
        assert drops == pytest.approx(rate - sent.passed, rel=0.15)
    elif mode == "inline":
        assert sent.passed == pytest.approx(rate, rel=0.02)
    if mode == "inline":
        assert sent.unanswered < 4 and daemon.status["gate_starts"] == 1

    def recovered():
        flood(bench.wire, 8, 2)
        report = bench.neutron.reports[-1]
        assert report["drops_per_second"] == 0 and report["cpu"] < 0.7, report

    eventually(recovered)
    assert daemon.status["engine_starts"] == 1
    groups = daemon.status["cgroups"]
    daemon.stop()
    assert groups and not any(map(os.path.exists, groups))


@pytest.mark.zeek
def test_an_engine_beyond_its_memory_is_restarted(bench, tmp_path):
    (script := tmp_path / "greedy.zeek").write_text(
        'global hoard = "x";\n'
        "event new_connection(c: connection)"
        " { while ( |hoard| < 500000000 ) hoard += hoard; }"
    )
    options = {"memory_limit_mb": 300, "hang_timeout": 100, "zeek_scripts": [script]}
    daemon = bench.start("zeek", "passive", BOTH, **options)
    bench.wire.send(traffic.http("red")[:1])
    assert holds(lambda: daemon.status["engine_starts"] == 2 and daemon.engine_pid)
    assert "ran out of [engine] memory_limit_mb" in daemon.output.read_text()


def test_the_engine_is_shut_in(bench):
    daemon = bench.start("suricata", memory_limit_mb=512)
    engine, own = Path(f"/proc/{daemon.engine_pid}"), Path(f"/proc/{daemon.pid}")
    for kind in ("net", "pid", "mnt", "ipc", "uts"):
        assert (engine / "ns" / kind).readlink() != (own / "ns" / kind).readlink()
    assert "/flowtap-engine-" in (engine / "cgroup").read_text()
    assert capabilities(daemon.engine_pid) == TO_CAPTURE
    assert Path(f"{engine}/root{daemon.config_file}").is_char_device()
    assert not list(Path(f"{engine}/root/sys/fs/cgroup").iterdir())


def capabilities(pid):
    return int(
        re.search(r"CapEff:\t(\w+)", Path(f"/proc/{pid}/status").read_text())[1], 16
    )


def test_suricata_and_the_gate_are_shut_in_apart(bench):
    daemon = bench.start("suricata", "inline", BOTH, memory_limit_mb=512)
    suricata, gate = (Path(f"/proc/{p}") for p in (daemon.engine_pid, daemon.gate_pid))
    for kind in ("net", "pid"):
        assert (suricata / "ns" / kind).readlink() != (gate / "ns" / kind).readlink()
    assert "/flowtap-gate-" in (gate / "cgroup").read_text()
    assert capabilities(daemon.engine_pid) == TO_CAPTURE
    rules = daemon.state_directory / "gate/assignments.json"
    assert Path(f"{gate}/root{rules}").exists()
    assert not Path(f"{suricata}/root{rules}").exists()


@pytest.mark.zeek
def test_the_gates_zeek_may_only_capture(bench):
    daemon = bench.start("zeek", "inline", BOTH)
    family = psutil.Process(daemon.gate_pid).children(recursive=True)
    (zeek,) = (each for each in family if each.name() == "zeek")
    assert capabilities(zeek.pid) | TO_CAPTURE == TO_CAPTURE


def test_an_engine_is_limited_by_default(bench):
    daemon = bench.start("suricata", cpu_limit=None, memory_limit_mb=None)
    groups = [Path(each) for each in daemon.status["cgroups"]]

    def limit(*names):
        (path,) = (g / name for g in groups for name in names if (g / name).exists())
        assert str(daemon.engine_pid) in path.with_name("cgroup.procs").read_text()
        return int(path.read_text().split()[0])

    memory, cores = psutil.virtual_memory().total, len(os.sched_getaffinity(0))
    assert memory / 2 < limit("memory.max", "memory.limit_in_bytes") < memory
    assert limit("cpu.max", "cpu.cfs_quota_us") == 45_000 * cores


def test_suricata_reads_files_that_only_its_group_may(bench, tmp_path):
    (home := tmp_path / "suricata").mkdir(0o750)
    (rules := home / "own.rules").write_text("alert tcp any any -> any any (sid:1;)")
    rules.chmod(0o640)
    for path, group in ((home, 4242), (rules, 4243)):
        os.chown(path, 4242, group)
    daemon = bench.start("suricata", suricata_rules=[rules])
    assert capabilities(daemon.engine_pid) == TO_CAPTURE


def test_it_never_runs_without_its_limits(bench):
    daemon = bench.daemon("suricata", cpu_limit=None)
    # Not by the lab's own start, which would show it the cgroups.
    done = bench.vm.run(["flowtap-monitor", "--config-file", daemon.config_file])
    assert done.returncode == 1
    assert "will not run it unlimited" in done.stderr
    assert not bench.neutron.members


@pytest.mark.parametrize(
    "engine, option, text, said",
    [
        (
            "suricata",
            "suricata_rules",
            "alert tcp any any -> (sid:1;)",
            "own.* at line 1",
        ),
        ("suricata", "suricata_rules", None, "there is no file .*own"),
        pytest.param(
            *(
                "zeek",
                "zeek_scripts",
                "event oops( {",
                "own.zeek, line 1: syntax error",
            ),
            marks=pytest.mark.zeek,
        ),
    ],
)
def test_a_broken_script_or_rule_is_named(bench, tmp_path, engine, option, text, said):
    path = tmp_path / f"own.{engine}"
    if text:
        path.write_text(text)
    daemon = bench.daemon(engine, **{option: [path]})
    with pytest.raises(LabError, match=f"(?s)flowtap-monitor: error: .*{said}"):
        daemon.start()
    assert not bench.neutron.members
    assert "flowtap" not in bench.vm.check(["nft", "list", "tables"])


def test_it_ends_if_a_firewall_removes_its_rules(bench):
    daemon = bench.start("suricata")
    bench.vm.check(["nft", "flush", "ruleset"])
    assert holds(lambda: not daemon.pid)
    assert "nftables table was removed" in daemon.output.read_text()
