"""Under tools/kernel, packets really cross the kernel's datapath."""

import os
import re
import sys

import pytest

from flowtap.pods import layout
from tests.lab.cloud import Cloud, provider, reach, talk

pytestmark = pytest.mark.skipif(
    os.environ.get("FLOWTAP_DATAPATH") != "system", reason="run by tools/kernel"
)


@pytest.mark.parametrize(
    "kind",
    [
        *(pytest.param(kind, marks=pytest.mark.ovs) for kind in ("vxlan", "gre")),
        pytest.param("geneve", marks=pytest.mark.ovn),
        "vlan",
    ],
)
def test_ping_and_tcp_cross_nodes(lab, kind):
    cloud = Cloud(lab)
    with cloud.undo:
        network = cloud.network("10.9.0.0/24", **provider(kind))
        a, b = cloud.vms((cloud.port(network), 1), (cloud.port(network), 2))
        reach(a, b.ips[0], "-Mdo", f"-s{network.mtu - 28}")
        assert talk(a, b) == a.ips[0]
        # ovs-dpctl asks the kernel, never ovs-vswitchd.
        flows = lab.node(2).check_at_datapath(["ovs-dpctl", "dump-flows"])
        assert re.search(rf"{b.mac}.* packets:[1-9]", flows)


def test_its_verifier_takes_the_pods_stack(lab):
    """It is older, and stricter, than that of most machines that run the tests."""
    load = (
        "from flowtap import bpf; from flowtap.pods import stack;"
        "print(bpf.Object(stack.OBJECT).map('pods_1').value_size)"
    )
    size = lab.node(1).check_at_datapath([sys.executable, "-B", "-c", load])
    assert int(size) == layout.POD.size
