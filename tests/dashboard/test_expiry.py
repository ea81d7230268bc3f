"""A contract's end, in its form and on its pages."""

import contextlib
import datetime

import pytest

from tests.dashboard.browser import PANEL

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def time_zone(browser, name):
    def choose(zone):
        page = browser.path
        browser.open("/settings/")
        browser.driver.execute_script("$('#id_timezone').val(arguments[0])", zone)
        browser.submit()
        browser.open(page)

    choose(name)
    try:
        yield
    finally:
        choose("UTC")


def test_an_end_is_set_kept_moved_and_removed(browser, client, site):
    def end():
        (contract,) = client.flowtaps(src_port_id=site.web.port_id)
        return contract.expires_at

    def set_time(text):
        browser.fill(expiry="At a set time")
        field = browser.find("#id_expiry_time")
        browser.driver.execute_script("arguments[0].value = arguments[1]", field, text)

    browser.open(f"{PANEL}?src_port_id={site.web.port_id}")
    browser.click("#contracts__action_create")
    browser.fill(src_port_id="site-web", destination="site-ids", expiry="In a day")
    browser.submit()
    (contract,) = client.flowtaps(src_port_id=site.web.port_id)
    first, made = map(datetime.datetime.fromisoformat, (end(), contract.created_at))
    assert round((first - made) / datetime.timedelta(hours=1)) == 24
    assert f"Until {first:%Y-%m-%d %H:%M:%S}" in browser.text("#contracts")

    browser.open(f"{PANEL}contracts/{contract.id}/")
    browser.act("contracts", contract.id, "edit")
    browser.fill(name="kept")
    browser.submit()
    assert end() == contract.expires_at

    with time_zone(browser, "Asia/Tokyo"):
        browser.act("contracts", contract.id, "edit")
        set_time("")
        assert browser.text("label[for=id_expiry_time]") == "Time (Asia/Tokyo)"
        assert "required" in browser.refusal("expiry_time")
        set_time("2020-01-01T09:00")
        assert "has passed" in browser.refusal("expiry_time")
        browser.screenshot("contract-expiry")
        set_time(f"{made.year + 2}-01-01T09:00")
        browser.submit()
        assert end() == f"{made.year + 2}-01-01T00:00:00Z"
        assert f"Expires\n{made.year + 2}-01-01 09:00:00" in browser.text()

    browser.act("contracts", contract.id, "edit")
    browser.fill(expiry="Never")
    browser.submit()
    assert end() is None and "Expires\nNever" in browser.text()
