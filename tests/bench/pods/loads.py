"""Loads between two pods, and the CPU time that the machine spends on them.

The kernel carries a packet all the way inside the call that sends it, so one thread's
time is nearly the whole cost. What is put off is done by the kernel's threads for
soft interrupts, RCU and WireGuard, or by wireguard-go, and their time is added.
"""

import contextlib
import ctypes
import functools
import ipaddress
import os
import re
import socket
import statistics
import struct
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.bench import figures
from tests.harness.waiting import holds

PORT = 7000
_TURNS, _TURN_SECONDS = 15, 0.008
_HELPERS = re.compile("ksoftirqd|napi|^rcu|wg-crypt|wireguard-go")
_PATIENCE = struct.pack("ll", 10, 0)


@functools.cache
def _ends():
    with tempfile.TemporaryDirectory() as directory:
        source, library = Path(__file__).with_name("ends.c"), f"{directory}/ends.so"
        subprocess.run(
            ["clang", "-O2", "-shared", "-fPIC", "-o", library, source], check=True
        )
        return ctypes.CDLL(library)


def _socket(stack, pod, kind):
    line = stack.enter_context(pod.socket(type=kind))
    line.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
        line.setsockopt(socket.SOL_SOCKET, option, _PATIENCE)
    if kind == socket.SOCK_STREAM:
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # BBR would pace by timers.
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"cubic")
    return line


def _server(stack, way, kind=socket.SOCK_STREAM):
    line = _socket(stack, way.server, kind)
    line.bind(("", PORT))
    if kind == socket.SOCK_STREAM:
        line.listen()
    return line


def _connection(stack, way):
    listener = _server(stack, way)
    client = _socket(stack, way.client, socket.SOCK_STREAM)
    client.connect((way.address, PORT))
    return client.fileno(), stack.enter_context(listener.accept()[0]).fileno()


def _tcp(stack, way):
    return functools.partial(_ends().exchange, *_connection(stack, way))


def _udp(stack, way):
    server = _server(stack, way, socket.SOCK_DGRAM)
    client = _socket(stack, way.client, socket.SOCK_DGRAM)
    client.connect((way.address, PORT))
    client.send(b"?")
    server.connect(server.recvfrom(1)[1])
    return functools.partial(_ends().exchange, client.fileno(), server.fileno())


def _stream(size, stack, way):
    ends = _connection(stack, way)
    return functools.partial(_ends().stream, *ends, ctypes.c_long(size))


def _reconnect(stack, way):
    address = ctypes.c_uint32(int(ipaddress.ip_address(way.address)))
    listener = _server(stack, way).fileno()
    return functools.partial(_ends().reconnect, listener, address, PORT)


class Load(NamedTuple):
    name: str
    #: It returns a function that takes a number of steps.
    open: object
    #: Of a step, if the figure is a rate.
    size: int = 0

    @property
    def unit(self):
        return "Gbit/s" if self.size else "µs"

    def value(self, seconds):
        return 8 * self.size / seconds / 1e9 if self.size else seconds * 1e6


def _writes(name, size):
    return Load(name, functools.partial(_stream, size), size)


TCP = Load("TCP request and response", _tcp)
UDP = Load("UDP request and response", _udp)
BULK = _writes("Throughput", 1 << 17)
SEGMENTS = _writes("Throughput in single segments", 1300)
CONNECTIONS = Load("A new connection", _reconnect)


def _helpers():
    everyone = psutil.process_iter(["name"])
    return [each.pid for each in everyone if _HELPERS.search(each.info["name"])]


def _cpu_seconds(pids):
    found = {}
    for pid in pids:
        # The kernel's workers come and go.
        with contextlib.suppress(OSError):
            # As clock_getcpuclockid, which Python lacks.
            found[pid] = time.clock_gettime(~pid << 3 | 2)
    return found


def _turn(way, step, count, helpers):
    def take(steps):
        if error := step(ctypes.c_long(steps)):
            raise OSError(error, os.strerror(error))

    with way.client.network():
        take(count // 8 + 1)
        before = _cpu_seconds(helpers)
        wall, own = time.perf_counter(), time.thread_time()
        take(count)
        own, wall = time.thread_time() - own, time.perf_counter() - wall
        after = _cpu_seconds(before)
    others = sum(after[pid] - before[pid] for pid in after)
    return {
        "cpu": (own + others) / count,
        "elsewhere": others / (own + others),
        "seen": own / wall,
    }


def _check_clock(way):
    """So short a turn soon has its core to itself, even on a busy machine."""
    with contextlib.ExitStack() as stack:
        step = _tcp(stack, way)
        assert holds(lambda: _turn(way, step, 32, ())["seen"] > 0.9, 20), (
            "a thread's time lacks its interrupts; boot with tsc=noirqtime"
        )


def _round(load, ways):
    with contextlib.ExitStack() as stack:
        helpers, turns = _helpers(), {}
        for name, way in ways.items():
            turn = functools.partial(_turn, way, load.open(stack, way))
            cost = min(turn(16, helpers)["cpu"] for _ in range(4))
            turns[name] = functools.partial(
                turn, int(_TURN_SECONDS / cost) + 1, helpers
            )
        return figures.interleave(turns, _TURNS)


def sample(load, ways, rounds):
    """Each way's value in each round, and its share that other threads have spent.

    Every round has new sockets, since each keeps some luck of its own.
    """
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [max(cores)])
    try:
        _check_clock(next(iter(ways.values())))
        taken = [_round(load, ways) for _ in range(rounds)]
    finally:
        os.sched_setaffinity(0, cores)
    turns = figures.pooled(taken)
    costs = [figures.typical(each["cpu"]) for each in taken]
    values = {name: [load.value(each[name]) for each in costs] for name in ways}
    return values, {n: statistics.median(v) for n, v in turns["elsewhere"].items()}
