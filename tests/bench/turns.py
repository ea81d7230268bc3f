"""Loads that run in turns of a few milliseconds.

On a shared host a core's speed changes by half within a second, so variants must
alternate faster than that. Each has its own process, which is stopped between turns.
"""

import contextlib
import itertools
import operator
import os
import pathlib
import signal
import subprocess
import time

from tests.bench import figures, load
from tests.harness.waiting import holds

#: Whether the switch runs in a guest, which passes too few frames in a usual turn.
EMULATED = "FLOWTAP_LAB_GUEST" in os.environ
_TURNS, _SETTLING, _TURN = (8, 0.04, 0.1) if EMULATED else (24, 0.005, 0.015)
_ENDLESS = 3600
# A larger one overflows the lab's NICs, and a tap that loses copies saves their cost.
_WINDOW = "64K"
_HEADER_BYTES = 66
_PORTS = itertools.cycle(load.BULK_PORTS)


def interleave(loads, rounds):
    """As `figures.interleave`, for functions that return a `bulk` or a `web`.

    Every round has new processes, since each keeps some luck of its own.
    """
    samples = {"rate": {}, "cpu": {}}
    for _ in range(rounds):
        with contextlib.ExitStack() as running:
            turns = {name: running.enter_context(loads[name]()) for name in loads}
            taken = figures.interleave(turns, _TURNS)
        for name, rate in figures.typical(taken["rate"]).items():
            assert rate, f"{name} stood still"
            cost = 1e6 * sum(taken["busy"][name]) / sum(taken["frames"][name])
            samples["rate"].setdefault(name, []).append(rate)
            samples["cpu"].setdefault(name, []).append(cost)
    return samples


@contextlib.contextmanager
def bulk(client, server, address=None):
    """A TCP transfer, whose rate is in Mbit/s."""

    def megabits():
        size, frames = load.nic(server)[:2]
        return 8 * (size - _HEADER_BYTES * frames) / 1e6

    port = next(_PORTS)
    argv = ["iperf3", "-c", address or server.ips[0], f"-p{port}", f"-t{_ENDLESS}"]
    with (
        load.bulk_server(server, port),
        _paused(client, [*argv, load.CUBIC, f"-w{_WINDOW}"], megabits, 10) as turn,
    ):
        yield turn


def web(client, server, *options):
    """wrk against a `load.web_server`. Its rate is in requests a second."""

    def responses():
        # Each is one segment.
        table = pathlib.Path(f"/proc/{server.pid}/net/netstat").read_text()
        names, values = (line.split() for line in table.splitlines()[:2])
        return int(values[names.index("TCPOrigDataSent")])

    # Or it runs out of ports after some rounds.
    client.check(["sysctl", "-w", "net.ipv4.tcp_max_tw_buckets=1000"])
    argv = ["wrk", "-t1", "-c16", f"-d{_ENDLESS}s", *options]
    url = f"http://{server.ips[0]}:{load.WEB_PORT}/"
    return _paused(client, [*argv, url], responses, 100)


@contextlib.contextmanager
def _paused(client, argv, done, warm_up):
    def read():
        frames = sum(load.frames(client))
        return done(), time.perf_counter(), load.busy_seconds(), frames

    def turn():
        assert process.poll() is None, f"{argv[0]} has ended"
        process.send_signal(signal.SIGCONT)
        time.sleep(_SETTLING)
        before = read()
        time.sleep(_TURN)
        after = read()
        process.send_signal(signal.SIGSTOP)
        work, seconds, busy, frames = map(operator.sub, after, before)
        return {"rate": work / seconds, "busy": busy, "frames": frames}

    start = done()
    with client.popen(argv, stdout=subprocess.DEVNULL) as process:
        try:
            assert holds(lambda: done() - start > warm_up, pause=0.01), argv
            process.send_signal(signal.SIGSTOP)
            yield turn
        finally:
            process.kill()
