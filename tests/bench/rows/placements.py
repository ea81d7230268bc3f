"""TCP throughput under a forward, in the four placements of the paper's Table II."""

import collections
import contextlib
import functools
import math

from tests.bench import load, peers, turns
from tests.bench.figures import Figure, compare, pooled

#: The nodes of the peer and of the monitor. The watched sender is on node 1.
PLACEMENTS = {"a": (2, 3), "b": (2, 1), "c": (1, 3), "d": (1, 1)}
UNTAPPED, OURS = "no tap", "FlowTap"
# iperf3's usual writes are bursts of 100 frames, which overflow the lab's NICs.
GENTLY = ("--bitrate=20M", "--length=4K")


def measure(cloud):
    net, quarters = cloud.net(), cloud.net()
    peer_on = {vm.node: vm for vm in cloud.vms(peer1=(net, 1), peer2=(net, 2))}
    for peer in peer_on.values():
        cloud.undo.enter_context(load.bulk_server(peer))
    # tap-as-a-service uses only the tunnels that some network has made Neutron open.
    cloud.vms(anchor=(quarters, 1))
    names = "d" if cloud.quick else PLACEMENTS
    for node in sorted({PLACEMENTS[name][1] for name in names}, reverse=True):
        ends = {
            name: peer_on[PLACEMENTS[name][0]]
            for name in names
            if PLACEMENTS[name][1] == node
        }
        with cloud.scope():
            yield from _with_monitors_on(node, cloud, net, quarters, ends)


def _with_monitors_on(node, cloud, net, quarters, ends):
    """Each way to copy has a sender and a monitor, and in time has had all of them."""
    ways = [UNTAPPED, OURS, peers.TAAS, *([peers.MIRROR] if node == 1 else [])]
    pairs = collections.deque(
        cloud.vms(source=(net, 1), monitor=(quarters, node)) for _ in ways
    )
    shifts = 1 if cloud.quick else len(ways)
    rounds = cloud.rounds if cloud.quick else math.ceil(3 * cloud.rounds / shifts)
    parts = collections.defaultdict(list)
    for _ in range(shifts):
        pairs.rotate()
        taps = dict(zip(ways, pairs, strict=True))
        with _tapped(cloud, taps):
            for name, peer in ends.items():
                parts[name].append(_sample(taps, peer, rounds))
    for name in ends:
        yield from _figures(f"({name})", ways, pooled(parts[name]))


@contextlib.contextmanager
def _tapped(cloud, taps):
    with contextlib.ExitStack() as made:
        keep = made.enter_context
        keep(cloud.contracts((*taps[OURS], {})))
        source, monitor = taps[peers.TAAS]
        keep(peers.tapped(cloud, keep(peers.tap_service(cloud, monitor)), source))
        if peers.MIRROR in taps:
            keep(peers.mirrored(cloud, *taps[peers.MIRROR]))
        yield


def _sample(taps, peer, rounds):
    loads = {
        way: functools.partial(turns.bulk, vms[0], peer) for way, vms in taps.items()
    }
    with load.copied(taps) as busy:
        samples = turns.interleave(loads, rounds)
    assert {way for way, (share,) in busy.items() if share < 50} == {UNTAPPED}, busy
    with load.copied({OURS: taps[OURS]}) as gentle:
        load.bulk(taps[OURS][0], peer, *GENTLY)
    return samples | {"busy": busy, "gentle": gentle}


def _figures(name, ways, samples):
    rival = ways[-1]
    for way in ways:
        if way != OURS:
            target = {"least": 0.97} if way == rival else {}
            yield compare(f"{name} rate", "Mbit/s", samples["rate"], way, **target)
    for way in (UNTAPPED, rival):
        yield compare(f"{name} CPU", "µs a frame", samples["cpu"], way)
    yield compare(f"{name} copied at full rate", "%", samples["busy"], rival)
    yield Figure(f"{name} copied at 20 Mbit/s", "%", samples["gentle"][OURS], least=100)
