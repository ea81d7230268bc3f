"""500 simulated agents on the real broker and server, against 50."""

import contextlib
import functools
import json
import subprocess
import sys
import tempfile
import time

from tests.bench.figures import FEWEST_ROUNDS, LINEAR, Figure, compare, interleave
from tests.harness.waiting import holds

PREFIX = "simulated-"
# The first of so many nodes has the monitor of all of them.
GROUP = 10


def measure(cloud):
    """Each node has one watched port."""
    sql, count = cloud.lab.sql, 100 if cloud.quick else 500
    hosts = [f"{PREFIX}{number}" for number in range(count)]
    register(cloud, hosts)
    network = cloud.network(ipv6=False)
    sources = cloud.bound_ports(network, hosts)
    monitors = cloud.bound_ports(network, hosts[::GROUP])
    specs = [
        {"src_port_id": source["id"], "dst_port_id": monitors[number // GROUP]["id"]}
        for number, source in enumerate(sources)
    ]
    contracts = cloud.rest("POST", "/flowtaps", {"flowtaps": specs})["flowtaps"]
    ids = [contract["id"] for contract in contracts]

    def all_are(status, size):
        query = "SELECT DISTINCT status FROM flowtap_progress WHERE flowtap_id IN %s"
        return sql(query, [ids[:size]]) == [(status,)]

    def last_seen(hours, size):
        sql(
            "UPDATE flowtap_nodes SET seen_at = UTC_TIMESTAMP() + INTERVAL %s HOUR"
            " WHERE host IN %s",
            [hours, hosts[:size]],
        )

    with simulating(cloud, hosts) as ask:
        ask("start")
        assert holds(lambda: all_are("ACTIVE", count), seconds=600, pause=0.5)
        # The start's last messages may still be on their way.
        assert holds(lambda: not _heard_within(10, ask), seconds=300)
        cloud.client.update_flowtap(ids[1], order=7)
        assert holds(lambda: all_are("ACTIVE", count), pause=0.5)
        told = _heard_within(10, ask)
        assert hosts[1] in told
    others = set(told) - set(hosts[:2])
    yield Figure(
        "uninvolved nodes told of a change", "", [len(others)], most=0, is_count=True
    )

    def restart(size):
        """After an absence so long that all their contracts are DOWN."""
        last_seen(1, count)
        last_seen(-1, size)
        assert holds(lambda: all_are("DOWN", size), pause=0.5)
        with simulating(cloud, hosts[:size]) as ask:
            began = time.monotonic()
            ask("start")
            assert holds(lambda: all_are("ACTIVE", size), seconds=600, pause=0.1)
            return {"time": time.monotonic() - began}

    many, few = (f"{size} agents" for size in (count, count // 10))
    variants = {
        many: functools.partial(restart, count),
        few: functools.partial(restart, count // 10),
    }
    times = interleave(variants, min(cloud.rounds, FEWEST_ROUNDS))["time"]
    yield compare(f"restart of {many}", "s", times, few, many, most=LINEAR)


def _heard_within(seconds, ask):
    time.sleep(seconds)
    return ask("heard")


def register(cloud, hosts):
    """As Open vSwitch agents, so that ML2 binds ports to them."""
    settings = {"extensions": ["flowtap"], "tunnel_types": ["vxlan"]}
    for table in ("agents", "flowtap_nodes"):
        query = f"DELETE FROM {table} WHERE host IN %s"
        cloud.undo.callback(cloud.lab.sql, query, [hosts])
    for host in hosts:
        cloud.lab.sql(
            "INSERT INTO agents (id, agent_type, `binary`, topic, host, created_at,"
            " started_at, heartbeat_timestamp, configurations) VALUES (UUID(),"
            " 'Open vSwitch agent', 'neutron-openvswitch-agent', 'N/A', %s, NOW(),"
            " NOW(), NOW() + INTERVAL 2 DAY, %s)",
            [host, json.dumps(settings | {"bridge_mappings": {}})],
        )


@contextlib.contextmanager
def simulating(cloud, hosts, check_in_seconds=300):
    """By default seldom, or this one machine would do nothing but check-ins."""
    config = cloud.lab.files.config("neutron")
    argv = [sys.executable, "-m", "tests.bench.simulated_agents", config]
    argv += [str(check_in_seconds), *hosts]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        # The libraries warn without end of so many callers in one process.
        tempfile.TemporaryFile("w+") as errors,
        cloud.lab.popen(argv, stderr=errors, **pipes) as process,
    ):

        def ask(word):
            print(word, file=process.stdin, flush=True)
            if not (line := process.stdout.readline()):
                errors.seek(0)
                raise RuntimeError(f"the agents ended: {errors.read()[-2000:]}")
            return json.loads(line)

        try:
            ask("heard")
            yield ask
        finally:
            process.kill()
