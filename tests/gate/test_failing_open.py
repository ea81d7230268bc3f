"""The gate never has the only copy of a byte, so the ends can go on without it."""

import random
import signal
import socket
import time

import pytest

from flowtap.monitor.gate.wire.cache import LEASE_SECONDS
from tests.gate import policy
from tests.gate.rig import OTHER, PATIENCE, SERVER, SERVER6, SINK
from tests.gate.servers import ask, is_refused, request
from tests.harness.waiting import holds, quiet

RULES = {10: policy.web("out", also=[OTHER]), 11: policy.web("in", also=[OTHER])}
OK = request("GET", "/ok")
UPLOAD = request(
    "POST", "/ok", random.Random(1).randbytes(6 << 20), "Content-Type: image/png"
)


@pytest.mark.parametrize(
    ("how", "address"),
    [
        ("cut out", SERVER6),
        ("unassigned", SERVER),
        ("SIGTERM", SERVER),
        ("SIGKILL", SERVER),
    ],
)
def test_idle_and_busy_connections_survive(own_gate, how, address):
    gate = own_gate()
    network, red = gate.network, gate.network.red
    gate.assign(RULES)
    with (
        red.connect(address=address) as idle,
        red.connect(OTHER, address) as unread,
        red.connect(SINK, address) as busy,
    ):
        port, half = busy.getsockname()[1], len(UPLOAD) // 2
        for client in (idle, unread):
            ask(client, OK)
        busy.sendall(UPLOAD[:half])
        if how == "unassigned":
            gate.assign({}, tags=())
        elif how != "cut out":
            gate.process.send_signal(getattr(signal, how))
            gate.process.wait(PATIENCE)
        network.fail_open()
        busy.sendall(UPLOAD[half:])
        assert holds(lambda: red.sink.received[port] == UPLOAD, PATIENCE)
        for client in (idle, unread):
            ask(client, request("DELETE", "/unjudged"))


def test_a_connection_that_went_round_the_gate_is_not_taken_back(gate, red):
    gate.assign(RULES)
    with red.connect() as client:
        ask(client, OK)
        gate.network.fail_open()
        ask(client, OK)
        gate.network.impair()
        assert is_refused(client, OK)
    assert len(red.web.begun) == 2
    gate.alert("a gap")


def test_an_audit_finding_in_a_transfer_loses_no_byte(gate, red):
    gate.assign(
        {10: policy.web("out", mode="audit"), 11: policy.web("in", mode="audit")}
    )
    message = UPLOAD + b"\x16\x03\x01" + UPLOAD
    with red.connect(SINK) as client:
        port = client.getsockname()[1]
        client.sendall(message)
        assert holds(lambda: red.sink.received[port] == message, PATIENCE)
    gate.alert(rule="protocol", verdict="logged", src_port=port)


@pytest.mark.slow
def test_a_dead_gates_flows_do_not_pass_for_long(own_gate):
    gate = own_gate()
    red = gate.network.red
    gate.assign(RULES)
    with red.connect(OTHER) as unread, red.connect() as read:
        for client in (unread, read):
            ask(client, OK)
        gate.process.kill()
        gate.process.wait(PATIENCE)
        read.sendall(request("DELETE", "/at/once"))
        time.sleep(LEASE_SECONDS)
        unread.sendall(request("GET", "/late"))
        quiet()
        assert red.web.begun == red.other.begun == [("GET", "/ok")]
    # A new one takes over what it left.
    (gate.directory / "status.json").unlink()
    own_gate().assign(RULES)
    with red.connect() as client:
        ask(client, OK)


def test_a_gate_that_is_stopped_leaves_nothing_behind(own_gate):
    gate = own_gate()
    gate.assign(RULES)
    gate.network.red.connect().close()
    assert gate.stop() == 0
    member = gate.network.member
    assert {name for _, name in member.call(socket.if_nameindex)} == {
        "lo",
        "eth0",
        "eth1",
    }
    member.run('test -z "$(tc filter show dev eth0 ingress)"')
