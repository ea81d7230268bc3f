"""What no analyzer reads passes without Zeek, and is still governed."""

import random
import socket
import ssl
import subprocess
import threading
from pathlib import Path

import pytest

from tests.gate import policy
from tests.gate.rig import OTHER, PATIENCE, SERVER, SERVER6, SINK, running
from tests.gate.servers import ask, is_refused, request, response
from tests.harness.waiting import holds

pytestmark = [pytest.mark.zeek, pytest.mark.slow]

TLS = 5003
RULES = {
    10: policy.connections("out", SINK, OTHER, TLS),
    11: policy.connections("in", SINK, OTHER, TLS),
}
NOISE = bytes(1024) + random.Random(1).randbytes(1 << 20)


@pytest.fixture(scope="module", params=["script", "copy"])
def reader(request):
    return request.param


@pytest.fixture(scope="module")
def shared_gate(tmp_path_factory, reader):
    home = tmp_path_factory.mktemp("gate")
    (script := Path(home, "bypass.zeek")).write_text("redef FlowTap::bypass = T;")
    options = ("--script", script) if reader == "script" else ("--zeek", "zeek")
    yield from running(home, *options)


with_script = pytest.mark.parametrize("reader", ["script"], indirect=True)


def deliver(tenant, client, data):
    port = client.getsockname()[1]
    expected = tenant.sink.received[port] + data
    client.sendall(data)
    assert holds(lambda: tenant.sink.received[port] == expected, PATIENCE, 0.01)


def summary(gate, port):
    return gate.find("conn", **{"id.ctx.vlan": 10, "id.orig_p": port})


@pytest.mark.parametrize("address", [SERVER, SERVER6])
@pytest.mark.parametrize("offloads", ["on", "off"])
def test_a_transfer_arrives_whole_and_is_counted(gate, red, address, offloads):
    for vm in (red.client, red.server):
        vm.run(f"ethtool -K eth0 tx {offloads} >/dev/null")
    gate.assign(RULES)
    before = gate.status()
    with red.connect(SINK, address) as client:
        port = client.getsockname()[1]
        for _ in range(8):
            deliver(red, client, NOISE)
    seen = summary(gate, port)
    assert (seen["orig_bytes"], seen["conn_state"]) == (8 * len(NOISE), "SF")
    assert seen["orig_ip_bytes"] < 2 * len(NOISE)
    # Each frame passes twice, once for each end.
    assert gate.status()["bytes"] - before["bytes"] > 16 * len(NOISE)
    assert gate.alerts() == []


def test_http_stays_with_zeek_however_long(gate, red):
    gate.assign(RULES)
    with red.connect(OTHER) as client:
        port = client.getsockname()[1]
        ask(client, request("POST", "/first", NOISE))
        ask(client, request("GET", "/second"))
    gate.find("http", uri="/second")
    assert summary(gate, port)["missed_bytes"] == 0


@with_script
def test_requests_still_wait_for_zeek_and_answers_do_not(gate, red, monkeypatch):
    gate.assign({10: policy.web("out"), 11: policy.web("in")})
    zeek, answer = gate.zeek, red.web.answer

    def answer_unread(*asked):
        zeek.suspend()
        return answer(*asked)

    with red.connect() as client:
        try:
            with monkeypatch.context() as patch:
                patch.setattr(red.web, "answer", answer_unread)
                ask(client, request("GET", "/ok/first"))
            client.sendall(request("GET", "/ok/second"))
            assert not gate.network.probe(seconds=0.3)
            assert red.web.begun == [("GET", "/ok/first")]
        finally:
            zeek.resume()
        response(client)
        assert is_refused(client, request("GET", "/secret"))
    assert red.web.begun == [("GET", "/ok/first"), ("GET", "/ok/second")]
    gate.find("http", uri="/ok/first", status_code=200)
    gate.forget_alerts()


def test_tls_passes_without_zeek_after_its_handshake(gate, red, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    argv = ["openssl", "req", "-x509", "-nodes", "-subj", "/CN=shop", "-newkey", "rsa"]
    subprocess.run([*argv, "-keyout", key, "-out", certificate], check=True)
    theirs = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    theirs.load_cert_chain(certificate, key)
    ours = ssl.create_default_context(cafile=certificate)

    def serve():
        with theirs.wrap_socket(listener.accept()[0], server_side=True) as accepted:
            while accepted.recv(1):
                accepted.sendall(NOISE)

    gate.assign(RULES)
    with red.listen(TLS) as listener:
        threading.Thread(target=serve, daemon=True).start()
        with ours.wrap_socket(red.connect(TLS), server_hostname="shop") as client:
            port = client.getsockname()[1]
            with client.makefile("rb") as reader:
                for _ in range(8):
                    client.sendall(b"?")
                    assert reader.read(len(NOISE)) == NOISE
    gate.find("ssl", server_name="shop", established=True)
    seen = summary(gate, port)
    assert seen["resp_ip_bytes"] < 2 * len(NOISE) < 8 * len(NOISE) < seen["resp_bytes"]


def test_new_rules_reset_both_ends_of_a_silent_one(gate, red):
    gate.assign(RULES)
    with red.connect(SINK) as client:
        port = client.getsockname()[1]
        for _ in range(4):
            deliver(red, client, NOISE)
        gate.assign({10: policy.connections("out", OTHER)})
        with pytest.raises(ConnectionResetError):
            client.recv(1)
    assert holds(lambda: red.sink.ends.get(port) == "reset", PATIENCE)
    assert summary(gate, port)["orig_ip_bytes"] < 2 * len(NOISE)
    gate.forget_alerts()


@with_script
def test_a_port_without_rules_shows_zeek_all(gate, red):
    gate.assign({})
    with red.connect(SINK) as client:
        port = client.getsockname()[1]
        deliver(red, client, NOISE)
    assert summary(gate, port)["orig_ip_bytes"] > len(NOISE)


def test_without_the_option_zeek_sees_all(own_gate):
    gate = own_gate("--script", Path(__file__).with_name("operator.zeek"))
    gate.assign(RULES)
    with gate.network.red.connect(SINK) as client:
        port = client.getsockname()[1]
        deliver(gate.network.red, client, NOISE)
        client.shutdown(socket.SHUT_WR)
        assert client.recv(1) == b""
    assert summary(gate, port)["orig_ip_bytes"] > len(NOISE)
