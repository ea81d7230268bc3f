"""With an operator's scripts, Zeek holds what it judges."""

import gzip
import json
import signal
import socket
import threading
from pathlib import Path

import pytest

from tests.gate import policy
from tests.gate.rig import OTHER, PATIENCE, SERVER, SINK, running
from tests.gate.servers import ask, chunked, is_refused, request
from tests.harness import http2
from tests.harness.waiting import holds, quiet

pytestmark = pytest.mark.zeek

SCRIPT = Path(__file__).with_name("operator.zeek")
OK = request("GET", "/ok")


@pytest.fixture(scope="module")
def shared_gate(tmp_path_factory):
    yield from running(tmp_path_factory.mktemp("gate"), "--script", SCRIPT)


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


@pytest.mark.parametrize("first", ["GET", "MKCALENDAR"])
def test_a_script_stops_a_request_that_the_rules_allow(gate, red, first):
    """Zeek knows neither the port nor, in its signature, the second method."""
    # Under connection rules alone, the client's port holds nothing back.
    connects = policy.connections("out", SINK)
    gate.assign({10: connects, 11: policy.web("in", [("*", "/**")])})
    gate.forget_alerts()
    honest = request(first, "/fine")
    with red.connect(SINK) as client:
        port = client.getsockname()[1]
        client.sendall(honest)
        assert holds(lambda: red.sink.received[port] == honest, PATIENCE, 0.01)
        assert is_refused(client, request("GET", "/etc/passwd"))
    assert holds(lambda: red.sink.ends.get(port), PATIENCE) == "reset"
    assert red.sink.received[port] == honest
    gate.alert("path traversal", rule="script", vlan=11, src_port=port)


def test_what_puts_zeek_out_of_step_blocks_nothing(gate, red):
    gate.assign({10: policy.web("out"), 11: policy.web("in")})
    gate.forget_alerts()
    form = b"--x\r\nContent-Length: 99\r\n\r\na\r\n--x--\r\n"
    kind = "Content-Type: multipart/form-data; boundary=x"
    with red.connect() as client:
        assert ask(client, chunked("/ok", [form[:9], form[9:]], kind)) == form
        assert ask(client, request("POST", "/ok", b"next")) == b"next"
    assert gate.alerts() == []


def test_large_bodies_arrive_whole_and_zeek_misses_none_of_them(gate, red):
    gate.assign({10: policy.web("out"), 11: policy.web("in")})
    body = bytes(range(256)) * 12_000
    with red.connect() as client:
        port = client.getsockname()[1]
        assert ask(client, request("POST", "/ok", body, "Content-Type: a/b")) == body
    sizes = {"request_body_len": len(body), "response_body_len": len(body)}
    gate.find("http", **sizes, **{"id.orig_p": port})


@pytest.mark.slow
def test_what_is_costly_for_zeek_leaves_time_for_others(gate, red, blue):
    gate.assign({20: policy.web("out")})
    bomb = request(
        "POST", "/", gzip.compress(bytes(250 << 20)), "Content-Encoding: gzip"
    )
    with blue.connect() as quiet, red.connect(SINK) as noisy:
        port, answered = noisy.getsockname()[1], 0
        sending = threading.Thread(target=noisy.sendall, args=[bomb])
        sending.start()
        while len(red.sink.received[port]) < len(bomb):
            ask(quiet, OK)
            answered += 1
        sending.join()
    # Taking turns, the bomb's eight batches would let a few requests through.
    assert answered > 10


@pytest.mark.parametrize(
    ("how", "why"),
    [
        (signal.SIGKILL, "Zeek ended"),
        pytest.param(signal.SIGSTOP, "has not answered", marks=pytest.mark.slow),
    ],
)
def test_the_gate_ends_with_zeek_and_lets_nothing_by(own_gate, how, why):
    gate = own_gate("--stall-seconds", "3", "--script", SCRIPT)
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


def test_http_2_is_no_way_round_a_script(gate, red):
    gate.assign({10: policy.web("out")})
    with red.connect(SINK) as client:
        assert is_refused(client, http2.PREFACE + http2.SETTINGS)
        port = client.getsockname()[1]
    gate.alert("Zeek scripts", rule="protocol")
    assert not red.sink.received[port]
