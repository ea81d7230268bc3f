"""TCP throughput under a forward, in the four placements of the paper's Table II."""

import functools
import time

from tests.bench import load, peers
from tests.bench.figures import Figure, compare, interleave

#: The nodes of the peer and of the monitor. The watched sender is on node 1.
PLACEMENTS = {"a": (2, 3), "b": (2, 1), "c": (1, 3), "d": (1, 1)}
UNTAPPED, OURS = "no tap", "FlowTap"
# iperf3's usual writes are bursts of 100 frames, which overflow the lab's NICs.
GENTLY = ("--bitrate=20M", "--length=4K")


def measure(cloud):
    """Each way to copy has a sender and a monitor of its own, so turns are short."""
    net, quarters = cloud.net(), cloud.net()
    peer_on = {vm.node: vm for vm in cloud.vms(peer1=(net, 1), peer2=(net, 2))}
    for peer in peer_on.values():
        cloud.undo.enter_context(load.bulk_server(peer))
    # tap-as-a-service uses only the tunnels that some network has made Neutron open.
    cloud.vms(anchor=(quarters, 1))
    names = "d" if cloud.quick else PLACEMENTS
    for node in sorted({PLACEMENTS[name][1] for name in names}, reverse=True):
        with cloud.scope():
            taps = _tap(cloud, net, quarters, node)
            for name in (name for name in names if PLACEMENTS[name][1] == node):
                peer = peer_on[PLACEMENTS[name][0]]
                yield from _placement(cloud, f"({name})", peer, taps)


def _tap(cloud, net, quarters, node):
    """A sender and its monitor by the name of the tap. The last is the one to match."""
    taps = {UNTAPPED: (*cloud.vms(source=(net, 1)), None)}
    for name in (OURS, peers.TAAS, *([peers.MIRROR] if node == 1 else [])):
        taps[name] = cloud.vms(source=(net, 1), monitor=(quarters, node))
    keep = cloud.undo.enter_context
    keep(cloud.contracts((*taps[OURS], {})))
    source, monitor = taps[peers.TAAS]
    keep(peers.tapped(cloud, keep(peers.tap_service(cloud, monitor)), source))
    if peers.MIRROR in taps:
        keep(peers.mirrored(cloud, *taps[peers.MIRROR]))
    return taps


def _sample(tap, source, monitor, peer, *options):
    if monitor is None:
        return load.bulk(source, peer)
    own, copies = sum(load.frames(source)), load.frames(monitor)[0]
    result = load.bulk(source, peer, *options)
    time.sleep(0.05)
    own, copies = sum(load.frames(source)) - own, load.frames(monitor)[0] - copies
    assert copies, f"{tap} made no copy"
    return result | {"copied": 100 * copies / own}


def _placement(cloud, name, peer, taps):
    rival = list(taps)[-1]
    variants = {k: functools.partial(_sample, k, *v, peer) for k, v in taps.items()}
    samples = interleave(variants, cloud.rounds * (1 if cloud.quick else 3))
    for tap in taps:
        if tap != OURS:
            target = {"least": 0.97} if tap == rival else {}
            yield compare(f"{name} rate", "Mbit/s", samples["rate"], tap, **target)
    for tap in (UNTAPPED, rival):
        yield compare(f"{name} CPU", "µs a frame", samples["cpu"], tap)
    # A peer that loses copies saves their cost.
    yield compare(f"{name} copied at full rate", "%", samples["copied"], rival)
    delivered = [variants[OURS](*GENTLY)["copied"] for _ in range(3)]
    yield Figure(f"{name} copied at 20 Mbit/s", "%", delivered, least=100)
