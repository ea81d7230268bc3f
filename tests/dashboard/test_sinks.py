"""The Sinks tab, with a webhook's receiver in a VM of the test's."""

import contextlib
import json

import pytest

from flowtap.lab import layout, monitor
from tests.dashboard.browser import HOSTILE, PANEL
from tests.harness.sinks import Webhook
from tests.harness.waiting import holds

pytestmark = pytest.mark.slow

SINKS = f"{PANEL}sinks/"


@pytest.fixture
def hook(lab, client, site):
    vm = site.client.vm
    monitor.connect_to_api(lab, vm)
    route = vm.check(["ip", "-j", "route", "get", layout.CONTROL_ADDRESS])
    with contextlib.closing(Webhook(vm, json.loads(route)[0]["prefsrc"])) as made:
        yield made
        for sink in list(client.sinks(name=HOSTILE)):
            client.delete_sink(sink)


def test_a_sink_is_created_changed_and_deleted(browser, client, hook):
    browser.open(SINKS)
    browser.click("#sinks__action_create")
    browser.fill(name=HOSTILE, url=hook.url.replace("http", "ftp"), severity="High")
    assert "syslog://" in browser.refusal("url")
    browser.fill(url=hook.url)
    browser.submit()
    (sink,) = client.sinks(name=HOSTILE)
    assert (sink.url, sink.severity) == (hook.url, "high")
    row = f"#sinks__row__{sink.id}"
    browser.wait_for("Active", row)
    assert HOSTILE in browser.text(row)
    browser.screenshot("sinks")

    browser.open(f"{SINKS}{sink.id}/")
    browser.click(".flowtap-sections summary")
    # The receiver checks the signature of the first contact with that key.
    assert holds(lambda: hook.requests)
    assert hook.alerts(browser.text("details .flowtap-code")) == []

    hook.status = 503
    browser.act("sinks", sink.id, "edit")
    browser.fill(url=f"{hook.url}&moved")
    browser.submit()
    browser.wait_for("answered 503")

    browser.act("sinks", sink.id, "edit")
    browser.fill(severity="Medium")
    client.update_sink(sink, severity="low")
    browser.click(".modal-footer .btn-primary")
    assert "has been changed" in browser.text(".modal .alert-danger")

    browser.open(SINKS)
    browser.act("sinks", sink.id, "delete")
    assert not list(client.sinks(id=sink.id))


def test_a_reader_sees_neither_the_url_nor_the_key(browser, client, hook):
    sink = client.create_sink(name=HOSTILE, url=hook.url)
    browser.log_in("demo-reader")
    for page in SINKS, f"{SINKS}{sink.id}/":
        browser.open(page)
        assert "Hidden" in browser.text() and not browser.all(".data-table-action")
        for secret in hook.url, client.sink_secret(sink):
            assert secret not in browser.driver.page_source
