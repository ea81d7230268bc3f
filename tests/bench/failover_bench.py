"""The outage when an inline member dies under load, with Neutron's server down, and
the false alarms on a machine whose cores are all busy."""

import contextlib
import random
import time
from collections.abc import Callable
from typing import NamedTuple

from tests.bench.figures import Figure
from tests.bench.running import run
from tests.harness import pressure, scenarios, traffic
from tests.harness.guest import Guest
from tests.harness.monitors import Monitor, neutron_stopped, taker, until_taken_by
from tests.harness.tenant import Tenant

RATE = 500
TARGET_SECONDS = 0.5
BUSY_SECONDS = 60
# Long enough for the member to count as dead, so that no later loss is missed.
_FAULT_SECONDS = 3


class Fault(NamedTuple):
    monitor: Monitor
    source: Guest
    member: Guest
    strike: Callable[[], None]
    mend: Callable[[], None]


def outage(fault, peer):
    """The seconds between the frames that arrived before and after all that were lost,
    and how many arrived that no member passed."""
    monitor, source = fault.monitor, fault.source
    until_taken_by(fault.member, monitor, peer, source)
    times = []
    with traffic.stream(
        peer, source, RATE, lambda: times.append(time.monotonic())
    ) as sent:
        # So that it strikes at any point of a round of probes.
        time.sleep(random.uniform(0, 0.4))
        fault.strike()
        time.sleep(_FAULT_SECONDS)
    fault.mend()
    lost = [n for n, frame in enumerate(sent) if not source.copies(frame)]
    assert lost and lost[0] > 0 and lost[-1] < len(sent) - 1, "no failover was seen"
    seconds = times[lost[-1] + 1] - times[lost[0] - 1]
    return seconds, len(monitor.uninspected(sent, source))


def faults_in(lab, tenant):
    """Each kind has its own monitor, since a member that relapses stays out longer."""
    net, quarters = (tenant.network(ipv6=False) for _ in range(2))
    peer, one, other, *remote = tenant.vms(
        peer=(net, 1), one=(net, 1), other=(net, 1), a=(quarters, 2), b=(quarters, 3)
    )

    def watching(source, members):
        monitor = Monitor(tenant, *members)
        tenant.undo.callback(monitor.close)
        monitor.watch(source, flow="udp")
        scenarios.introduce(source, [peer])
        return monitor, source, taker(monitor, peer, source)

    *_, doomed = first = watching(one, remote)
    node = lab.node(doomed.vm.node)
    (safe,) = (member.vm.node for member in remote if member is not doomed)
    *_, hung = second = watching(other, tenant.vms(c=(quarters, 1), d=(quarters, safe)))
    return peer, {
        "member hung": Fault(
            *second, lambda: setattr(hung, "on_tagged", None), hung.hand_back
        ),
        "its node lost": Fault(*first, node.cut_off, node.reconnect),
    }


def when_busy(lab, faults, peer):
    members = [member for fault in faults for member in fault.monitor.members]
    streams = [(peer, fault.source) for fault in faults]
    alarms, sent = pressure.endure(lab, members, streams, BUSY_SECONDS, RATE)
    lost = sum(map(traffic.missing, sent, (fault.source for fault in faults)))
    print(
        f"false alarms: {alarms} in {BUSY_SECONDS} s with {pressure.LOOPS_A_CORE} busy "
        f"loops a core and {len(members)} members; {lost} of "
        f"{sum(map(len, sent)):,} frames lost; none allowed: "
        + ("missed" if alarms else "met")
    )


def measure(lab, rounds):
    tenant = Tenant(lab)
    with contextlib.closing(tenant):
        peer, faults = faults_in(lab, tenant)
        when_busy(lab, faults.values(), peer)
        samples = {name: [] for name in faults}
        with neutron_stopped(lab):
            for _ in range(rounds):
                for name, fault in faults.items():
                    samples[name].append(outage(fault, peer))
        for name, own in samples.items():
            seconds, uninspected = zip(*own, strict=True)
            print(Figure(f"outage, {name}", "s", list(seconds), most=TARGET_SECONDS))
            print(f"    {rounds} faults, {sum(uninspected)} frames uninspected")


if __name__ == "__main__":
    run(measure, __doc__, rounds=6)
