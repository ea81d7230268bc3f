"""Without scripts, Zeek reads a copy: its logs are whole, and nothing waits for it."""

import signal
import socket

import pytest

from tests.gate import policy
from tests.gate.rig import OTHER, PATIENCE, SERVER, SERVER6, WEB, running
from tests.gate.servers import ask, is_refused, request
from tests.harness.waiting import holds

pytestmark = pytest.mark.zeek

RULES = {10: policy.web("out", also=[OTHER]), 11: policy.web("in", also=[OTHER])}
OK = request("GET", "/ok")


@pytest.fixture(scope="module")
def shared_gate(tmp_path_factory):
    yield from running(tmp_path_factory.mktemp("gate"), "--zeek", "zeek")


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


@pytest.mark.parametrize("address", [SERVER, SERVER6])
@pytest.mark.parametrize("server_port", [WEB, OTHER], ids=["read", "passed"])
def test_a_connection_is_logged_as_it_was(gate, red, address, server_port):
    gate.assign(RULES)
    body = bytes(range(256)) * 800
    message = request("POST", "/ok/large", body, "Content-Type: image/png")
    with red.connect(server_port, address) as client:
        ends = {"id.ctx.vlan": 11, "id.orig_p": client.getsockname()[1]}
        assert ask(client, message) == body
        client.shutdown(socket.SHUT_WR)
        assert client.recv(1) == b""
    gate.find("http", uri="/ok/large", response_body_len=len(body), **ends)
    seen = gate.find("conn", **ends)
    assert (seen["conn_state"], seen["missed_bytes"]) == ("SF", 0)
    assert (seen["service"], seen["orig_bytes"]) == ("http", len(message))
    assert [w for w in gate.log("weird") if w.get("uid") == seen["uid"]] == []


def test_a_denied_request_is_logged_with_its_403(gate, red):
    gate.assign(RULES)
    with red.connect() as client:
        assert is_refused(client, request("GET", "/denied"))
    gate.find("http", uri="/denied", status_code=403, **{"id.ctx.vlan": 10})


def test_nothing_waits_for_zeek(gate, red):
    gate.assign(RULES)
    zeek = gate.zeek
    zeek.suspend()
    try:
        for port in (WEB, OTHER):
            with red.connect(port) as client:
                ask(client, request("GET", f"/ok/meanwhile/{port}"))
        assert gate.network.probe()
    finally:
        zeek.resume()
    for port in (WEB, OTHER):
        gate.find("http", uri=f"/ok/meanwhile/{port}", status_code=200)


@pytest.mark.slow
def test_what_zeek_has_no_room_for_is_counted(gate, red):
    gate.assign(RULES)
    zeek, before = gate.zeek, gate.status()["drops"]
    message = request("POST", "/ok", bytes(4 << 20), "Content-Type: image/png")
    zeek.suspend()
    try:
        with red.connect() as client:
            for _ in range(3):
                ask(client, message)
    finally:
        zeek.resume()
    assert holds(lambda: gate.status()["drops"] > before, PATIENCE)


@pytest.mark.parametrize(
    "how", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.slow)]
)
def test_traffic_and_logs_outlive_zeek(own_gate, how):
    gate = own_gate("--zeek", "zeek", "--stall-seconds", "3")
    red, zeek = gate.network.red, gate.zeek
    gate.assign(RULES)
    with red.connect() as client:
        ask(client, request("GET", "/ok/before"))
        gate.find("http", uri="/ok/before")
        zeek.send_signal(how)
        assert holds(lambda: "started again" in gate.errors, PATIENCE)
        ask(client, OK)
        assert is_refused(client, request("GET", "/secret"))
    with red.connect() as client:
        ask(client, request("GET", "/ok/after"))
    gate.find("http", uri="/ok/after")
    (earlier,) = gate.directory.glob("http@*.log")
    assert "/ok/before" in earlier.read_text()
