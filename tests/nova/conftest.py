"""A lab with real Nova, whose guests boot beside the lab's own small VMs."""

import importlib.util
import types

import pytest

from flowtap.lab.options import Options
from tests.harness.tenant import Tenant


@pytest.fixture(scope="module")
def _cloud(make_lab):
    if not importlib.util.find_spec("nova"):
        pytest.skip("run by tools/nova")
    from flowtap.lab.lab import Lab

    lab = Lab()
    if not (lab.is_up() and "nova" in lab.options.features):
        lab = make_lab(Options(nodes=2, features=frozenset({"dhcp", "nova"})))
    tenant = Tenant(lab)
    net, quarters = (tenant.network(dhcp=dhcp, ipv6=False) for dhcp in (True, False))
    peer, monitor = tenant.vms(peer=(net, 1), monitor=(quarters, 2, {"fixed_ips": []}))
    yield types.SimpleNamespace(
        lab=lab, tenant=tenant, net=net, quarters=quarters, peer=peer, monitor=monitor
    )
    tenant.close()


@pytest.fixture
def cloud(_cloud):
    _cloud.tenant.reset()
    _cloud.monitor.hand_back()
    return _cloud
