"""One small cloud with everything that the default lab lacks."""

import pytest

from flowtap.lab.options import Options
from tests.lab.cloud import Cloud, pings, provider, reach, talk


@pytest.fixture(scope="module")
def cloud(make_lab):
    options = Options(
        firewall="openvswitch,iptables_hybrid,noop",
        features=frozenset({"dvr"}),
        without=frozenset({"plugin", "agent"}),
        node_config={1: {"agent": {"explicitly_egress_direct": True}}},
        no_tunnels=frozenset({3}),
    )
    return Cloud(make_lab(options))


def test_each_node_has_its_own_firewall(cloud):
    network = cloud.network("10.1.0.0/24", **provider("vlan"))
    closed = {"security_group_ids": [cloud.make("security_group", name="closed").id]}
    peer, native, hybrid, noop = cloud.vms(
        (cloud.port(network), 1),
        *((cloud.port(network, **closed), node) for node in (1, 2, 3)),
    )
    reach(peer, noop.ips[0])
    for vm in (native, hybrid):
        assert talk(vm, peer) == vm.ips[0]
        assert not pings(noop, vm.ips[0])
    ports = cloud.lab.node(2).vsctl("list-ports", "br-int").split()
    assert f"qvo{hybrid.port_id[:11]}" in ports
    # The target's binding decides how a migrating VM is plugged.
    native.migrate(2)
    assert talk(native, peer) == native.ips[0]


def test_node_without_tunnels(cloud):
    lab = cloud.lab
    assert "br-tun" not in lab.node(3).vsctl("list-br")
    reach(lab.node(3), lab.node(1).address)
    port = cloud.port(cloud.network("10.2.0.0/24"))
    with pytest.raises(Exception, match=r"could not bind port .* on node 3"):
        lab.create_vm("unbound", port.id, node=3)


def test_distributed_routing(cloud):
    external, outside = cloud.external()
    left, right = cloud.network("10.3.0.0/24"), cloud.network("10.4.0.0/24")
    router = cloud.router(external, left, right)
    a, b = cloud.vms((cloud.port(left), 1), (cloud.port(right), 2))
    floating = cloud.make("ip", floating_network_id=external.id, port_id=b.port_id)

    assert talk(a, b) == a.ips[0]
    assert talk(outside, b, floating.floating_ip_address) == "203.0.113.1"
    gateway = router.external_gateway_info["external_fixed_ips"][0]["ip_address"]
    assert talk(a, outside, "203.0.113.1") == gateway
    namespaces = cloud.lab.node(2).check(["ip", "netns"])
    assert f"qrouter-{router.id}" in namespaces
    assert f"fip-{external.id}" in namespaces
