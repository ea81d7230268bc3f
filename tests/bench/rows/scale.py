"""10,000 contracts over 1,000 ports of one node, against a tenth of each on another."""

import datetime
import functools
import re
import subprocess
import time

from tests.api.cloud import Bus
from tests.bench import load
from tests.bench.figures import FEWEST_ROUNDS, LINEAR, SAME, Figure, compare, interleave
from tests.harness.waiting import holds

LARGE, SMALL = "the large node", "the small node"
NODES = {LARGE: 1, SMALL: 3}
ON_A_PORT = 10
ON_A_NETWORK = 250
_ACTIVE = "SELECT 1 FROM flowtap_progress WHERE flowtap_id = %s AND status = 'ACTIVE'"
_LOGGED = r"(?m)^(\S+ \S+) .*"


def measure(cloud):
    sizes = {LARGE: 100, SMALL: 10} if cloud.quick else {LARGE: 1000, SMALL: 100}
    for number in NODES.values():
        # Last of all, so that they find their nodes empty.
        cloud.undo.callback(cloud.lab.service("agent", number).start)
    nodes = {name: _Node(cloud, NODES[name], size) for name, size in sizes.items()}
    cloud.wait_for_neutron()
    for name, node in nodes.items():
        before = node.memory()
        node.fill()
        target = {"most": 100} if name == LARGE else {}
        yield Figure(
            f"{name}, added to the agent", "MiB", [node.memory() - before], **target
        )

    changes = interleave({k: v.one_more for k, v in nodes.items()}, 6 * cloud.rounds)
    yield compare("one more contract", "ms", changes["time"], SMALL, LARGE, most=SAME)

    bus = Bus(cloud.lab, stderr=subprocess.DEVNULL)
    cloud.undo.callback(bus.close)
    # Their own queries would be counted.
    for service in map(cloud.lab.service, ("neutron-periodic", "ftc")):
        service.stop()
        cloud.undo.callback(service.start)
    variants = {k: functools.partial(v.queries, bus) for k, v in nodes.items()}
    for call, counts in interleave(variants, 1).items():
        yield compare(
            f"queries of a {call}", "", counts, SMALL, LARGE, most=1, is_count=True
        )

    restarts = {name: node.restart for name, node in nodes.items()}
    syncs = interleave(restarts, min(cloud.rounds, FEWEST_ROUNDS))["time"]
    yield Figure(f"full sync of {LARGE}", "s", syncs[LARGE], most=2.5)
    yield compare("full sync", "s", syncs, SMALL, LARGE, most=LINEAR)
    for node in nodes.values():
        node.give_devices()
    syncs = interleave(restarts, min(cloud.rounds, 2))["time"]
    yield compare("full sync beside polled devices", "s", syncs, SMALL, LARGE)


class _Node:
    def __init__(self, cloud, number, size):
        self._cloud, self._node = cloud, cloud.lab.node(number)
        self.agent = cloud.lab.service("agent", number)
        self._log = cloud.lab.log_path("agent", number)
        (self._monitor,) = cloud.idle_ports(number, 1)
        self._ports = []
        while left := size - len(self._ports):
            self._ports += cloud.idle_ports(number, min(left, ON_A_NETWORK))

    def _contract(self, port_id, service):
        ends = {"src_port_id": port_id, "dst_port_id": self._monitor}
        return ends | {"flow": f"tcp; tp_dst = {8000 + service}"}

    def fill(self):
        """They go with their ports."""
        specs = [self._contract(id, n) for id in self._ports for n in range(ON_A_PORT)]
        for start in range(0, len(specs), 1000):
            self._cloud.rest("POST", "/flowtaps", {"flowtaps": specs[start:][:1000]})
        assert holds(self._cloud.all_active, seconds=600, pause=1)

    def give_devices(self):
        """The userspace datapath then polls each port between OpenFlow messages."""
        words = []
        for port_id in self._ports:
            words += ["--", "set", "Interface", f"tap{port_id[:11]}"]
            words += ["type=internal", "options={}"]
        self._node.vsctl(*words)

    def memory(self):
        load.wait_until_idle(self.agent.pid)
        return load.usage(self.agent.pid)[1]

    def one_more(self):
        client = self._cloud.client
        # Connected first, since that takes longer than the sizes differ.
        with self._cloud.lab.database() as database:
            cursor, began = database.cursor(), time.monotonic()
            made = client.create_flowtap(**self._contract(self._ports[0], ON_A_PORT))
            assert holds(lambda: cursor.execute(_ACTIVE, [made.id]), pause=0.002)
            took = time.monotonic() - began
        client.delete_flowtap(made)
        load.wait_until_idle(self.agent.pid)
        return {"time": 1000 * took}

    def queries(self, bus):
        listing = f"/flowtaps?dst_port_id={self._monitor}&fields=id"
        calls = {
            "list": lambda: self._cloud.rest("GET", listing),
            "pull": lambda: bus("pull", host=self._node.host, port_ids=self._ports),
        }
        # The agents' reports can only add to a count.
        return {
            name: min(self._count_queries(call) for _ in range(3))
            for name, call in calls.items()
        }

    def _count_queries(self, call):
        """Those about contracts, which leaves out the agents' check-ins."""
        sql = self._cloud.lab.sql
        sql("TRUNCATE mysql.general_log")
        sql("SET GLOBAL log_output = 'TABLE', general_log = 1")
        try:
            call()
        finally:
            sql("SET GLOBAL general_log = 0")
        return sum(
            "flowtaps" in text or "standardattributes" in text or "FROM tags" in text
            for (text,) in sql("SELECT argument FROM mysql.general_log")
        )

    def restart(self):
        """From the extension's start until the switch has all its flows."""
        self.agent.kill()
        known = self._log.stat().st_size
        self.agent.start(wait=False)

        def when(text):
            with self._log.open() as log:
                log.seek(known)
                found = re.search(_LOGGED + text, log.read())
            return found and datetime.datetime.fromisoformat(found[1])

        assert holds(lambda: when("FlowTap wrote all"), seconds=600, pause=0.5)
        # Neutron's own pass over the ports would burden the next sample.
        self.agent.kill()
        took = when("FlowTap wrote all") - when(
            "Initializing agent extension 'flowtap'"
        )
        return {"time": took.total_seconds()}
