"""How soon ``ftc serve`` covers a newly tagged port, alone and beside a runaway."""

import contextlib
import os
import random
import time

from tests.bench import load
from tests.bench.figures import Figure, interleave
from tests.bench.running import run
from tests.harness.waiting import holds
from tests.service.tenant import RUNAWAY, Tenant, rule, url

TARGET_SECONDS = 0.3
_TAKING_PART = ("ftc", "neutron-api", "mariadb", "rabbitmq")
# Asking the API this often would slow what is being timed.
_COVERED = "SELECT 1 FROM flowtaps WHERE src_port_id = %s"
_WARM_UP_ROUNDS = 2


class Project:
    def __init__(self, lab, undo):
        self._demo = demo = Tenant(lab, "demo")
        self._cursor = undo.enter_context(lab.database()).cursor()
        self._pids = [lab.service(name).pid for name in _TAKING_PART]
        demo.network_id = demo.network()
        undo.callback(demo, "DELETE", f"/networks/{demo.network_id}")
        _, twin, self._port = demo.ports(3)
        for port, tags in zip(demo.made, (["ids"], ["web"], []), strict=True):
            undo.callback(demo, "DELETE", f"/ports/{port}")
            demo.tag(port, *tags)
        policy = demo.store(rule("web") + rule("db"))
        undo.callback(demo, "DELETE", url(policy))
        demo.reaches(policy, "ACTIVE", [twin])

    def _is_covered(self):
        return self._cursor.execute(_COVERED, [self._port])

    def _work(self):
        return sum(map(load.lifetime_seconds, self._pids))

    def cover(self, tag):
        """From the start of the request that tags the port to its contract's commit."""
        # So that the tag comes at any point between two of the service's polls.
        time.sleep(random.uniform(0.5, 0.8))
        work, began = self._work(), time.monotonic()
        self._demo.tag(self._port, tag)
        assert holds(self._is_covered, pause=0.005)
        seconds = time.monotonic() - began
        time.sleep(0.5)  # Lets the pass end that the new contract causes.
        work = self._work() - work
        self._demo.tag(self._port)
        assert holds(lambda: not self._is_covered())
        return {"time": seconds, "work": work}


def measure(lab, rounds):
    with contextlib.ExitStack() as undo:
        project, other = Project(lab, undo), Tenant(lab, "alt-demo")
        kinds = {
            "a port like another": lambda: project.cover("web"),
            "a port that needs an evaluation": lambda: project.cover("db"),
        }
        interleave(kinds, _WARM_UP_ROUNDS)
        alone = interleave(kinds, rounds)

        runaway = other.store(RUNAWAY)
        undo.callback(other, "DELETE", url(runaway))
        beside = []
        for n in range(rounds):
            # A new revision is evaluated anew, so one is always running.
            other.change(runaway, description=str(n))
            beside.append(project.cover("db")["time"])
    for name in kinds:
        print(Figure(name, "s", alone["time"][name], most=TARGET_SECONDS))
        print(f"    {Figure('processor time of all', 's', alone['work'][name])}")
    print(Figure("the same beside a runaway", "s", beside, most=TARGET_SECONDS))
    print(f"{rounds} rounds; load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    run(measure, __doc__, rounds=15)
