"""The steps that ``tools/demo --keep`` prints, taken as a newcomer would."""

import contextlib
import shlex

import pytest

from flowtap.lab.demo import tour
from flowtap.lab.demo.rentals import POLICY
from flowtap.lab.demo.telling import default_engine, store_policy
from flowtap.lab.store.attacks import USERS
from flowtap.lab.store.deployment import Store
from tests.dashboard.browser import PANEL
from tests.demo.test_store import POLICIES

pytestmark = pytest.mark.slow


@pytest.fixture
def store(has_chromium, lab):
    """As the demo leaves it, but for its attacks."""
    with contextlib.closing(Store(lab)) as made, made.guarded(default_engine()):
        for user in USERS:
            made.ask("user-create", user=user)
        try:
            store_policy(lab, POLICIES / POLICY)
            made.restart_services()
            yield made
        finally:
            for policy in made.client.policies(name=["dvd-store", "database-ids"]):
                made.client.delete_policy(policy)
            ports = [vm.port_id for vm in made.vms.values()]
            for alert in list(made.client.alerts(port_id=ports)):
                made.client.delete_alert(alert)


@pytest.mark.timeout(1200)
def test_the_printed_steps_work(store, browser):
    guide = tour.Tour(store)
    for argv in (guide.rent, guide.trespass):
        assert shlex.join(argv) in guide.steps()
    customer = store.vms[tour.SOURCE]

    browser.open("/")
    assert browser.driver.current_url.endswith(PANEL)
    assert "Policy dvd-store" in browser.text("#contracts")
    browser.click("#contracts__action_create")
    browser.fill(
        name="watch-customers", src_port_id=tour.SOURCE, destination=tour.SENSOR
    )
    browser.submit()
    (contract,) = store.client.flowtaps(name="watch-customers")
    browser.wait_for("Active", f"#contracts__row__{contract.id}")
    counters = f"[data-live='{contract.id}:counters']"
    browser.wait_for("packet", counters)
    before = browser.text(counters)
    assert " 200 " in customer.run(guide.rent).stdout
    browser.until(lambda: browser.text(counters) != before, "the counters to move")

    browser.follow(".flowtap-nav a[href$='/policies/']")
    browser.follow("#policies__action_create")
    browser.fill(name="database-ids", text=tour.POLICY)
    browser.click("#flowtap-preview")
    browser.wait_for("1 to create", "#flowtap-result")
    browser.follow("#flowtap-save")
    browser.wait_for("Active")

    assert " 403 " in customer.run(guide.trespass).stdout
    request = f"GET {tour.FORBIDDEN}"

    def listed():
        browser.follow(".flowtap-nav a[href$='/alerts/']")
        return [row for row in browser.texts("#alerts tbody tr") if request in row]

    (row,) = browser.until(listed, "the alert")
    assert all(word in row for word in ("Blocked", tour.SOURCE, "contract-update"))
    browser.screenshot("tour-alerts")

    assert " 200 " in customer.run(guide.rent).stdout
    browser.open(PANEL)
    browser.wait_for("packets", counters)
    browser.screenshot("contracts")
