"""The outage when an inline member dies under load, with Neutron's server down."""

import contextlib
import time

from tests.bench.running import run, show
from tests.harness import scenarios, traffic
from tests.harness.monitors import Monitor, neutron_stopped, taker, until_taken_by
from tests.harness.tenant import Tenant

RATE = 500


def outage(monitor, peer, source, strike, mend):
    """Seconds' worth of lost frames, and the frames that no member passed."""
    member = taker(monitor, peer, source)
    start = time.monotonic()
    with traffic.stream(peer, source, RATE) as sent:
        strike()
        time.sleep(6)
        rate = len(sent) / (time.monotonic() - start)
    mend()
    until_taken_by(member, monitor, peer, source)
    return traffic.missing(sent, source) / rate, len(monitor.uninspected(sent, source))


def measure(lab, rounds):
    tenant = Tenant(lab)
    with contextlib.closing(tenant):
        net, quarters = (tenant.network(ipv6=False) for _ in range(2))
        source, peer, *members = tenant.vms(
            source=(net, 1), peer=(net, 1), second=(quarters, 2), third=(quarters, 3)
        )
        monitor = Monitor(tenant, *members)
        tenant.undo.callback(monitor.close)
        monitor.watch(source, flow="udp")
        scenarios.introduce(source, [peer])
        member = taker(monitor, peer, source)
        node = lab.node(member.vm.node)
        faults = {
            "member hung": (
                lambda: setattr(member, "on_tagged", None),
                member.hand_back,
            ),
            "its node lost": (node.cut_off, node.reconnect),
        }
        print("Seconds of outage            median   worst")
        with neutron_stopped(lab):
            for name, fault in faults.items():
                samples = [outage(monitor, peer, source, *fault) for _ in range(rounds)]
                show(name, [seconds for seconds, _ in samples])
                print(f"    {sum(count for _, count in samples)} frames uninspected")


if __name__ == "__main__":
    run(measure, __doc__)
