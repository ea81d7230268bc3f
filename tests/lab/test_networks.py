"""Every kind of network carries traffic on the default lab."""

import pytest

from tests.lab.cloud import Cloud, provider, reach, talk


@pytest.fixture
def cloud(lab):
    # A physical network has only one flat network, so each test must free it.
    cloud = Cloud(lab)
    with cloud.undo:
        yield cloud


@pytest.mark.parametrize(
    ("kind", "mtu"), [("vxlan", 1450), ("gre", 1458), ("vlan", 1500), ("flat", 1500)]
)
def test_full_size_packets_cross_nodes(cloud, kind, mtu):
    network = cloud.network("10.2.0.0/24", "fd00:2::/64", **provider(kind))
    a, b = cloud.vms((cloud.port(network), 1), (cloud.port(network), 2))
    assert a.check(["cat", "/sys/class/net/eth0/mtu"]) == f"{mtu}\n"
    ipv4, ipv6 = sorted(b.ips)
    reach(a, ipv4, "-Mdo", f"-s{mtu - 28}")
    assert [talk(a, b, ipv4), talk(a, b, ipv6)] == sorted(a.ips)


def test_dhcp_routing_and_floating_ip(cloud):
    external, outside = cloud.external()
    left = cloud.network("10.3.0.0/24", dhcp=True)
    right = cloud.network("10.4.0.0/24", dhcp=True)
    router = cloud.router(external, left, right)
    a, b = cloud.vms((cloud.port(left), 2), (cloud.port(right), 3), dhcp=True)
    floating = cloud.make("ip", floating_network_id=external.id, port_id=a.port_id)

    assert talk(a, b) == a.ips[0]
    assert talk(outside, a, floating.floating_ip_address) == "203.0.113.1"
    gateway = router.external_gateway_info["external_fixed_ips"][0]["ip_address"]
    assert talk(b, outside, "203.0.113.1") == gateway


def test_trunk_carries_parent_and_subport(cloud):
    native, tagged = cloud.network("10.5.0.0/24"), cloud.network("10.6.0.0/24")
    parent, child = cloud.port(native), cloud.port(tagged)
    subport = {"port_id": child.id, "segmentation_type": "vlan", "segmentation_id": 7}
    cloud.make("trunk", port_id=parent.id, sub_ports=[subport])
    vm, plain, other = cloud.vms(
        (parent, 1), (cloud.port(native), 2), (cloud.port(tagged), 2)
    )
    assert vm.add_subport(child.id) == "eth0.7"
    for node in (3, None):
        assert talk(vm, plain) == vm.ips[0]
        assert talk(vm, other) == child.fixed_ips[0]["ip_address"]
        if node:
            vm.migrate(node)
