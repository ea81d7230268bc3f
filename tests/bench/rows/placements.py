"""TCP throughput under a forward, in the four placements of the paper's Table II."""

import contextlib
import functools
import time

from tests.bench import load, peers
from tests.bench.figures import Figure, compare, interleave
from tests.harness import switch

#: The nodes of the peer and of the monitor. The watched sender is on node 1.
PLACEMENTS = {"a": (2, 3), "b": (2, 1), "c": (1, 3), "d": (1, 1)}
GENTLY = "--bitrate=20M"


def measure(cloud):
    net, quarters = cloud.net(), cloud.net()
    source, *others = cloud.vms(
        source=(net, 1),
        peer1=(net, 1),
        peer2=(net, 2),
        monitor1=(quarters, 1),
        monitor3=(quarters, 3),
    )
    peer_on, monitor_on = (
        {vm.node: vm for vm in two} for two in (others[:2], others[2:])
    )
    for peer in peer_on.values():
        cloud.undo.enter_context(load.bulk_server(peer))
    for name in "d" if cloud.quick else PLACEMENTS:
        peer, monitor = peer_on[PLACEMENTS[name][0]], monitor_on[PLACEMENTS[name][1]]
        with peers.tap_service(cloud, monitor) as service:
            yield from _placement(cloud, f"({name})", source, peer, monitor, service)


def _placement(cloud, name, source, peer, monitor, service):
    taps = {
        "no tap": contextlib.nullcontext,
        "FlowTap": lambda: cloud.contracts((source, monitor, {})),
        peers.TAAS: lambda: peers.tapped(cloud, service, source),
    }
    rival = peers.TAAS
    if monitor.node == source.node:
        taps[rival := peers.MIRROR] = lambda: peers.mirrored(cloud, source, monitor)

    def sample(tap, *options):
        with taps[tap]():
            switch.settle(cloud.lab.node(source.node))
            own, copies = sum(load.frames(source)), load.frames(monitor)[0]
            result = load.bulk(source, peer, *options)
            time.sleep(0.1)
            copied = load.frames(monitor)[0] - copies
            return result | {"copied": 100 * copied / (sum(load.frames(source)) - own)}

    variants = {tap: functools.partial(sample, tap) for tap in taps}
    samples = interleave(variants, cloud.rounds)
    for tap in taps:
        if tap != "FlowTap":
            target = {"least": 0.97} if tap == rival else {}
            yield compare(f"{name} rate", "Mbit/s", samples["rate"], tap, **target)
    for tap in ("no tap", rival):
        yield compare(f"{name} CPU", "µs a frame", samples["cpu"], tap)
    # A peer that loses copies saves their cost.
    yield compare(f"{name} copied at full rate", "%", samples["copied"], rival)
    delivered = [sample("FlowTap", GENTLY)["copied"]]
    yield Figure(f"{name} copied at 20 Mbit/s", "%", delivered, least=100)
