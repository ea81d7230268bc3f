"""How soon ``ftc serve`` covers a newly tagged port, alone and beside a runaway.

Run in the checkout, as root, with a lab up: python -m tests.bench.serve_bench
"""

import argparse
import contextlib
import os
import statistics
import time

import psutil

from flowtap.lab.lab import Lab
from tests.harness.waiting import holds
from tests.service.tenant import RUNAWAY, Tenant, rule, url


def cover(tenant, policy, port):
    """Seconds from the request that tags the port until its contract is listed."""
    began = time.monotonic()
    tenant.tag(port, "web")
    query = f"owner={policy['id']}&src_port_id={port}&fields=id"
    assert holds(lambda: tenant.find(query), pause=0.1)
    seconds = time.monotonic() - began
    time.sleep(1)  # Lets the pass end that the new contract causes.
    return seconds


def processor_seconds(lab):
    """Of all that takes part. Unlike a delay, this means much on a busy machine."""
    names = ("ftc", "neutron-api", "mariadb", "rabbitmq")
    leaders = [psutil.Process(lab.service(name).pid) for name in names]
    family = leaders + [c for p in leaders[1:] for c in p.children(recursive=True)]
    return sum(sum(process.cpu_times()[:4]) for process in family)


def show(label, times):
    print(f"{label}: median {statistics.median(times):.2f} s, worst {max(times):.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    rounds = parser.parse_args().rounds
    lab = Lab()
    demo, other = Tenant(lab, "demo"), Tenant(lab, "alt-demo")
    with contextlib.ExitStack() as undo:
        demo.network_id = demo.network()
        undo.callback(demo, "DELETE", f"/networks/{demo.network_id}")
        ids, *ports = demo.ports(1 + 2 * rounds)
        for port in (ids, *ports):
            undo.callback(demo, "DELETE", f"/ports/{port}")
        demo.tag(ids, "ids")
        policy = demo.store(rule())
        undo.callback(demo, "DELETE", url(policy))
        demo.reaches(policy, "ACTIVE")
        before = processor_seconds(lab)
        alone = [cover(demo, policy, port) for port in ports[:rounds]]
        work = (processor_seconds(lab) - before) / rounds

        runaway = other.store(RUNAWAY)
        undo.callback(other, "DELETE", url(runaway))
        beside = []
        for port in ports[rounds:]:
            # A new revision is evaluated anew, so one is always running.
            other.change(runaway, description=port)
            beside.append(cover(demo, policy, port))
    print(f"processor time: {work:.2f} s a port")
    show("alone", alone)
    show("beside a runaway", beside)
    ratio = statistics.median(beside) / statistics.median(alone)
    print(f"ratio {ratio:.2f}; load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
