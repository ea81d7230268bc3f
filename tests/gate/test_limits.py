"""What one project does to the gate, and what another notices of it."""

import concurrent.futures
import contextlib
import fcntl
import functools
import random
import re
import socket
import subprocess
import sys
import termios
import time

import pytest

from tests.gate import policy
from tests.gate.crafted import Crafted
from tests.gate.rig import CRAFTED, PATIENCE, SERVER, SINK
from tests.gate.servers import ask, request, response
from tests.harness.waiting import holds

OK = request("GET", "/ok")
# Pings, since the kernel would pass a flow by itself.
FLOOD = """
import socket, time
link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
link.bind(("member", 0))
frame = bytes.fromhex("020000000002 020000000001 8100000a 0800"
    "4500001c 00000000 400166df 0a000001 0a000002 0800f7ff 00000000")
while True:
    link.send(frame)
"""


@pytest.mark.slow
def test_a_flood_is_dropped_from_its_own_queue(gate, blue):
    gate.assign({20: policy.web("out")}, tags=(10, 20, 21))
    before = gate.status()
    argv = [*gate.network.switch.enter, sys.executable, "-c", FLOOD]
    with subprocess.Popen(argv) as flood:
        try:
            assert holds(lambda: gate.status()["drops"] > before["drops"], PATIENCE)
            with blue.connect() as client:
                for _ in range(30):
                    ask(client, OK)
                    assert gate.network.probe()
                info = client.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 104)
        finally:
            flood.kill()
    after = gate.status()
    gate.assign({}, tags=())
    lost_and_resent = int.from_bytes(info[100:104], sys.byteorder)
    assert lost_and_resent < 15
    offered = after["ports"]["port-10"] - before["ports"]["port-10"]
    assert offered > (after["drops"] - before["drops"]) * 0.9


def is_acknowledged(client):
    return not any(fcntl.ioctl(client, termios.TIOCOUTQ, bytes(4)))


@pytest.fixture
def small(own_gate):
    """A port has 10 connections, 192 KiB for its readers and 64 KiB for its sockets."""
    gate = own_gate("--max-connections", "40", "--max-buffer-mib", "1")
    gate.assign({10: policy.web("out"), 20: policy.web("out")})
    return gate


def test_connections_and_buffers_have_shares(small):
    gate, red, blue = small, small.network.red, small.network.blue
    with contextlib.ExitStack() as stack:
        hog = stack.enter_context(red.connect(SINK))
        held = [stack.enter_context(red.connect()) for _ in range(9)]
        with pytest.raises(TimeoutError):
            red.connect(timeout=0.5)
        gate.alert("--max-connections", vlan=10)
        # The gate keeps a head until it is whole.
        largest, large = (
            request("GET", "/ok", None, "Filler: " + "a" * size)
            for size in (62_000, 16_000)
        )
        hog.sendall(largest[:-1])
        port = hog.getsockname()[1]
        assert holds(lambda: red.sink.received[port] == largest[:-1], PATIENCE)
        for client in held:
            client.sendall(large[:-1])
            assert holds(functools.partial(is_acknowledged, client), PATIENCE, 0.01)
        gate.alert("more buffered bytes", vlan=10, src_port=port)
        for client in held:
            client.sendall(large[-1:])
            response(client)
        for _ in range(9):
            ask(stack.enter_context(blue.connect()), OK)
        for client in held:
            ask(client, OK)


def test_connections_that_have_ended_give_way(small):
    small.assign({10: policy.web("out")}, tags=(10, 11))
    for _ in range(50):
        with small.network.red.connect() as client:
            ask(client, OK)
        time.sleep(0.03)
    assert small.alerts() == []


def test_a_small_share_slows_large_bodies_and_loses_none(small):
    body = random.Random(1).randbytes(1 << 20)

    def talk(_):
        with small.network.red.connect() as client:
            return ask(client, request("POST", "/ok", body, "Content-Type: image/png"))

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert list(pool.map(talk, range(8))) == [body] * 8
    assert small.alerts() == []


def socket_bytes(gate):
    """The kernel's own count, of all sockets in the member."""
    argv = [*gate.network.member.enter, "ss", "--tcp", "--memory", "--numeric"]
    listed = subprocess.run(argv, capture_output=True, text=True, check=True).stdout
    return sum(map(int, re.findall(r"[(,][rw](\d+)", listed)))


def test_sockets_have_shares_and_who_fills_them_is_ended(small):
    red, blue = small.network.red, small.network.blue
    upload = request("POST", "/ok", bytes(200_000), "Content-Type: image/png")
    hogs = [Crafted(red).open() for _ in range(4)]
    # Each leaves a hole at the start, so the kernel must keep all that follows.
    for at in range(1, 30_000, 1400):
        for hog in hogs:
            hog.send(at, bytes(1400))
    assert 32 << 10 < socket_bytes(small) < 96 << 10
    with blue.connect() as client:
        ask(client, upload)

    def is_ended():
        hogs[0].send(31_000, bytes(1400))
        return small.log("flowtap_alerts")

    assert holds(is_ended, PATIENCE)
    small.alert("more buffered bytes", vlan=10, src_ip=CRAFTED)
    assert holds(lambda: socket_bytes(small) < 32 << 10, PATIENCE)
    with red.connect() as client:
        ask(client, upload)
    for hog in hogs:
        hog.link.close()


def test_trouble_with_the_interface_is_explained(own_gate):
    gate = own_gate("--return-interface", "eth1")
    gate.network.member.run("ip link set eth1 mtu 1000")
    gate.assign({})
    with gate.network.red.client.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        sender.sendto(bytes(1400), (SERVER, 9))
    assert holds(lambda: gate.status()["drops"] == 1, PATIENCE)
    assert "raise its MTU" in gate.errors
    gate.network.member.run("ip link delete eth0")
    assert gate.process.wait(PATIENCE) == 1
    assert "eth0 is gone" in gate.errors
