"""The gate as its daemon sees it: probes, files, and what happens when Zeek fails."""

import json
import signal
import socket
import subprocess
import sys

import pytest

from tests.gate import policy
from tests.gate.rig import OTHER, PATIENCE, SERVER, SERVER6
from tests.gate.servers import ask, is_refused, request
from tests.harness.waiting import holds, quiet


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


def test_logs_tell_tenants_with_the_same_addresses_apart(gate, red, blue):
    gate.assign({10: policy.web("out"), 20: policy.connections("out", OTHER)})
    with (
        red.connect(source_port=4000) as one,
        blue.connect(OTHER, source_port=4000) as two,
    ):
        ask(one, request("GET", "/ok/red"))
        ask(two, request("GET", "/blue"))
    gate.find("http", uri="/ok/red", status_code=200, **{"id.ctx.vlan": 10})
    gate.find("http", uri="/blue", status_code=200, **{"id.ctx.vlan": 20})
    gate.find("flowtap_requests", vlan=10, port_id="port-10", target="/ok/red")
    assert all("uid" in record for record in gate.log("weird"))
    for record in gate.log("http"):
        assert record["uri"] != ("/blue", "/ok/red")[record["id.ctx.vlan"] >= 20]


def test_a_script_drops_a_request_before_it_arrives(gate, red):
    gate.assign({})
    gate.forget_alerts()
    with red.connect() as client:
        ask(client, request("GET", "/fine"))
        assert is_refused(client, request("GET", "/%0adone%201%20T%0a/etc/passwd"))
        port = client.getsockname()[1]
    assert holds(lambda: red.web.ends.get(port), PATIENCE) == "reset"
    assert red.web.begun == [("GET", "/fine")]
    gate.alert("path traversal", rule="script", verdict="blocked", vlan=10)
    assert gate.network.probe()


def test_a_script_drops_connections_and_datagrams(gate, red):
    gate.assign({})
    with red.listen(666), pytest.raises(ConnectionRefusedError):
        red.connect(666)
    with (
        red.server.socket(socket.AF_INET, socket.SOCK_DGRAM) as bad,
        red.server.socket(socket.AF_INET, socket.SOCK_DGRAM) as good,
        red.client.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender,
    ):
        bad.bind(("", 666))
        good.bind(("", 667))
        good.settimeout(PATIENCE)
        for port in (666, 666, 667):
            sender.sendto(b"x", (SERVER, port))
        assert good.recv(9) == b"x"
        with pytest.raises(BlockingIOError):
            bad.recv(9, socket.MSG_DONTWAIT)


def test_only_connection_rules_do_not_wait_for_zeek(gate, red):
    gate.assign(
        {10: policy.web("out", also=[OTHER]), 11: policy.web("in", also=[OTHER])}
    )
    with red.connect(OTHER) as plain, red.connect() as judged:
        for client in (plain, judged):
            ask(client, request("GET", "/ok"))
        zeek = gate.zeek
        zeek.suspend()
        try:
            plain.sendall(request("GET", "/early"))
            assert holds(lambda: ("GET", "/early") in red.other.begun, 5)
            judged.sendall(request("GET", "/ok/late"))
            assert not gate.network.probe(seconds=0.3)
            assert ("GET", "/ok/late") not in red.web.begun
        finally:
            zeek.resume()
        assert holds(lambda: ("GET", "/ok/late") in red.web.begun, PATIENCE)
    assert gate.network.probe()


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
    ("how", "why"),
    [
        (signal.SIGKILL, "Zeek ended"),
        pytest.param(signal.SIGSTOP, "has not answered", marks=pytest.mark.slow),
    ],
)
def test_the_gate_ends_with_zeek_and_lets_nothing_by(own_gate, how, why):
    gate = own_gate("--stall-seconds", "3")
    red, zeek = gate.network.red, gate.zeek
    gate.assign({10: policy.web("out")})
    with red.connect() as client:
        ask(client, request("GET", "/ok"))
        zeek.send_signal(how)
        client.sendall(request("GET", "/ok/after"))
        assert not gate.network.probe(seconds=0.3)
        assert gate.process.wait(PATIENCE) == 1
    quiet()
    assert why in gate.errors
    assert not zeek.is_running()
    assert red.web.begun == [("GET", "/ok")]


@pytest.mark.slow
def test_two_arms_holding_everything_and_the_last_logs(own_gate, tmp_path):
    script = tmp_path / "hold.zeek"
    script.write_text("""
        redef FlowTap::hold_everything = T;
        event http_header(c: connection, is_orig: bool, original_name: string,
                          name: string, value: string)
            { if ( name == "EVIL" ) FlowTap::drop(c, "evil"); }""")
    gate = own_gate("--return-interface", "eth1", "--script", script)
    red = gate.network.red
    assert gate.network.probe(back_on="back")
    gate.assign(
        {10: policy.connections("out", OTHER), 11: policy.connections("in", OTHER)}
    )
    with red.connect(OTHER) as evil, red.connect(OTHER) as still_open:
        ask(still_open, request("GET", "/"))
        assert is_refused(evil, request("GET", "/evil", None, "Evil: yes"))
        assert red.other.begun == [("GET", "/")]
        assert gate.stop() == 0
        gate.find("conn", service="http", **{"id.orig_p": still_open.getsockname()[1]})


@pytest.mark.slow
def test_a_broken_script_ends_the_gate_before_it_opens(own_gate, tmp_path):
    (tmp_path / "status.json").write_text(json.dumps({}))
    (tmp_path / "broken.zeek").write_text("event nonsense(")
    gate = own_gate("--script", tmp_path / "broken.zeek")
    assert gate.process.wait(PATIENCE) == 1
    assert "broken.zeek" in gate.errors
    assert gate.status() is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--interface", "absent0"], "cannot open the interface absent0"),
        (["--interface", "absent0", "--zeek", "/absent"], "cannot find /absent"),
    ],
)
def test_a_mistake_is_named(tmp_path, options, message):
    argv = [sys.executable, "-m", "flowtap.monitor.gate", "--directory", tmp_path]
    ran = subprocess.run([*argv, *options], capture_output=True, text=True)
    assert ran.returncode == 1
    assert message in ran.stderr
    assert "Traceback" not in ran.stderr
