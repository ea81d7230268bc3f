"""A tenant's records in the logs of a shared monitor that runs Suricata."""

import contextlib
import json

import pytest
from scapy.layers.dns import DNS, DNSQR
from scapy.layers.inet import UDP

from flowtap.lab import monitor
from tests.dashboard.browser import HOSTILE, PANEL
from tests.harness.frames import ether, ip
from tests.harness.monitors import Monitor
from tests.harness.tenant import Tenant
from tests.harness.waiting import eventually

pytestmark = pytest.mark.slow

# A label has at most 63 characters.
MARKUP = f"{HOSTILE[:42]}.{HOSTILE[42:]}"
NAMES = [*(f"host-{number}.test" for number in range(24)), MARKUP]


@pytest.fixture(scope="module")
def shared(lab, tenant, site):
    """Its id. It has seen site-web ask for each of the names."""
    with contextlib.ExitStack() as undo:
        provider = undo.enter_context(contextlib.closing(Tenant(lab, "admin")))
        (guest,) = provider.vms(logger=(provider.network(ipv6=False), 1))
        made = Monitor(provider, mode="passive", shared=True, name="site-shared")
        undo.callback(made.close)
        daemon = monitor.start(lab, guest.vm, made.monitor_id, "suricata")
        undo.callback(daemon.remove)
        contract = made.watch(site.web, tenant)

        def ask_for_missing():
            said = json.dumps(daemon.records(contract.project_id, "eve"))
            missing = [name for name in NAMES if json.dumps(name) not in said]
            head = ether(site.web, site.client) / ip(site.web, site.client, 4)
            for name in missing:
                datagram = UDP(sport=40000 + NAMES.index(name), dport=53)
                site.web.send(bytes(head / datagram / DNS(qd=DNSQR(qname=name))))
            assert not missing

        eventually(ask_for_missing, pause=3)
        yield made.monitor_id


def records(browser):
    script = "return $('#records pre').get().map(each => each.textContent)"
    return [json.loads(text) for text in browser.driver.execute_script(script)]


def names(browser):
    return [each["dns"]["rrname"] for each in records(browser)]


def test_records_are_filtered_and_paged(browser, shared, site):
    browser.open(f"{PANEL}monitors/")
    browser.act("monitors", shared, "logs")
    browser.fill("filter", log="eve", since="Last hour", port_id="site-web")
    browser.fill("filter", address=site.client.ip, where="event_type=dns")
    browser.follow(".flowtap-filters button")
    browser.screenshot("logs")
    first = names(browser)
    assert len(first) == 20 and "site-web" in browser.text("#records tbody tr")
    found = set(first)
    while browser.all(".pager .next"):
        browser.follow(".pager .next a")
        found.update(names(browser))
    assert found == set(NAMES)
    browser.follow(".pager .previous a")
    assert names(browser) == first

    browser.fill("filter", where=f"dns.rrname={MARKUP}")
    browser.follow(".flowtap-filters button")
    assert set(names(browser)) == {MARKUP}


def test_bad_filters_and_strangers_get_no_records(browser, shared):
    page = f"{PANEL}monitors/{shared}/logs/"
    browser.open(f"{page}?where=dns")
    assert "FIELD=VALUE" in browser.text(".has-error")
    for query, cause in ("log=../eve", "a log's name"), ("marker=x", "earlier page"):
        browser.open(f"{page}?{query}")
        assert cause in browser.messages() and not records(browser)
    browser.log_in("demo-reader")
    browser.open(page)
    assert records(browser)
    browser.log_in("alt-demo")
    browser.open(page)
    assert "no records of this project" in browser.text("#records")


def test_a_monitor_without_a_daemon_says_so(browser, tenant):
    with contextlib.closing(Monitor(tenant, name="site-bare")) as bare:
        browser.open(f"{PANEL}monitors/{bare.monitor_id}/logs/")
        assert "site-bare runs flowtap-monitor" in browser.messages()
        assert "could not be fetched" in browser.text("#records")
