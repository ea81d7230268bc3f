"""The server's work for an idle cloud of 100,000 sources, and of 1,000."""

import time

from tests.bench import load
from tests.bench.figures import Figure
from tests.bench.rows import agents
from tests.harness.waiting import holds

NODES = 100
_SERVER = ("neutron-api", "neutron-rpc", "neutron-periodic", "mariadb")
# The longest that a node waits to compare its sources.
_WINDOW_SECONDS = 30
_UNSETTLED = "SELECT 1 FROM flowtap_progress WHERE status != 'ACTIVE' LIMIT 1"


def measure(cloud):
    """The same simulated nodes check in throughout, as often as real ones."""
    lab, hosts = cloud.lab, [f"{agents.PREFIX}{n}" for n in range(NODES)]
    agents.register(cloud, hosts)
    network = cloud.network(ipv6=False)
    monitors = cloud.bound_ports(network, hosts)
    cloud.undo.callback(_forget, lab)
    pids = [lab.service(name).pid for name in _SERVER]

    def share():
        before = sum(load.usage(pid)[0] for pid in pids)
        time.sleep(_WINDOW_SECONDS)
        spent = sum(load.usage(pid)[0] for pid in pids) - before
        return 100 * spent / _WINDOW_SECONDS

    made = 0
    for size in (1000, 10_000 if cloud.quick else 100_000):
        for _ in range(made, size, 1000):
            specs = [
                {"src_port_id": port["id"], "dst_port_id": monitors[n % NODES]["id"]}
                for n, port in enumerate(cloud.bound_ports(network, hosts * 10))
            ]
            cloud.rest("POST", "/flowtaps", {"flowtaps": specs})
        made = size
        with agents.simulating(cloud, hosts, check_in_seconds=3) as ask:
            ask("start")
            assert holds(lambda: not lab.sql(_UNSETTLED), seconds=3600, pause=5)
            shares = [share() for _ in range(min(cloud.rounds, 3))]
        yield Figure(f"{size:,} sources", "% of a core", shares)


def _forget(lab):
    """Through the API this would take longer than all the rest."""
    lab.sql(
        "DELETE FROM standardattributes WHERE id IN"
        " (SELECT standard_attr_id FROM flowtaps)"
    )
    lab.sql("DELETE FROM flowtap_ports")
