"""A copy, a redirect and an isolation on one node, beside a mirror and beside nothing.

FLOWTAP_BACKEND chooses the back end, and tools/kernel the kernel's datapath.
"""

import argparse
import collections
import contextlib
import functools
import os
import signal
import uuid

from flowtap.lab.lab import Lab
from flowtap.lab.options import Options
from tests.bench import cloud as clouds
from tests.bench import load, peers, turns
from tests.bench.figures import compare, pooled
from tests.bench.rows import chains, isolation
from tests.harness import switch
from tests.harness.isolation import rule

BARE, COPY, REDIRECT, ISOLATION = "no contract", "copy", "redirect", "isolation"
WAYS = BARE, peers.MIRROR, COPY, REDIRECT, ISOLATION
#: The other contracts on a port, and the services of ten addresses that a rule names.
SIZES = {"small": (0, 1), "large": (30, 1000)}


@contextlib.contextmanager
def _arranged(cloud, pairs, peer, others, services):
    specs = []
    for way, action in ((COPY, "forward"), (REDIRECT, "redirect")):
        flows = ["tcp", *(f"udp; tp_dst = {6000 + n}" for n in range(others))]
        specs += [(*pairs[way], {"action": action, "flow": flow}) for flow in flows]
    with cloud.scope(), peers.mirrored(cloud, *pairs[peers.MIRROR]):
        policy = isolation.crowd(cloud, services, peer=peer.ips)
        ports = [load.BULK_PORTS[0], load.BULK_PORTS[-1]]
        to_peer = rule("out", "peer", "tcp", ports)
        isolation.serve(policy, pairs[ISOLATION][0], services, to_peer)
        with cloud.contracts(*specs):
            yield
    switch.assert_idle(*cloud.lab.nodes())


def measure(cloud):
    """Each way has a sender and a monitor, and in time has had all of them."""
    net, quarters = cloud.net(), cloud.net()
    (peer,) = cloud.vms(peer=(net, 1))
    vms = collections.deque(
        cloud.vms(source=(net, 1), monitor=(quarters, 1)) for _ in WAYS
    )
    for _, monitor in vms:
        monitor.configure(*chains.REFLECT)
    for size, amounts in SIZES.items():
        parts = []
        for _ in WAYS:
            vms.rotate()
            pairs = dict(zip(WAYS, vms, strict=True))
            loads = {w: functools.partial(turns.bulk, pairs[w][0], peer) for w in WAYS}
            with _arranged(cloud, pairs, peer, *amounts), load.copied(pairs) as shares:
                parts.append(turns.interleave(loads, cloud.rounds))
            fed = {way for way, (share,) in shares.items() if share > 90}
            assert fed == {peers.MIRROR, COPY, REDIRECT}, shares
        rates = pooled(parts)["rate"]
        for way in WAYS[1:]:
            yield compare(f"{size}, {way}", "Mbit/s", rates, BARE, way)
        for way in (COPY, REDIRECT, ISOLATION):
            yield compare(f"{size}, {way}", "Mbit/s", rates, peers.MIRROR, way)


def main():
    parser = argparse.ArgumentParser("tox -e bench-paths --", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="for each of five VMs")
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    lab = Lab(f"bench-{uuid.uuid4().hex[:8]}")
    backend = os.environ.get("FLOWTAP_BACKEND") or "ovs"
    datapath = clouds.OPTIONS.datapath
    lab.up(Options(nodes=1, backend=backend, datapath=datapath))
    try:
        print(f"{backend}, on the datapath {datapath}" + ", emulated" * turns.EMULATED)
        with contextlib.closing(clouds.Cloud(lab, args.rounds, quick=False)) as cloud:
            for figure in measure(cloud):
                print(figure, flush=True)
    finally:
        lab.down()


if __name__ == "__main__":
    main()
