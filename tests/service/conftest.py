"""Two projects, whose policies and ports go when a test ends."""

import pytest

from tests.service.tenant import Tenant


@pytest.fixture(scope="package")
def _tenants(lab):
    tenants = {name: Tenant(lab, name) for name in ("demo", "alt-demo")}
    for tenant in tenants.values():
        tenant.network_id = tenant.network()
    yield tenants
    for tenant in tenants.values():
        tenant("DELETE", f"/networks/{tenant.network_id}")


@pytest.fixture
def demo(_tenants):
    yield _tenants["demo"]
    _tenants["demo"].clear()


@pytest.fixture
def other(_tenants):
    yield _tenants["alt-demo"]
    _tenants["alt-demo"].clear()


@pytest.fixture(scope="package")
def admin(lab):
    return Tenant(lab, "admin")


@pytest.fixture(scope="package")
def service(lab):
    return Tenant(lab, "service")


@pytest.fixture(scope="module")
def without_ftc(lab):
    lab.service("ftc").stop()
    yield
    lab.service("ftc").start()
