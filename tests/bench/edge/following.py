"""On the lab: how soon a group's change is in force, and a failed shard is left."""

import contextlib
import ipaddress
import socket
import time

from flowtap.client.api import Client
from flowtap.lab.edge import plan
from flowtap.lab.edge.frontier import Frontier
from flowtap.lab.lab import Lab
from flowtap.lab.options import Options
from flowtap.model.edge import shard_of
from tests.bench import clones
from tests.bench.figures import Figure
from tests.harness.tenant import OPEN_UDP, Tenant
from tests.harness.waiting import holds

_CROWD, _PAUSE = 20_000, 0.002


def _echoes(frontier, guest, address, port):
    """Sends without end, and yields the time whenever an echo has come back."""
    with (
        frontier.internet.socket(type=socket.SOCK_DGRAM) as client,
        guest.vm.socket(type=socket.SOCK_DGRAM) as server,
    ):
        server.bind(("", port))
        for each in (client, server):
            each.settimeout(_PAUSE)
        while True:
            client.sendto(b"?", (address, port))
            with contextlib.suppress(TimeoutError):
                server.sendto(*server.recvfrom(10))
                client.recv(10)
                yield time.monotonic()
                time.sleep(_PAUSE)


def _changes(frontier, tenant, guest, address, rounds):
    """From the API's answer until the rule's first packet leaves a shard."""
    gateway, found = frontier.hosts[plan.GATEWAY], []
    with (
        frontier.internet.socket(type=socket.SOCK_DGRAM) as client,
        gateway.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as inside,
    ):
        owner = plan.SHARDS[shard_of(tenant.project_id, plan.SHARDS)]
        inside.bind((f"wire{owner}", 0x0800))
        inside.settimeout(_PAUSE)

        def passes(mark, port):
            client.sendto(mark, (address, port))
            with contextlib.suppress(TimeoutError):
                while mark not in inside.recv(100):
                    pass
                return True

        for port in range(100, 100 + rounds):
            mark = b"%f" % time.time()
            assert not passes(mark, port)
            time.sleep(port % 7 / 10)
            rule = tenant.api.create_security_group_rule(
                security_group_id=tenant.security_group.id,
                direction="ingress",
                protocol="udp",
                port_range_min=port,
                port_range_max=port,
            )
            began = time.monotonic()
            while not passes(mark, port):
                pass
            found.append(time.monotonic() - began)
            tenant.api.delete_security_group_rule(rule)
    return found


def _failovers(frontier, tenant, guest, address, rounds):
    owner = shard_of(tenant.project_id, plan.SHARDS)
    shard, found = frontier.lab.service(owner), []
    with contextlib.closing(_echoes(frontier, guest, address, OPEN_UDP)) as echoes:
        for _ in range(rounds):
            assert holds(lambda: frontier.shards_for(address) == (owner, owner))
            assert holds(frontier.has_routes)
            # BFD takes a moment to reach its short interval.
            time.sleep(2)
            shard.kill()
            last = next(echoes)
            shard.host.configure(
                *(f"ip link set {d} xdp off" for d in ("outside", "inside"))
            )
            gaps = []
            while len(gaps) < 50:
                gaps.append((now := next(echoes)) - last)
                last = now
            found.append(max(gaps))
            shard.start()
    return found


def _crowd(lab, tenant, public):
    """Ports of another project on the external network, in its default group."""
    network = ipaddress.ip_network("100.80.0.0/16")
    subnet = tenant.admin.create_subnet(
        network_id=public.id, ip_version=4, cidr=str(network), is_dhcp_enabled=False
    )
    model = tenant.admin.create_port(
        network_id=public.id, fixed_ips=[{"subnet_id": subnet.id}]
    )
    free = {str(network[n]) for n in range(2, _CROWD + 2)} - {
        model.fixed_ips[0]["ip_address"]
    }
    clones.tagged(lab, model.id, dict.fromkeys(free, "crowd"))
    lab.sql(
        "INSERT INTO securitygroupportbindings SELECT port_id, %s FROM ipallocations"
        " WHERE subnet_id = %s AND port_id != %s",
        [model.security_group_ids[0], subnet.id, model.id],
    )


def measure(rounds):
    lab = Lab("bench-edge")
    lab.up(Options(nodes=2, features={"edge"}, config={"edge": {"doubt_rate": 0}}))
    try:
        frontier, tenant, operator = Frontier(lab), Tenant(lab), Client(lab.connect())
        edge = operator.wait_for_edge(
            operator.update_edge(operator.find_edge(), mode="enforce")
        )
        public, inside = (
            tenant.admin.get_network(edge.network_id),
            tenant.network(ipv6=False),
        )
        tenant.router(inside, external=public)
        (guest,) = tenant.vms(server=(inside, 2, {"secured": True}))
        scene = frontier, tenant, guest, tenant.floating_ip(public, guest), rounds
        yield Figure(
            "A shard that fails silently is left", "s", _failovers(*scene), most=1
        )
        yield Figure("A group's new rule is in force", "s", _changes(*scene), most=1)

        _crowd(lab, tenant, public)
        starts = []
        for name in plan.SHARDS:
            began = time.monotonic()
            lab.service(name).restart()
            starts.append(time.monotonic() - began)
        assert holds(lambda: all(each.addresses > _CROWD for each in operator.shards()))
        yield Figure(f"A shard starts with {_CROWD:,} addresses", "s", starts)
        yield Figure(
            f"The new rule beside those {_CROWD:,}", "s", _changes(*scene), most=1
        )
    finally:
        lab.down()
