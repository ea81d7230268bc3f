"""More watched ports on one network than one pass of a broadcast can serve."""

import contextlib

import pytest

from tests.bench.cloud import Cloud
from tests.harness import isolation, scenarios
from tests.harness.guest import check
from tests.harness.isolation import SERVED_UDP, rule
from tests.harness.waiting import eventually, holds

pytestmark = pytest.mark.slow
PORTS = 500


@pytest.mark.ovs
@pytest.mark.timeout(1800)
def test_every_port_gets_a_broadcast_once(lab):
    with contextlib.closing(Cloud(lab, rounds=1, quick=True)) as cloud:
        cloud.adopt = super(Cloud, cloud).adopt
        net = cloud.network("vlan", ipv6=False)
        sender, first, bystander = cloud.vms(
            sender=(net, 2), first=(net, 1), bystander=(net, 1)
        )
        idle = cloud.idle_ports(1, PORTS, net)
        (last,) = cloud.vms(last=(net, 1))
        connections = [rule("in", None, "udp", SERVED_UDP)]
        terms = {"action": "isolate", "rules": isolation.document(connections)}
        ids = [first.port_id, *idle, last.port_id]
        made = cloud.client.create_flowtaps({"src_port_id": id} | terms for id in ids)
        assert holds(cloud.all_active, seconds=300, pause=1)

        check(sender, scenarios.broadcast(sender, SERVED_UDP), [first, last, bystander])
        other = scenarios.broadcast(sender, SERVED_UDP + 1)
        check(sender, other, [bystander], misses=[first, last])

        def all_have_counted():
            stats = (cloud.client.flowtap_stats(each) for each in made[1:-1:25])
            assert {each["ingress"]["packets"] for each in stats} == {1}

        eventually(all_have_counted)


def test_a_broadcast_reaches_a_crowd_with_long_chains(tenant):
    """Together their chains cost more than the switch spends on one pass."""
    quota = f"/quotas/{tenant.project_id}"
    assert tenant.admin.put(quota, json={"quota": {"flowtap": -1}}).ok
    tenant.undo.callback(tenant.admin.delete, quota)
    network, quarters = tenant.network(ipv6=False), tenant.network(ipv6=False)
    monitors = tenant.vms(**{f"m{n}": (quarters, 2) for n in range(12)})
    sender, *crowd = tenant.vms(**{f"vm{n}": (network, 1) for n in range(101)})
    for monitor in monitors:
        flow = "udp" if monitor is monitors[0] else "tcp"
        terms = {"flow": flow, "direction": "ingress", "delivery": "vlan"}
        tenant.taps([(vm, monitor, terms) for vm in crowd])
    frame = scenarios.broadcast(sender)
    check(sender, frame, crowd)
    assert holds(lambda: len(monitors[0].copies(frame)) == len(crowd))
