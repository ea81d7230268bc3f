"""Horizon on the shared lab, and a browser that is logged in to it."""

import contextlib
import types

import pytest

from flowtap.client.api import Client
from tests.dashboard.browser import HOSTILE, Browser, programs
from tests.harness.monitors import Monitor
from tests.harness.tenant import Tenant
from tests.harness.waiting import eventually


@pytest.fixture(scope="session")
def has_chromium():
    if not all(programs()):
        pytest.skip("chromium and chromedriver are not both on PATH")


@pytest.fixture(scope="session")
def horizon(has_chromium, lab):
    """Its URL."""
    was_running = lab.service("horizon").is_running()
    yield lab.horizon_url()
    if not was_running:
        lab.service("horizon").stop()


@pytest.fixture(scope="session")
def chromium(horizon, lab):
    started = Browser(lab)
    yield started
    started.close()


@pytest.fixture
def browser(chromium):
    """Logged in as demo. The console must stay clean, and requests at home."""
    chromium.log_in("demo")
    yield chromium
    # Or the page would go on polling through other tests.
    chromium.driver.get("about:blank")
    assert chromium.complaints() == []


@pytest.fixture(scope="module")
def tenant(has_chromium, lab):
    with contextlib.closing(Tenant(lab)) as made:
        yield made


@pytest.fixture(scope="module")
def site(tenant):
    """Three VMs of demo's, whose names begin with ``site-``."""
    network = tenant.network(ipv6=False)
    web, client, ids = tenant.vms(
        **{f"site-{name}": (network, 1) for name in ("web", "client", "ids")}
    )
    return types.SimpleNamespace(network=network, web=web, client=client, ids=ids)


@pytest.fixture
def client(tenant, site):
    """Demo's. What a test makes for the site is deleted after it."""
    client = tenant.client
    before = {each.id for each in (*client.policies(), *client.monitors())}
    yield client
    for policy in client.policies():
        if policy.id not in before:
            client.delete_policy(policy)
    for contract in client.flowtaps(
        src_port_id=[site.web.port_id, site.client.port_id]
    ):
        client.delete_flowtap(contract)
    for alert in list(client.alerts(port_id=site.web.port_id)):
        client.delete_alert(alert)
    operator = Client(tenant.lab.connect("admin"))
    for monitor in client.monitors():
        if monitor.id not in before:
            operator.delete_monitor(monitor)


@pytest.fixture
def alerts(client, tenant, site):
    """Twenty-five blocked, of which the last is hostile, and one logged before."""
    monitor = Monitor(tenant, site.ids, mode="passive")
    member = monitor.members[site.ids]
    monitor.watch(site.web, wait=False)

    def assigned():
        assert client.assignments(monitor.monitor_id, member)["assignments"]

    eventually(assigned)
    common = {
        "monitor_id": monitor.monitor_id,
        "member_id": member,
        "port_id": site.web.port_id,
        "protocol": "tcp",
        "src_ip": site.client.ip,
        "dst_ip": site.web.ip,
        "dst_port": 80,
        "dst_service": "site-web",
        "rule": "request",
        "verdict": "blocked",
    }
    hostile = dict.fromkeys(("request", "detail", "rule", "src_service"), HOSTILE)
    return client.create_alerts(
        [
            common | {"request": "GET /logged", "verdict": "logged"},
            *(common | {"request": f"GET /{number}"} for number in range(24)),
            common | hostile,
        ]
    )


@pytest.fixture
def downloads(browser, tmp_path):
    asked = {"behavior": "allow", "downloadPath": str(tmp_path)}
    browser.driver.execute_cdp_cmd("Browser.setDownloadBehavior", asked)
    yield tmp_path
    browser.driver.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "deny"})
