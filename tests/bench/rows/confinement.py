"""An engine under CPU and memory limits, against the same engine unconfined."""

import collections
import functools
import itertools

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


def measure(cloud):
    """The engines get the same copies at the same time."""
    net, quarters = cloud.net(), cloud.net()
    source, peer, *members = cloud.vms(
        source=(net, 1), peer=(net, 1), **dict.fromkeys(LIMITS, (quarters, 1))
    )
    cloud.undo.enter_context(load.bulk_server(peer))
    send = functools.partial(_send, source, peer)
    for engine in engines():
        parts = collections.defaultdict(list)
        # A process keeps some luck of its own, so each variant has several.
        for shift in range(1 if cloud.quick else 3):
            with cloud.scope():
                limits = [FREE, AMPLE][:: -1 if shift % 2 else 1] + [TIGHT][shift:]
                daemons = {
                    name: cloud.monitor(vm, engine, "passive", **LIMITS[name])
                    for name, vm in zip(limits, members, strict=False)
                }
                if TIGHT in daemons:
                    yield from _drops(cloud, engine, source, send, daemons)
                    daemons.pop(TIGHT).kill()
                for size, samples in _costs(cloud, source, send, daemons):
                    parts[size].append(samples)
        for size, samples in parts.items():
            for metric, unit in (("CPU", "µs a frame"), ("memory", "MiB")):
                name, values = f"{engine}, {size}, {metric}", pooled(samples)[metric]
                yield compare(name, unit, values, FREE, AMPLE, most=1.03)


def _send(source, peer, size, seconds):
    options = [
        "--udp",
        f"-l{PAYLOADS[size]}",
        f"-b{FRAMES_A_SECOND * PAYLOADS[size] * 8}",
    ]
    before = load.frames(source)[1]
    load.bulk(source, peer, *options, seconds=seconds)
    return load.frames(source)[1] - before


def _drops(cloud, engine, source, send, daemons):
    with cloud.contracts(*((source, daemon, {}) for daemon in daemons.values())):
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


def _costs(cloud, source, send, daemons):
    """Who is woken first pays more, so each sample has both orders."""
    spent = collections.defaultdict(lambda: collections.defaultdict(list))
    for order in itertools.permutations(daemons.values()):
        taps = [(source, d, {"order": n}) for n, d in enumerate(order, 1)]
        with cloud.contracts(*taps):
            for _, size in itertools.product(range(-(-cloud.rounds // 3)), PAYLOADS):
                before = {k: load.usage(d.engine_pid)[0] for k, d in daemons.items()}
                frames = send(size, 1)
                for name, daemon in daemons.items():
                    seconds, memory = load.usage(daemon.engine_pid)
                    cost = 1e6 * (seconds - before[name]) / frames
                    spent[size]["CPU", name].append(cost)
                    spent[size]["memory", name].append(memory)
    for size, columns in spent.items():
        samples = collections.defaultdict(dict)
        for (metric, name), values in columns.items():
            half = len(values) // 2
            pairs = zip(values[:half], values[half:], strict=True)
            samples[metric][name] = [(a + b) / 2 for a, b in pairs]
        yield size, samples
