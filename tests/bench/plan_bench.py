"""Plan an isolating policy for 100 and 1,000 services of ten ports each.

Every sample runs in a process of its own, from facts in memory to the plan. Exits with
1 if a target is missed.
"""

import concurrent.futures
import functools
import ipaddress
import json
import multiprocessing
import random
import resource
import sys
import time

from ftc.compile import plan
from ftc.scope import Scope
from tests.bench.figures import LINEAR, SAME, Figure, compare, interleave
from tests.unit.ftc import store

LARGE, SMALL = "10,000 ports", "1,000 ports"
REPLICAS, DEPENDENCIES, ROUNDS = 10, 5, 9
_FIRST = ipaddress.ip_address("10.1.0.1")


def policy(services):
    chance = random.Random(services)
    return (
        "service(tag, port) :- flowtap:port_tags(port, tag)\n"
        "execute[flowtap:isolate(name)] :- service(name, _)\n"
    ) + "".join(
        f'may_connect("s{client}", "s{server}", "tcp", {8000 + server % 50})\n'
        for client in range(services)
        for server in chance.sample(range(services), DEPENDENCIES)
    )


def facts(services, ports):
    addresses = {f"port{n}": str(_FIRST + n) for n in range(ports)}
    return store.cloud(
        addresses, {f"port{n}": f"s{n % services}" for n in range(ports)}
    )


def sample(services):
    def planned(cloud, contracts=(), books=()):
        began = time.perf_counter()
        said = store.decide(text, cloud)
        changes = plan.make(said, contracts, cloud, Scope("shop"), books)
        return said, changes, time.perf_counter() - began

    store.decide("")  # Builds the parser.
    text, ports = policy(services), services * REPLICAS
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    said, changes, seconds = planned(facts(services, ports))
    after = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert len(changes.create) == ports
    size = sum(len(c.rules) for c in said.contracts) + len(json.dumps(said.books))
    _, more, again = planned(facts(services, ports + 1), *store.in_force(said))
    writes = len(more.create) + len(more.updates) + len(more.books[0].first())
    return {
        "plan": seconds,
        "size": size / 1e6,
        "memory": (after - before) / 1024,
        "replan": again,
        "writes": writes,
    }


def apart(services):
    spawn = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, spawn) as pool:
        return pool.submit(sample, services).result()


def main():
    sizes = {LARGE: 1000, SMALL: 100}
    found = interleave(
        {k: functools.partial(apart, n) for k, n in sizes.items()}, ROUNDS
    )
    figures = [
        Figure(f"plan of {LARGE}", "s", found["plan"][LARGE], most=2),
        *(
            compare(name, unit, found[metric], SMALL, LARGE, most=most)
            for name, unit, metric, most in (
                ("plan", "s", "plan", LINEAR),
                ("stored rules and addresses", "MB", "size", LINEAR),
                ("added memory", "MiB", "memory", LINEAR),
                ("writes for one more replica", "", "writes", SAME),
                ("a full plan for one more replica", "s", "replan", LINEAR),
            )
        ),
    ]
    print(*figures, sep="\n")
    return any(figure.verdict == "missed" for figure in figures)


if __name__ == "__main__":
    sys.exit(main())
