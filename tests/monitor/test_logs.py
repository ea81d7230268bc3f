"""No record is lost, repeated or misdelivered, whatever happens meanwhile."""

import json
import os
import re
import signal
import threading
import time
from pathlib import Path

import pytest

from tests.harness.daemon import assignment
from tests.harness.waiting import eventually, holds
from tests.monitor import traffic
from tests.monitor.traffic import BOTH, TAGS

pytestmark = pytest.mark.slow

ENGINES = ["suricata", pytest.param("zeek", marks=pytest.mark.zeek)]
RSYSLOG = Path(__file__).parents[2] / "etc/rsyslog.d/flowtap-monitor.conf"


def paths(daemon, project):
    zeek = [record["uri"] for record in daemon.records(project, "http")]
    eve = daemon.records(project, "eve")
    return zeek + [r["http"]["url"] for r in eve if r["event_type"] == "http"]


def connections(daemon, project):
    zeek = [record["id.orig_p"] for record in daemon.records(project, "conn")]
    eve = daemon.records(project, "eve")
    return zeek + [r["src_port"] for r in eve if r["event_type"] == "flow"]


def await_path(daemon, project, path):
    assert holds(lambda: path in paths(daemon, project))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_tag_changes_hands(bench, engine):
    daemon = bench.start(engine, "passive", [assignment(5, "red")])
    bench.wire.send(traffic.http("red", close=False))
    await_path(daemon, "red", "/red")

    # The frames come before the daemon can know whose they are.
    bench.neutron.up = False
    time.sleep(0.5)
    bench.assign(assignment(5, "blue"))
    bench.wire.send(traffic.http("blue", tag=5, sport=40001))
    assert holds(lambda: list(daemon.state_directory.glob("*-waiting/*.log")))
    bench.neutron.up = True
    await_path(daemon, "blue", "/blue")

    daemon.stop()
    assert (paths(daemon, "red"), connections(daemon, "red")) == (["/red"], [40000])
    assert (paths(daemon, "blue"), connections(daemon, "blue")) == (["/blue"], [40001])
    assert connections(daemon, None) == []


@pytest.mark.parametrize("engine", ENGINES)
def test_nothing_is_lost_by_restarts_while_neutron_is_down(bench, engine):
    daemon = bench.start(engine, "passive", BOTH, hang_timeout=4)
    bench.neutron.up = False

    def restart():
        daemon.stop()
        daemon.start()

    def crash():
        time.sleep(1)  # Or it may repeat what it had not yet noted as sorted.
        os.kill(daemon.pid, signal.SIGKILL)
        assert holds(lambda: not daemon.pid)
        daemon.start()

    def hang():
        daemon.pause_engine()
        assert holds(lambda: daemon.status["engine_starts"] == 2 and daemon.engine_pid)

    events = (restart, crash, hang, daemon.stop)
    for number, event in enumerate(events):
        bench.wire.send(
            traffic.http("red", f"/{number}", sport=number + 2000, close=False)
        )
        await_path(daemon, "red", f"/{number}")
        event()
    assert paths(daemon, "red") == ["/0", "/1", "/2", "/3"]
    assert connections(daemon, "red") == [2000, 2001, 2002, 2003]

    bench.neutron.up = True
    daemon.start()
    assert holds(lambda: daemon.status["registered"])
    assert len(bench.neutron.members) == 1


@pytest.mark.parametrize("engine", ENGINES)
def test_frames_without_tags_go_to_the_monitors_project(bench, engine):
    daemon = bench.start(engine, "passive", [assignment(None, "red")], "plain")
    bench.wire.send(frame[:12] + frame[16:] for frame in traffic.http("red"))
    await_path(daemon, "red", "/red")
    assert holds(
        lambda: any("port-of-red" in r["ports"] for r in bench.neutron.reports)
    )
    records = daemon.records("red", "http") + daemon.records("red", "eve")
    assert {record["port_id"] for record in records} == {"port-of-red"}


class Siem:
    def __init__(self, host):
        self._listener = host.socket()
        self._listener.bind(("127.0.0.1", 0))
        self._listener.listen()
        self.port = self._listener.getsockname()[1]
        self.messages = []
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with self._listener, self._listener.accept()[0].makefile("rb") as stream:
            while length := b"".join(iter(lambda: stream.read(1).strip(), b"")):
                self.messages.append(stream.read(int(length)).decode())


@pytest.mark.parametrize("engine", ENGINES)
def test_rotation_loses_nothing_on_disk_or_on_the_way_to_a_siem(
    bench, engine, tmp_path
):
    (script := tmp_path / "often.zeek").write_text(
        "redef Log::default_rotation_interval = 1sec;"
    )
    small = {"max_file_mb": 0.02, "max_backlog_mb": 0.5, "zeek_scripts": [script]}
    daemon = bench.start(engine, "passive", BOTH, **small)
    siem = Siem(bench.vm)
    text = RSYSLOG.read_text().replace(
        "/var/log/flowtap-monitor", str(daemon.log_directory)
    )
    text = text.replace(
        '"siem.example.com" port="514"', f'"127.0.0.1" port="{siem.port}"'
    )
    (tmp_path / "rsyslog.conf").write_text(
        f'global(workDirectory="{tmp_path}")\n{text}'
    )
    rsyslogd = bench.vm.popen(
        ["rsyslogd", "-n", "-iNONE", "-f", tmp_path / "rsyslog.conf"]
    )
    try:
        wanted = {project: [f"/{project}/{n}" for n in range(120)] for project in TAGS}
        for n in range(120):
            for project in TAGS:
                bench.wire.send(
                    traffic.http(project, wanted[project][n], sport=2000 + n)
                )
            time.sleep(0.02)
        await_path(daemon, "blue", wanted["blue"][-1])
        daemon.stop()
        log = "http" if engine == "zeek" else "eve"
        assert len(list(daemon.log_directory.glob(f"projects/red/{log}.*"))) > 2
        assert not list(daemon.state_directory.glob(f"{engine}/*.log"))

        def shipped(project):
            head = re.compile(rf"<\d+>1 \S+ \S+ {project} - {log} - ")
            found = (head.split(message) for message in list(siem.messages))
            records = [json.loads(parts[1]) for parts in found if len(parts) == 2]
            on_disk = daemon.records(project, log)
            assert sorted(map(str, records)) == sorted(map(str, on_disk))

        for project in TAGS:
            assert sorted(paths(daemon, project)) == sorted(wanted[project])
            eventually(lambda project=project: shipped(project), 30)
    finally:
        rsyslogd.terminate()
        rsyslogd.wait()
