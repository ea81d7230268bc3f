"""One more replica under a stored policy, among 10,000 ports and among 1,000."""

import contextlib
import ipaddress
import time

from tests.bench import clones, load, plan_bench
from tests.bench.cloud import Cloud
from tests.bench.figures import SAME, Figure, compare, interleave
from tests.bench.rows.isolation import PROBED, timed
from tests.harness.waiting import holds

_ACTIVE = (
    "SELECT 1 FROM flowtaps JOIN flowtap_progress ON id = flowtap_id"
    " WHERE src_port_id = %s AND status = 'ACTIVE'"
)


def measure(cloud):
    most = 100 if cloud.quick else 1000
    large, small = (f"{n * plan_bench.REPLICAS:,} ports" for n in (most, most // 10))
    projects = {
        large: _Project(cloud, "demo", most),
        small: _Project(cloud, "alt-demo", most // 10),
    }
    found = interleave({k: v.one_more for k, v in projects.items()}, 2 * cloud.rounds)
    yield Figure(f"in force among {large}", "ms", found["time"][large], most=1000)
    yield compare("in force", "ms", found["time"], small, large, most=SAME)
    yield compare("CPU of ftc serve", "ms", found["cpu"], small, large, most=SAME)
    yield compare("its release, which is evaluated", "ms", found["undo"], small, large)


class _Project:
    """Its server is a VM of service s1, and its replica joins s0. No other is bound."""

    def __init__(self, cloud, user, services):
        self._lab = lab = cloud.lab
        self._own = own = Cloud(lab, cloud.rounds, cloud.quick, user)
        cloud.undo.enter_context(contextlib.closing(own))
        network = own.network(ipv6=False)
        own.api.delete_subnet(network.subnet_ids[0])
        cidr = ipaddress.ip_network("10.128.0.0/16")
        own.api.create_subnet(
            network_id=network.id, cidr=str(cidr), ip_version=4, is_dhcp_enabled=False
        )
        model = own.port(network)
        self._server, self._replica = own.vms(server=(network, 1), replica=(network, 3))
        self._tag(self._server, "s1")
        free = {str(address) for address in cidr.hosts()}
        free -= {
            model.fixed_ips[0]["ip_address"],
            *self._server.ips,
            *self._replica.ips,
        }
        count = services * plan_bench.REPLICAS
        tags = [f"s{n % services}" for n in range(count)]
        own.undo.callback(clones.delete_all, lab, network.id, "fa:16:3f:%")
        clones.tagged(lab, model.id, dict(zip(sorted(free)[1:], tags, strict=False)))
        text = plan_bench.policy(services) + f'may_connect("s0", "s1", "udp", {PROBED})'
        self._policy = own.client.create_policy(text=text)
        own.undo.callback(own.client.delete_policy, self._policy)
        assert holds(lambda: self._has(count + 1), seconds=1800, pause=2)
        self._count = count + 1

    def _has(self, count):
        fields = ["id", "status", "status_detail"]
        (shown,) = self._own.client.policies(id=self._policy.id, fields=fields)
        is_whole = shown.status_detail.startswith(f"{count:,} contracts")
        return shown.status == "ACTIVE" and is_whole

    def _tag(self, vm, *tags):
        self._own.rest("PUT", f"/ports/{vm.port_id}/tags", {"tags": tags})

    def one_more(self):
        """Until the server gets its datagram, and its own isolation is ACTIVE."""
        replica, ftc = self._replica, self._lab.service("ftc")
        found = {}

        def join():
            load.wait_until_idle(ftc.pid, window=4)
            found["cpu"] = -1000 * load.lifetime_seconds(ftc.pid)
            began = time.monotonic()
            self._tag(replica, "s0")
            assert holds(
                lambda: cursor.execute(_ACTIVE, [replica.port_id]), pause=0.005
            )
            found["began"] = began

        def leave():
            found["time"] = 1000 * (time.monotonic() - found.pop("began"))
            # Long enough for the passes that its contract's status and the poll bring.
            time.sleep(4)
            found["cpu"] += 1000 * load.lifetime_seconds(ftc.pid)
            assert self._has(self._count + 1)
            began = time.monotonic()
            self._tag(replica)
            assert holds(lambda: self._has(self._count))
            found["undo"] = 1000 * (time.monotonic() - began)

        with self._lab.database() as database:
            cursor = database.cursor()
            timed(self._own, replica, self._server, join, leave)
        return found
