"""An engine under CPU and memory limits, against the same engine unconfined."""

import contextlib
import functools
import itertools
import statistics

from tests.bench import load
from tests.bench.cloud import engines
from tests.bench.figures import Figure, compare, pooled

FREE, AMPLE, TIGHT = "unconfined", "ample", "tight"
LIMITS = {
    FREE: {},
    AMPLE: {"cpu_limit": 2, "memory_limit_mb": 2048},
    TIGHT: {"cpu_limit": 0.02, "memory_limit_mb": 2048},
}
FRAMES_A_SECOND = 12_000
PAYLOADS = {"small": 22, "large": 1350}
# A report covers two seconds, so the last one is then wholly under load.
REPORTED_SECONDS = 5
COSTED_SECONDS = 2
UNITS = {"CPU": "µs a frame", "memory": "MiB"}


def measure(cloud):
    """The engines get the same copies at the same time."""
    net, quarters = cloud.net(), cloud.net()
    source, peer, *members = cloud.vms(
        source=(net, 1), peer=(net, 1), **dict.fromkeys(LIMITS, (quarters, 1))
    )
    cloud.undo.enter_context(load.bulk_server(peer))
    send = functools.partial(_send, source, peer)

    @contextlib.contextmanager
    def running(engine, names):
        with cloud.scope():
            daemons = {
                name: cloud.monitor(vm, engine, "passive", **LIMITS[name])
                for name, vm in zip(names, members, strict=False)
            }
            with cloud.contracts(*((source, each, {}) for each in daemons.values())):
                yield daemons

    def one_round(engine):
        """The switch always wakes the same VM first, so each variant has both VMs."""
        parts = []
        for names in itertools.permutations((FREE, AMPLE)):
            with running(engine, names) as daemons:
                parts += [_costs(size, send, daemons) for size in PAYLOADS]
        return {
            metric: {k: [statistics.geometric_mean(v)] for k, v in samples.items()}
            for metric, samples in pooled(parts).items()
        }

    for engine in engines():
        with running(engine, LIMITS) as daemons:
            yield from _drops(engine, send, daemons)
        rounds = [one_round(engine) for _ in range(cloud.rounds)]
        for (size, metric), samples in pooled(rounds).items():
            name = f"{engine}, {size}, {metric}"
            yield compare(name, UNITS[metric], samples, FREE, AMPLE, most=1.03)


def _send(source, peer, size, seconds):
    options = [
        "--udp",
        f"-l{PAYLOADS[size]}",
        f"-b{FRAMES_A_SECOND * PAYLOADS[size] * 8}",
    ]
    before = load.frames(source)[1]
    load.bulk(source, peer, *options, seconds=seconds)
    return load.frames(source)[1] - before


def _drops(engine, send, daemons):
    for size in PAYLOADS:
        before = {k: load.usage(d.engine_pid)[0] for k, d in daemons.items()}
        send(size, REPORTED_SECONDS)
        for name, daemon in daemons.items():
            busy = load.usage(daemon.engine_pid)[0] - before[name]
            share = 100 * busy / REPORTED_SECONDS
            yield Figure(f"{engine}, {size}, {name}, used", "% of a core", [share])
            report = daemon.status["report"]
            lost = report["drops_per_second"] / report["packets_per_second"]
            yield Figure(f"{engine}, {size}, {name}, dropped", "%", [100 * lost])


def _costs(size, send, daemons):
    before = {name: load.usage(d.engine_pid)[0] for name, d in daemons.items()}
    frames = send(size, COSTED_SECONDS)
    cpu, memory = {}, {}
    for name, daemon in daemons.items():
        seconds, mebibytes = load.usage(daemon.engine_pid)
        cpu[name] = [1e6 * (seconds - before[name]) / frames]
        memory[name] = [mebibytes]
    return {(size, "CPU"): cpu, (size, "memory"): memory}
