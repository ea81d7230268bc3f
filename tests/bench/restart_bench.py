"""The outage when the only inline member is reloaded or restarted, failing closed."""

import contextlib
import shutil
import time

from flowtap.lab import monitor as daemons
from tests.bench.running import run, show
from tests.harness import scenarios, traffic
from tests.harness.monitors import Monitor
from tests.harness.tenant import Tenant
from tests.monitor.traffic import IPS_RULES

RATE = 500
# The signatures put Suricata in front of the gate. A script has frames wait for Zeek.
ENGINES = {
    "none": {},
    "suricata": {"suricata_rules": [IPS_RULES]},
    "zeek": {"zeek_scripts": ["protocols/ssh/detect-bruteforcing"]},
}


def restart(daemon):
    daemon.stop()
    daemon.start()


WAYS = {"reload": lambda daemon: daemon.reload(), "restart": restart}


def outage(daemon, way, peer, source):
    """Seconds' worth of lost frames, and their number."""
    traffic.until_it_passes(peer, source)
    start = time.monotonic()
    with traffic.stream(peer, source, RATE) as sent:
        way(daemon)
        traffic.until_it_passes(peer, source)
        # A node that has missed probes may act on that only now.
        time.sleep(3)
        rate = len(sent) / (time.monotonic() - start)
    lost = traffic.missing(sent, source)
    return lost / rate, lost


def measure(lab, rounds):
    with contextlib.closing(Tenant(lab)) as tenant:
        net, quarters = (tenant.network(ipv6=False) for _ in range(2))
        source, peer, member = tenant.vms(
            source=(net, 1), peer=(net, 1), member=(quarters, 1)
        )
        scenarios.introduce(source, [peer])
        login = daemons.login_for(lab, member.vm)
        print("Seconds of outage            median   worst")
        for engine, options in ENGINES.items():
            if engine == "zeek" and not shutil.which(engine):
                continue
            with contextlib.ExitStack() as undo:
                monitor = undo.enter_context(contextlib.closing(Monitor(tenant)))
                daemon = daemons.start(
                    lab, member.vm, monitor.monitor_id, engine, login=login, **options
                )
                undo.callback(daemon.remove)
                monitor.watch(source, flow="udp", failure_mode="closed")
                for name, way in WAYS.items():
                    samples = [outage(daemon, way, peer, source) for _ in range(rounds)]
                    show(f"{name}, {engine}", [seconds for seconds, _ in samples])
                    print(f"    {sum(lost for _, lost in samples)} frames lost")


if __name__ == "__main__":
    run(measure, __doc__)
