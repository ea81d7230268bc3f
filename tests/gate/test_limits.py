"""What one project does to the gate, and what another notices of it."""

import contextlib
import fcntl
import functools
import gzip
import socket
import subprocess
import sys
import termios
import threading

import pytest

from tests.gate import policy
from tests.gate.rig import PATIENCE, SERVER, SINK
from tests.gate.servers import ask, request, response
from tests.harness.waiting import holds

pytestmark = pytest.mark.slow

OK = request("GET", "/ok")
FLOOD = """
import socket, time
link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
link.bind(("member", 0))
frame = bytes.fromhex("020000000002 020000000001 8100000a 0800"
    "4500001c 00000000 401166cf 0a000001 0a000002 00090009 00080000")
while True:
    link.send(frame)
"""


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


def is_acknowledged(client):
    return not any(fcntl.ioctl(client, termios.TIOCOUTQ, bytes(4)))


def test_connections_and_buffers_have_shares(own_gate):
    gate = own_gate("--max-connections", "40", "--max-buffer-mib", "1")
    red, blue = gate.network.red, gate.network.blue
    gate.assign({10: policy.web("out"), 20: policy.web("out")})
    with contextlib.ExitStack() as stack:
        hog = stack.enter_context(red.connect(SINK))
        held = [stack.enter_context(red.connect()) for _ in range(9)]
        with pytest.raises(TimeoutError):
            red.connect(timeout=0.5)
        gate.alert("more connections", vlan=10)
        # The gate keeps a head until it is whole, and these exceed the port's 256 KiB.
        largest, large = (
            request("GET", "/ok", None, "Filler: " + "a" * size)
            for size in (62_000, 24_000)
        )
        hog.sendall(largest[:-1])
        port = hog.getsockname()[1]
        assert holds(lambda: red.sink.received[port] == largest[:-1], PATIENCE)
        for client in held:
            client.sendall(large[:-1])
            # Until then the gate keeps its bytes twice.
            assert holds(functools.partial(is_acknowledged, client), PATIENCE, 0.01)
        gate.alert("more buffered bytes", vlan=10, src_port=port)
        for client in held:
            client.sendall(large[-1:])
            response(client)
        for _ in range(9):
            ask(stack.enter_context(blue.connect()), OK)
        for client in held:
            ask(client, OK)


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
