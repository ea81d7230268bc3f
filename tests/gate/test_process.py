"""The gate as its daemon sees it: probes, files and options."""

import socket
import subprocess
import sys

import pytest

from tests.gate import policy
from tests.gate.rig import PATIENCE, SERVER, SERVER6
from tests.gate.servers import ask, is_refused, request
from tests.harness.waiting import holds


@pytest.mark.parametrize("tci", [10, 0x200B, 4000, 0x2FFE])
def test_probes_come_back_with_any_tag(gate, tci):
    gate.assign({})
    assert gate.network.probe(tci)


@pytest.mark.parametrize("address", [SERVER, SERVER6])
def test_everything_passes_without_rules(gate, red, address):
    gate.assign({})
    body = bytes(range(256)) * 4096
    with red.connect(address=address) as client:
        assert ask(client, request("DELETE", "/anything", body)) == body


def test_an_unknown_tag_is_dropped(gate, red, blue):
    gate.assign({}, tags=(10, 20, 21))
    with pytest.raises(OSError, match=r"timed out|No route"):
        red.connect(timeout=0.5)
    blue.connect().close()


def test_status_counts_each_port_and_no_probes(gate, red):
    gate.assign({}, tags=())
    before = gate.status()
    assert gate.network.probe(10)
    gate.assign({}, tags=(10, 11))
    with red.client.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        for _ in range(50):
            sender.sendto(bytes(1000), (SERVER, 9))
    assert holds(lambda: gate.status()["ports"]["port-11"] >= 50, PATIENCE)
    after = gate.status()
    assert after["packets"] - before["packets"] == sum(after["ports"].values())
    assert after["bytes"] - before["bytes"] > 100 * 1000
    assert after["drops"] == before["drops"]
    assert after["ports"].keys() == {"port-10", "port-11"}


def test_bad_assignments_change_nothing(gate, red):
    gate.assign({10: policy.web("out")})
    before = gate.status()["loaded"]
    (gate.directory / "assignments.json").write_text('{"assignments": [')
    assert holds(lambda: "has no list of assignments" in gate.errors, PATIENCE)
    assert gate.status()["loaded"] == before
    wrong = {"version": 99, "service": "x"}
    loaded = gate.write({10: wrong, 30: wrong}, tags=(10, 11, 30))
    assert holds(lambda: gate.status()["loaded"] == [before[0], loaded[1]], PATIENCE)
    assert "port-10 are not loaded" in gate.errors
    with red.connect() as client:
        ask(client, request("GET", "/ok"))
        assert is_refused(client, request("GET", "/secret"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--interface", "absent0"], "cannot open the interface absent0"),
        (["--interface", "absent0", "--zeek", "/absent"], "cannot find /absent"),
        (["--interface", "absent0", "--no-zeek", "--script", "x"], "needs Zeek"),
    ],
)
def test_a_mistake_is_named(tmp_path, options, message):
    argv = [sys.executable, "-m", "flowtap.monitor.gate", "--directory", tmp_path]
    ran = subprocess.run([*argv, *options], capture_output=True, text=True)
    assert ran.returncode == 1
    assert message in ran.stderr
    assert "Traceback" not in ran.stderr
