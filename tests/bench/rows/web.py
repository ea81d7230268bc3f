"""nginx under wrk, with the monitor on its node, as in the paper's Table III."""

import contextlib
import functools

from tests.bench import load, peers
from tests.bench.cloud import engines
from tests.bench.figures import compare, interleave
from tests.harness import switch


def measure(cloud):
    net, quarters = cloud.net(), cloud.net()
    server, client, counter, sensor = cloud.vms(
        server=(net, 1), client=(net, 2), counter=(quarters, 1), sensor=(quarters, 1)
    )
    cloud.undo.enter_context(load.web_server(server))
    taps = {
        "no tap": contextlib.nullcontext,
        "FlowTap": lambda: cloud.contracts((server, counter, {})),
        peers.MIRROR: lambda: peers.mirrored(cloud, server, counter),
    }
    if "zeek" in engines():
        zeek = cloud.monitor(sensor, "zeek", "passive")

        @contextlib.contextmanager
        def with_zeek():
            with cloud.contracts((server, zeek, {})):
                yield
            # Or its backlog would be the next variant's burden.
            load.wait_until_idle(zeek.engine_pid)

        taps["Zeek"] = with_zeek

    def sample(tap):
        with taps[tap]():
            switch.settle(cloud.lab.node(1))
            return load.web(client, server)

    variants = {tap: functools.partial(sample, tap) for tap in taps}
    samples = interleave(variants, cloud.rounds)
    rates, unit = samples["rate"], "requests/s"
    yield compare("counting", unit, rates, "no tap", least=0.94)
    yield compare("counting", unit, rates, peers.MIRROR)
    yield compare("a Mirror", unit, rates, "no tap", ours=peers.MIRROR)
    yield compare("counting, CPU", "µs a frame", samples["cpu"], "no tap")
    if "Zeek" in taps:
        yield compare("with Zeek", unit, rates, "no tap", ours="Zeek")
        yield compare("with Zeek, CPU", "µs a frame", samples["cpu"], "no tap", "Zeek")
