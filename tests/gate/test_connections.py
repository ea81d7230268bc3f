"""Connection rules, changes of rules, and the lives of honest connections."""

import concurrent.futures
import random
import socket
import struct
import time

import pytest

from tests.gate import policy
from tests.gate.rig import CLIENT, OTHER, PATIENCE, SERVER, SERVER6, SINK, WEB
from tests.gate.servers import ask, is_refused, is_reset, request
from tests.harness.waiting import holds

BOTH = {10: policy.web("out"), 11: policy.web("in")}
OK = request("GET", "/ok")


@pytest.mark.parametrize(("tag", "direction"), [(10, "out"), (11, "in")])
@pytest.mark.parametrize("address", [SERVER, SERVER6])
def test_what_is_not_listed_is_refused_at_once(gate, red, tag, direction, address):
    gate.assign({tag: policy.connections(direction, WEB)})
    for vm in (red.client, red.server):
        vm.run("ip neighbour flush dev eth0")
    with red.connect(WEB, address) as client:
        ask(client, OK)
    with pytest.raises(ConnectionRefusedError):
        red.connect(OTHER, address)
    gate.alert(rule="connection", vlan=tag, dst_ip=address, dst_port=OTHER)
    assert red.other.ends == {}


def test_a_server_may_not_call_back(gate, red):
    gate.assign({11: policy.connections("in", WEB)})
    with red.client.socket() as listener, red.server.socket() as caller:
        listener.bind(("", 7000))
        listener.listen()
        caller.settimeout(PATIENCE)
        with pytest.raises(ConnectionRefusedError):
            caller.connect((CLIENT, 7000))


@pytest.mark.parametrize("address", [SERVER, SERVER6])
def test_datagrams_with_their_replies_fragments_and_errors(gate, red, address):
    gate.assign(
        {
            10: policy.connections("out", 7001, 7003, protocol="udp"),
            11: policy.connections("in", [7001, 7003], protocol="udp"),
        }
    )
    kind = socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM
    with (
        red.client.socket(*kind) as client,
        red.server.socket(*kind) as allowed,
        red.server.socket(*kind) as forbidden,
    ):
        for end, port in ((client, 0), (allowed, 7001), (forbidden, 7002)):
            end.bind(("", port))
            end.settimeout(PATIENCE)
        large = random.Random(1).randbytes(20_000)
        for port in (7002, 7001):
            client.sendto(large, (address, port))
        data, sender = allowed.recvfrom(65_000)
        allowed.sendto(data, sender)
        assert client.recv(65_000) == large
        forbidden.setblocking(False)
        with pytest.raises(BlockingIOError):
            forbidden.recv(9)
        client.connect((address, 7003))
        client.send(b"anyone?")
        with pytest.raises(ConnectionRefusedError):
            client.recv(9)


def test_repeated_denials_are_folded(gate, red):
    gate.assign({10: policy.connections("out", WEB)})
    gate.forget_alerts()
    with red.client.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        for _ in range(100):
            sender.sendto(b"x", (SERVER, 7004))
    assert holds(lambda: sum(a["count"] for a in gate.alerts()) == 100, PATIENCE)
    assert len(gate.alerts()) < 10


def test_new_rules_keep_what_they_allow_and_end_the_rest(gate, red):
    gate.assign({10: policy.web("out", also=[OTHER])})
    with red.connect() as kept, red.connect(OTHER) as revoked:
        ask(revoked, OK)
        port = revoked.getsockname()[1]
        later = request("DELETE", "/now/allowed")
        kept.sendall(later[:12])
        gate.assign({10: policy.web("out", [("DELETE", "/now/*")])})
        assert is_reset(revoked)
        assert holds(lambda: red.other.ends.get(port), PATIENCE) == "reset"
        ask(kept, later[12:])
        assert is_refused(kept, OK)
    assert red.web.begun == [("DELETE", "/now/allowed")]


def test_first_rules_keep_a_connection_that_they_allow(gate, red):
    gate.assign({})
    with red.connect(OTHER) as client:
        ask(client, OK)
        gate.assign({10: policy.connections("out", OTHER)})
        ask(client, OK)


def forget_everything(gate, rules):
    gate.assign({}, tags=())
    gate.assign(rules)


@pytest.mark.parametrize("tag", [10, 11])
def test_a_connection_whose_start_was_missed_is_refused(gate, red, tag):
    gate.assign({})
    with red.connect() as client:
        port = client.getsockname()[1]
        ask(client, OK)
        forget_everything(gate, {tag: BOTH[tag]})
        assert is_refused(client, OK)
    assert holds(lambda: red.web.ends.get(port), PATIENCE) == "reset"
    assert len(red.web.begun) == 1
    gate.alert(rule="unseen", vlan=tag)


def test_the_rules_can_let_it_finish_under_connection_rules(gate, red):
    gate.assign({})
    with red.connect() as old, red.connect(OTHER) as unlisted:
        ask(old, OK)
        ask(unlisted, OK)
        forget_everything(gate, {10: policy.web("out", unseen="finish")})
        ask(old, request("DELETE", "/unjudged"))
        assert is_refused(unlisted, OK)
    with red.connect() as new:
        assert is_refused(new, request("DELETE", "/judged"))


def test_loss_reordering_and_repeats_block_nothing_honest(gate, red):
    gate.assign(BOTH)
    gate.forget_alerts()

    def talk(seed):
        chance = random.Random(seed)
        with red.connect() as client:
            for size in (10, 200_000, 3000, 0):
                body = chance.randbytes(size)
                assert (
                    ask(client, request("POST", "/ok", body, "Content-Type: image/png"))
                    == body
                )

    for vm in (red.client, red.server):
        vm.run("ethtool -K eth0 tx off >/dev/null")
    try:
        gate.network.impair(lose=0.004, delay=0.03, repeat=0.02)
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            list(pool.map(talk, range(4)))
    finally:
        gate.network.impair()
        for vm in (red.client, red.server):
            vm.run("ethtool -K eth0 tx on tso on >/dev/null")
    assert gate.alerts() == []


def test_keep_alives_and_a_closed_window(gate, red):
    gate.assign(BOTH)
    gate.forget_alerts()
    message = request("POST", "/ok", bytes(2 << 20), "Content-Type: image/png")
    red.sink.reading.clear()
    with red.connect() as idle, red.connect(SINK) as blocked:
        idle.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT):
            idle.setsockopt(socket.IPPROTO_TCP, option, 1)
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            sending = pool.submit(blocked.sendall, message)
            time.sleep(2.3)
            red.sink.reading.set()
            sending.result()
        port = blocked.getsockname()[1]
        assert holds(lambda: red.sink.received[port] == message, PATIENCE)
        ask(idle, OK)
    assert gate.alerts() == []


def test_a_port_in_time_wait_is_used_again(gate, red):
    gate.assign(BOTH)
    closing = request("GET", "/ok", None, "Connection: close")
    for _ in range(5):
        with red.connect(source_port=4002) as client:
            ask(client, closing)
            assert client.recv(1) == b""
        assert holds(lambda: is_free(red, 4002), PATIENCE, 0.01)
    assert len(red.web.requests) == 5


def is_free(tenant, port):
    with tenant.client.socket() as trial:
        try:
            trial.bind(("", port))
        except OSError:
            return False
    return True


def test_what_comes_before_a_reset_arrives_before_it(gate, red):
    gate.assign(BOTH)
    with red.connect(SINK) as client:
        port = client.getsockname()[1]
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        client.sendall(OK)
    assert holds(lambda: red.sink.ends.get(port), PATIENCE) == "reset"
    assert red.sink.received[port] == OK


@pytest.mark.parametrize("address", [SERVER, SERVER6])
def test_a_stream_follows_the_paths_mtu(own_gate, address):
    """The error comes from beyond the gate, and is about a stand-in's segment."""
    gate = own_gate()
    red = gate.network.red
    gate.assign({10: policy.web("out")}, tags=(10, 11))
    message = request("POST", "/ok", bytes(50_000), "Content-Type: image/png")
    gate.network.impair(mtu=1300)
    with red.connect(SINK, address) as client:
        port = client.getsockname()[1]
        client.sendall(message)
        assert holds(lambda: red.sink.received[port] == message, PATIENCE)
    assert gate.alerts() == []
