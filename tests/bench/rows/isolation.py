"""Isolation in the switch, against no policy and against remote security groups."""

import contextlib
import functools
import ipaddress
import socket
import statistics
import time
import types

from tests.bench import load, turns
from tests.bench.figures import SAME, Figure, compare, interleave
from tests.bench.rows.filters import CLOSING
from tests.harness import switch
from tests.harness.isolation import Policy, document, rule
from tests.harness.waiting import holds

BARE, GROUPS = "no policy", "remote groups"
REPLICAS, DEPENDENCIES = 10, 3
PROBED, _SERVED = 5000, 8000
_ABSENT = ipaddress.ip_address("172.16.0.1")


def measure(cloud):
    for part in (_traffic, _growth, _against_groups):
        with cloud.scope():
            yield from part(cloud)
            cloud.withdraw()


def crowd(cloud, services, **more):
    """A book of this many services, whose ports need not exist."""
    sets = {
        f"s{n}": [str(_ABSENT + n * REPLICAS + i) for i in range(REPLICAS)]
        for n in range(services)
    }
    return cloud.undo.enter_context(contextlib.closing(Policy(cloud, **sets | more)))


def serve(policy, vm, services, *more):
    callers = [rule("in", f"s{n}", "udp", PROBED + n % 50) for n in range(services)]
    policy.isolate(vm, [*callers, *more])


def _traffic(cloud):
    """Both ends are isolated, and the server has 10,000 other clients.

    A pair of VMs keeps a few percent of luck, so the two pairs change roles.
    """
    net = cloud.net()
    pairs = [cloud.vms(client=(net, 1), server=(net, 1)) for _ in range(2)]
    for _, server in pairs:
        cloud.undo.enter_context(load.web_server(server))
    ports = [load.BULK_PORTS[0], load.BULK_PORTS[-1]], load.WEB_PORT
    works = {
        ("throughput", "Mbit/s"): turns.bulk,
        ("connections", "a second"): lambda *pair: turns.web(*pair, *CLOSING),
    }
    halves = {work: [] for work in works}
    for (client, server), bare in (pairs, pairs[::-1]):
        with cloud.scope():
            policy = crowd(cloud, 1000, client=client.ips, home=server.ips)
            serve(
                policy, server, 1000, *(rule("in", "client", "tcp", p) for p in ports)
            )
            policy.isolate(client, [rule("out", "home", "tcp", p) for p in ports])
            for work, start in works.items():
                loads = {
                    "FlowTap": functools.partial(start, client, server),
                    BARE: functools.partial(start, *bare),
                }
                halves[work].append(turns.interleave(loads, 2 * cloud.rounds)["rate"])
        cloud.withdraw()
    for work, (one, other) in halves.items():
        both = {
            name: list(
                map(statistics.geometric_mean, zip(one[name], other[name], strict=True))
            )
            for name in one
        }
        yield compare(*work, both, BARE, least=0.97)


def _growth(cloud):
    net, policies = cloud.net(), {}
    server, small, replica = cloud.vms(large=(net, 1), small=(net, 1), replica=(net, 1))
    for vm, services in ((small, 100), (server, 1000)):
        policies[vm] = crowd(cloud, services)
        serve(policies[vm], vm, services)

    def one_more(vm):
        def put(addresses):
            cloud.client.update_address_book(policies[vm].book, {"s0": addresses})

        return timed(cloud, replica, vm, lambda: put(replica.ips), lambda: put([]))

    large, few = "10,000 addresses", "1,000 addresses"
    sizes = {large: server, few: small}
    variants = {name: functools.partial(one_more, vm) for name, vm in sizes.items()}
    took = interleave(variants, cloud.rounds)["time"]
    yield Figure(f"one more address among {large}", "ms", took[large], most=1000)
    yield compare("one more address", "ms", took, few, large, most=SAME)


def timed(cloud, client, server, allow, forbid):
    """From the call that allows the client's datagrams until one arrives."""
    address = server.ips[0], PROBED
    for one, other in ((client, server), (server, client)):
        # Or a resolution that has failed would be waited out.
        entry = ["ip", "neigh", "replace", other.ips[0], "lladdr", other.mac]
        one.check([*entry, "dev", "eth0"])
    with server.socket(socket.AF_INET, socket.SOCK_DGRAM) as listener:
        listener.bind(address)
        listener.settimeout(0.005)

        def arrives():
            with client.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
                sender.sendto(b"?", address)
            with contextlib.suppress(TimeoutError):
                return listener.recv(1)

        assert holds(lambda: not any(arrives() for _ in range(100)), pause=0)
        load.wait_until_idle(cloud.lab.service("agent", 1).pid, window=2.5)
        assert not arrives(), server.name
        began = time.monotonic()
        allow()
        assert holds(arrives, pause=0)
        took = time.monotonic() - began
    forbid()
    return {"time": 1000 * took}


def _against_groups(cloud):
    """Each service may connect to the next three, and all ports are on one node."""
    services, node = 4 if cloud.quick else 10, cloud.lab.node(1)
    net = cloud.network("vlan", ipv6=False)
    ours, theirs = (
        cloud.vms(client=(net, 1, kind), server=(net, 1, kind))
        for kind in ({}, {"secured": True})
    )
    port = {"network_id": net.id, "port_security_enabled": False}
    port |= {"device_owner": "compute:nova", "binding:host_id": node.host}
    groups = [cloud.api.create_security_group() for _ in range(services)]
    for group in groups:
        cloud.undo.callback(cloud.api.delete_security_group, group)
        for default in group.security_group_rules:
            cloud.api.delete_security_group_rule(default["id"])
    ports = cloud.rest("POST", "/ports", {"ports": [port] * services * REPLICAS})[
        "ports"
    ]
    for each in ports:
        cloud.undo.callback(cloud.api.delete_port, each["id"])
    cloud.plug(1, ports)
    members = [ports[n::services] for n in range(services)]
    calls = [
        (client, (client + step) % services)
        for client in range(services)
        for step in range(1, DEPENDENCIES + 1)
    ]
    halves = [("out", *call, call[1]) for call in calls]
    halves += [("in", *call[::-1], call[1]) for call in calls]

    def flows():
        cloud.wait_for_neutron()
        load.wait_until_idle(cloud.lab.service("agent", 1).pid, window=5)
        return len(switch.flows(node))

    def rules_of(service):
        own = (half for half in halves if half[1] == service)
        return [rule(way, f"s{peer}", "tcp", _SERVED + n) for way, _, peer, n in own]

    def group_rule(way, service, peer, protocol, number):
        return {
            "security_group_id": groups[service].id,
            "protocol": protocol,
            "direction": "ingress" if way == "in" else "egress",
            "port_range_min": number,
            "port_range_max": number,
            "remote_group_id": groups[peer].id,
        }

    before = flows()
    sets = {
        f"s{n}": [each["fixed_ips"][0]["ip_address"] for each in some]
        for n, some in enumerate(members)
    }
    policy = cloud.undo.enter_context(contextlib.closing(Policy(cloud, **sets)))
    common = {"action": "isolate", "owner": policy.owner}
    cloud.taps(
        (
            types.SimpleNamespace(id=each["id"]),
            None,
            common | {"rules": document(rules_of(n))},
        )
        for n, some in enumerate(members)
        for each in some
    )
    isolated = flows()
    for *half, server in halves:
        cloud.api.create_security_group_rule(
            **group_rule(*half, "tcp", _SERVED + server)
        )
    for group, some in zip(groups, members, strict=True):
        secured = {"port_security_enabled": True, "security_groups": [group.id]}
        for each in some:
            cloud.rest("PUT", f"/ports/{each['id']}", {"port": secured})
    counts = {"FlowTap": [isolated - before], GROUPS: [flows() - isolated]}
    yield compare(
        f"flows for {len(ports)} ports", "", counts, GROUPS, most=1, is_count=True
    )

    # One more replica of s0, which may send datagrams to a replica of s1.
    policy.isolate(ours[1], [*rules_of(1), rule("in", "s0", "udp", PROBED)])
    cloud.api.create_security_group_rule(**group_rule("in", 1, 0, "udp", PROBED))

    def put(vm, *its_groups):
        cloud.api.update_port(vm.port_id, security_group_ids=[g.id for g in its_groups])

    def amend(more):
        cloud.client.update_address_book(policy.book, {"s0": sets["s0"] + more})

    put(theirs[1], groups[1])
    cloud.undo.callback(put, theirs[1])
    cloud.wait_for_neutron()
    own = theirs[0], cloud.security_group
    changes = {
        "FlowTap": (*ours, lambda: amend(list(ours[0].ips)), lambda: amend([])),
        GROUPS: (*theirs, lambda: put(*own, groups[0]), lambda: put(*own)),
    }
    variants = {k: functools.partial(timed, cloud, *v) for k, v in changes.items()}
    took = interleave(variants, cloud.rounds)["time"]
    yield compare("time to admit a replica", "ms", took, GROUPS, most=0.5)
