"""An engine under CPU and memory limits, against the same engine unconfined."""

from tests.bench import load
from tests.bench.cloud import engines
from tests.bench.figures import Figure, compare

FREE, AMPLE, TIGHT = "unconfined", "ample", "tight"
LIMITS = {
    FREE: {},
    AMPLE: {"cpu_limit": 2, "memory_limit_mb": 2048},
    TIGHT: {"cpu_limit": 0.05, "memory_limit_mb": 2048},
}
FRAMES_A_SECOND = 4000
PAYLOADS = {"small": 22, "large": 1350}
# A report covers two seconds, so the last one is then wholly under load.
SECONDS = 4


def measure(cloud):
    """Three engines get the same copies at the same time."""
    net, quarters = cloud.net(), cloud.net()
    source, peer, *members = cloud.vms(
        source=(net, 1), peer=(net, 1), **dict.fromkeys(LIMITS, (quarters, 1))
    )
    cloud.undo.enter_context(load.bulk_server(peer))
    for engine in engines():
        with cloud.scope():
            daemons = {
                name: cloud.monitor(vm, engine, "passive", **LIMITS[name])
                for name, vm in zip(LIMITS, members, strict=True)
            }
            with cloud.contracts(*((source, d, {}) for d in daemons.values())):
                for size, payload in PAYLOADS.items():
                    samples = _sample(cloud, source, peer, daemons, payload)
                    yield from _figures(f"{engine}, {size}", samples)


def _sample(cloud, source, peer, daemons, payload):
    options = ["--udp", f"-l{payload}", f"-b{FRAMES_A_SECOND * payload * 8}"]
    samples = {}
    for _ in range(min(cloud.rounds, 6)):
        before = {name: load.usage(d.engine_pid)[0] for name, d in daemons.items()}
        load.bulk(source, peer, *options, seconds=SECONDS)
        for name, daemon in daemons.items():
            seconds, memory = load.usage(daemon.engine_pid)
            report = daemon.status["report"]
            lost = report["drops_per_second"] / report["packets_per_second"]
            for metric, value in {
                "cpu": 1e6 * (seconds - before[name]) / (SECONDS * FRAMES_A_SECOND),
                "memory": memory,
                "drops": 100 * lost,
            }.items():
                samples.setdefault(metric, {}).setdefault(name, []).append(value)
    return samples


def _figures(name, samples):
    yield compare(f"{name}, CPU", "µs a frame", samples["cpu"], FREE, AMPLE, most=1.03)
    yield compare(f"{name}, memory", "MiB", samples["memory"], FREE, AMPLE, most=1.03)
    yield compare(f"{name}, {TIGHT}, CPU", "µs a frame", samples["cpu"], FREE, TIGHT)
    for limits in LIMITS:
        yield Figure(f"{name}, {limits}, dropped", "%", samples["drops"][limits])
