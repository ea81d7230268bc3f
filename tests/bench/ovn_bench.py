"""What the front bridge costs under OVN, and whether any fault lets a frame by."""

import argparse
import collections
import contextlib
import functools
import itertools
import random
import re
import shutil
import signal
import subprocess
import tempfile
import time
import uuid

from flowtap.lab.lab import Lab
from flowtap.lab.options import Options
from tests.bench import load, peers, turns
from tests.bench.cloud import Cloud
from tests.bench.figures import Figure, compare, pooled
from tests.harness import scenarios, switch, traffic
from tests.harness.tenant import OPEN_TCP, Tenant

SECURED = {"secured": True}
FREE, IDLE, OURS, MIRROR = "unwatched", "no match", "FlowTap", "OVN's mirror"


def rates(cloud):
    """Each way has a sender and a monitor, and in time has had all of them."""
    net, quarters, ways = cloud.net(), cloud.net(), (FREE, IDLE, OURS, MIRROR)
    (peer,) = cloud.vms(peer=(net, 1))
    pairs = collections.deque(
        cloud.vms(source=(net, 1, SECURED), monitor=(quarters, 1)) for _ in ways
    )
    parts = []
    for _ in ways:
        pairs.rotate()
        taps = dict(zip(ways, pairs, strict=True))
        loads = {w: functools.partial(turns.bulk, taps[w][0], peer) for w in ways}
        unmatched = {"flow": f"tcp; tp_dst = {OPEN_TCP}"}
        switch.assert_idle(*cloud.lab.nodes())
        with (
            peers.mirrored(cloud, *taps[MIRROR]),
            cloud.contracts((*taps[OURS], {}), (*taps[IDLE], unmatched)),
            load.copied(taps) as shares,
        ):
            parts.append(turns.interleave(loads, cloud.rounds))
        assert {w for w, (share,) in shares.items() if share > 95} == {OURS, MIRROR}
    rate = pooled(parts)["rate"]
    yield compare("no matching traffic", "Mbit/s", rate, FREE, IDLE, least=0.97)
    yield compare("a copy", "Mbit/s", rate, MIRROR, least=1)


def interruptions(cloud):
    """The longest wait for an answer, to a ping that is sent each millisecond."""
    net = cloud.net()
    source, peer, monitor = cloud.vms(
        source=(net, 1, SECURED), peer=(net, 2), monitor=(cloud.net(), 1)
    )

    def longest_gap(work):
        with tempfile.TemporaryFile("w+") as log:
            argv = ["ping", "-Di0.001", peer.ips[0]]
            with source.popen(argv, stdout=log, stderr=subprocess.DEVNULL) as ping:
                time.sleep(0.3)
                work()
                time.sleep(1)
                ping.send_signal(signal.SIGINT)
            log.seek(0)
            times = map(float, re.findall(r"(?m)^\[(\S+)\] \d+ bytes", log.read()))
            return 1000 * max(b - a for a, b in itertools.pairwise(times))

    def remove():
        cloud.withdraw()
        switch.assert_idle(*cloud.lab.nodes())

    steps = {
        "no change": lambda: time.sleep(0.5),
        "the first contract": lambda: cloud.tap(source, monitor),
        "the last one's removal": remove,
    }
    gaps = collections.defaultdict(list)
    for _ in range(2 * cloud.rounds):
        for name, work in steps.items():
            gaps[name].append(longest_gap(work))
    for name, values in gaps.items():
        target = {"most": 50} if name == "the first contract" else {}
        yield Figure(f"{name} (worst {max(values):.0f})", "ms", values, **target)


def faults(tenant, count):
    """A closed redirect to another node, under two streams of 200 frames a second."""
    lab, choose, net = tenant.lab, random.Random(1), tenant.network(ipv6=False)
    source, peer, monitor = tenant.vms(
        source=(net, 1), peer=(net, 2), monitor=(tenant.network(ipv6=False), 3)
    )
    monitor.hand_back()
    contract = tenant.redirect(source, monitor)
    scenarios.introduce(source, [peer])

    def kill(*names):
        services = [lab.service(name, source.vm.node) for name in names]
        for service in services:
            service.kill()
        for service in reversed(services):
            service.start()

    def at_source(*argv):
        lab.node(source.vm.node).check(argv)

    kinds = {
        "agent": lambda: kill("agent"),
        "vswitchd": lambda: kill("vswitchd"),
        "agent and vswitchd": lambda: kill("agent", "vswitchd"),
        "ovsdb-server": lambda: kill("ovsdb-server"),
        "ovn-controller": lambda: kill("ovn-controller"),
        "recompute": lambda: at_source("ovn-appctl", "recompute"),
        "flows deleted": lambda: at_source("ovs-ofctl", "del-flows", "br-flowtap"),
        "soft reboot": source.vm.soft_reboot,
        "hard reboot": source.vm.plug,
        "migration": lambda: source.vm.migrate(3 - source.vm.node),
    }
    with (
        traffic.stream(peer, source) as inward,
        traffic.stream(source, peer) as outward,
    ):
        for name in choose.choices(list(kinds), k=count):
            kinds[name]()
            tenant.wait(contract)
            traffic.until_it_passes(peer, source)
    passed = [f for f in inward if source.copies(f)]
    passed += [f for f in outward if peer.copies(f)]
    name = f"uninspected of {len(passed):,} that passed in {count} faults"
    yield Figure(
        name, "frames", [traffic.missing(passed, monitor)], most=0, is_count=True
    )


def main():
    parser = argparse.ArgumentParser("tox -e bench-ovn --", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--faults", type=int, default=200)
    args = parser.parse_args()
    if args.rounds and not shutil.which("iperf3"):
        parser.error("cannot find iperf3; see: tox -e bindep -- bench")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    lab = Lab(f"bench-{uuid.uuid4().hex[:8]}")
    lab.up(Options(backend="ovn"))
    try:
        for measure in (rates, interruptions) if args.rounds else ():
            with contextlib.closing(Cloud(lab, args.rounds, quick=False)) as cloud:
                print(*measure(cloud), sep="\n", flush=True)
        if args.faults:
            with contextlib.closing(Tenant(lab)) as tenant:
                print(*faults(tenant, args.faults))
    finally:
        lab.down()


if __name__ == "__main__":
    main()
