"""nginx under wrk, with the monitor on its node, as in the paper's Table III."""

import collections
import functools

from tests.bench import load, peers, turns
from tests.bench.cloud import engines
from tests.bench.figures import compare, interleave, pooled

UNTAPPED, OURS = "no tap", "FlowTap"
WAYS = (UNTAPPED, OURS, peers.MIRROR)


def measure(cloud):
    """Each way to copy has a server, and in time has had all of them."""
    net, quarters = cloud.net(), cloud.net()
    client, counter, mirror, sensor, *servers = cloud.vms(
        client=(net, 2),
        **dict.fromkeys(("counter", "mirror", "sensor"), (quarters, 1)),
        **{f"server{number}": (net, 1) for number in range(len(WAYS))},
    )
    for server in servers:
        cloud.undo.enter_context(load.web_server(server))
    order, parts = collections.deque(servers), []
    for _ in WAYS:
        order.rotate()
        taps = dict(zip(WAYS, order, strict=True))
        loads = {way: functools.partial(turns.web, client, taps[way]) for way in WAYS}
        ends = {OURS: (taps[OURS], counter), peers.MIRROR: (taps[peers.MIRROR], mirror)}
        with (
            cloud.contracts((*ends[OURS], {})),
            peers.mirrored(cloud, *ends[peers.MIRROR]),
            load.copied(ends) as shares,
        ):
            parts.append(turns.interleave(loads, cloud.rounds))
        assert all(share > 50 for (share,) in shares.values()), shares
    samples, unit = pooled(parts), "requests/s"
    yield compare("counting", unit, samples["rate"], UNTAPPED, least=0.94)
    yield compare("counting", unit, samples["rate"], peers.MIRROR)
    yield compare("a Mirror", unit, samples["rate"], UNTAPPED, ours=peers.MIRROR)
    yield compare("counting, CPU", "µs a frame", samples["cpu"], UNTAPPED)
    if "zeek" in engines():
        yield from _with_zeek(cloud, client, sensor, *servers[:2])


def _with_zeek(cloud, client, sensor, watched, free):
    """For a second at a time, or Zeek's backlog would burden the other's turn."""
    zeek = cloud.monitor(sensor, "zeek", "passive")

    def sample(server):
        load.wait_until_idle(zeek.engine_pid)
        return load.web(client, server)

    variants = {UNTAPPED: lambda: sample(free), "Zeek": lambda: sample(watched)}
    with cloud.contracts((watched, zeek, {})):
        samples = interleave(variants, cloud.rounds)
    yield compare("with Zeek", "requests/s", samples["rate"], UNTAPPED, "Zeek")
    yield compare("with Zeek, CPU", "µs a frame", samples["cpu"], UNTAPPED, "Zeek")
