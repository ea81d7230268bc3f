import types

import pytest

from tests.harness import switch
from tests.harness.monitors import Monitors
from tests.harness.tenant import Tenant

SECURED = {"secured": True}


@pytest.fixture(scope="session")
def _town(lab):
    tenant = Tenant(lab)
    net, quarters = tenant.network(dhcp=True), tenant.network(ipv6=False)
    specs = {
        # The watched VMs.
        "web": (net, 1, SECURED),
        "bare": (net, 1),
        # Their peers, of which the rogues can send anything.
        "near": (net, 1, SECURED),
        "far": (net, 2, SECURED),
        "rogue_near": (net, 1),
        "rogue_far": (net, 2),
        # Monitors. Node 3 has no port on the watched network.
        "local": (quarters, 1, {"fixed_ips": []}),
        "remote": (quarters, 3, {"fixed_ips": []}),
        "spare": (quarters, 2, {"fixed_ips": []}),
    }
    guests = dict(zip(specs, tenant.vms(**specs), strict=True))
    yield types.SimpleNamespace(tenant=tenant, net=net, quarters=quarters, **guests)
    tenant.close()


@pytest.fixture
def town(_town):
    """VMs that the tests share, without contracts."""
    _town.tenant.reset()
    return _town


@pytest.fixture
def demo(town):
    yield town.tenant
    town.tenant.delete_contracts()


@pytest.fixture
def tenant(lab, request):
    """For a test that needs networks and VMs of its own."""
    shared = (
        request.getfixturevalue("_town") if "town" in request.fixturenames else None
    )
    own = Tenant(lab)
    yield own
    own.close()
    # A later VM may get an address of these, and Linux would send to the old MAC for up
    # to 53 seconds.
    for guest in shared.tenant.guests if shared else ():
        guest.vm.configure("ip neighbour flush all")


@pytest.fixture
def make_monitor(town):
    with Monitors() as make:
        yield make


@pytest.fixture
def idle(lab):
    """Start from switches that hold nothing of an earlier test's contracts."""
    switch.assert_idle(*lab.nodes())


@pytest.fixture(params=["web", "bare"])
def source(request, town):
    return getattr(town, request.param)


@pytest.fixture(params=["local", "remote"])
def monitor(request, town):
    return getattr(town, request.param)
