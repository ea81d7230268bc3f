"""Every attribute of the forms, and what happens when things go wrong."""

import json

import pytest

from flowtap.client.api import Client
from tests.dashboard.browser import HOSTILE, PANEL

pytestmark = pytest.mark.slow

ADMIN = "/admin/flowtap_monitors/"


def has(resource, **wanted):
    assert {name: getattr(resource, name) for name in wanted} == wanted


def test_each_attribute_of_a_contract_can_be_set_and_changed(browser, client, site):
    browser.open(PANEL)
    browser.click("#contracts__action_create")
    browser.fill(src_port_id="site-web", destination="site-web")
    assert "must be different" in browser.refusal("destination")
    assert not browser.all("#id_provider, #id_member_id")
    browser.fill(destination="site-ids", exclude="arp\n\nnonsense")
    assert browser.refusal("exclude").startswith("Entry 2:")
    browser.fill(description="d", exclude="arp\nicmp", direction="Egress", order=7)
    browser.fill(replies=False, delivery="MAC", snaplen=128, max_kbps=900)
    browser.fill(tags="a, b\nc", owner="me")
    browser.submit()
    (contract,) = client.flowtaps(src_port_id=site.web.port_id)
    has(contract, description="d", direction="egress", order=7, replies=False)
    has(contract, delivery="mac-rewrite", snaplen=128, max_kbps=900, owner="me")
    assert (len(contract.exclude), sorted(contract.tags)) == (2, ["a, b", "c"])

    monitor = client.create_monitor(name=HOSTILE, mode="inline")
    browser.open(f"{PANEL}contracts/{contract.id}/")
    browser.act("contracts", contract.id, "edit")
    browser.fill(destination="<img", delivery="Default")
    assert browser.refusal("action")
    browser.fill(action="Redirect", failure_mode="Open", tags="c", rules="{")
    assert "not JSON" in browser.refusal("rules")
    rules = {"version": 1, "service": "{$web$}"}
    browser.fill(rules=json.dumps(rules))
    browser.submit()
    changed = client.get_flowtap(contract)
    has(changed, action="redirect", monitor_id=monitor.id, dst_port_id=None)
    has(changed, delivery="vlan", snaplen=None, failure_mode="open", tags=["c"])
    has(changed, rules=rules, order=7)

    browser.open(f"{PANEL}contracts/{contract.id}/")
    assert "is part of {$web$}" in browser.text()
    browser.act("contracts", contract.id, "edit")
    browser.fill(destination="site-ids", action="Forward", rules="")
    client.update_flowtap(contract, name="meanwhile")
    browser.click(".modal-footer .btn-primary")
    assert "has been changed" in browser.text(".modal .alert-danger")
    has(client.get_flowtap(contract), name="meanwhile", action="redirect")

    browser.open(f"{PANEL}contracts/{contract.id}/edit/")
    browser.fill(destination="site-ids", action="Forward", rules="")
    browser.submit()
    changed = client.get_flowtap(contract)
    has(changed, action="forward", delivery="plain", failure_mode="closed", rules=None)


def test_contracts_are_paged_both_ways_with_no_call_for_a_row(
    browser, client, site, lab
):
    names = [f"page-{number:02}" for number in range(45)]
    ends = {"src_port_id": site.web.port_id, "dst_port_id": site.ids.port_id}
    client.create_flowtaps({"name": name, **ends} for name in names)

    def shown():
        return browser.texts("#contracts td:nth-child(2)")

    log = lab.log_path("neutron-api")
    start = log.stat().st_size
    browser.open(f"{PANEL}?src_port_id={site.web.port_id}")
    assert shown() == names[:20]
    calls = [
        line
        for line in log.read_bytes()[start:].decode().splitlines()
        if "] GET /v2.0/" in line and "/stats" not in line
    ]
    assert 2 <= len(calls) < 20
    for link, first in (("&marker", 20), ("&marker", 40), ("prev_", 20), ("prev_", 0)):
        browser.follow(f"#contracts a[href*='{link}']")
        assert shown() == names[first : first + 20]


def test_an_edited_policy_previews_its_difference(browser, client, site):
    def text(flow):
        ends = f'"{site.web.port_id}", "{site.ids.port_id}"'
        return f'# {HOSTILE}\r\nexecute[flowtap:tap({ends}, "{flow}", "forward")]\r\n'

    def preview(draft):
        browser.fill(text=draft.replace("\r", ""))
        browser.click("#flowtap-preview")
        browser.find("#flowtap-preview:enabled")
        return browser.text("#flowtap-result")

    policy = client.wait_for_policy(
        client.create_policy(name="p", text=text("udp")), 240
    )
    browser.open(f"{PANEL}policies/")
    browser.screenshot("policies")
    browser.act("policies", policy.id, "edit")
    assert browser.find("#id_text").get_property("value") == text("udp").replace(
        "\r", ""
    )
    assert "Line 2, column" in preview("a(1)\nb(x) :- a(y)")
    assert browser.text(".flowtap-gutter .flowtap-error") == "2"
    numbers = " ".join(f"n({number})" for number in range(40))
    runaway = f"{numbers}\nerror(a, b, c, d, e) :- n(a), n(b), n(c), n(d), n(e)"
    assert "limit" in preview(runaway)
    assert "0 to create, 1 to update, 0 to delete" in preview(text("tcp"))

    client.update_policy(policy, description="meanwhile")
    browser.follow("#flowtap-save")
    assert "has been changed" in browser.text("#flowtap-policy .alert-danger")
    assert client.get_policy(policy).text == text("udp")
    browser.follow("#flowtap-save")
    assert client.get_policy(policy).text == text("tcp").replace("\r", "")
    browser.act("policies", policy.id, "delete")
    assert not list(client.flowtaps(owner=policy.id))


def test_an_admin_runs_a_monitor_that_tenants_see_without_members(
    browser, client, site, lab
):
    operator = Client(lab.connect("admin"))
    browser.log_in("admin")
    browser.open(ADMIN)
    browser.click("#monitors__action_create")
    browser.fill(name="site-shared", shared=True, delivery="Plain")
    assert "vlan" in browser.refusal("delivery")
    browser.fill(delivery="Default")
    browser.submit()
    shared = operator.find_monitor("site-shared")
    has(shared, shared=True, delivery="vlan", mode="passive")
    browser.act("monitors", shared.id, "edit")
    browser.fill(selection="Spread by addresses")
    browser.submit()
    has(operator.get_monitor(shared), selection="addresses", shared=True)

    own = client.create_monitor(name=HOSTILE)
    browser.open(f"{ADMIN}{own.id}/")
    browser.click("#members__action_add")
    browser.fill(name=HOSTILE, port_id="site-ids", weight=3)
    browser.submit()
    (member,) = client.members(own)
    has(member, name=HOSTILE, port_id=site.ids.port_id, weight=3)
    client.create_flowtap(src_port_id=site.web.port_id, monitor_id=own.id)
    browser.wait_for("Up", "#members")
    load = {"packets_per_second": 1200, "bits_per_second": 5.2e6, "drops_per_second": 4}
    client.report(
        own, member, {"engine": "zeek", "capabilities": [], "cpu": 0.4, **load}
    )
    browser.wait_for("zeek at 40% CPU", "#members")
    assert all(t in browser.text("#members") for t in ("node1", "1,200", "4 drops/s"))
    browser.screenshot("monitor")
    browser.open(ADMIN)
    browser.wait_for("1 of 1 up", f"#monitors__row__{own.id}")
    browser.screenshot("monitors")
    browser.act("monitors", own.id, "delete")
    assert "contract" in browser.text(".messages .alert-danger")

    browser.open(f"{ADMIN}{own.id}/")
    browser.act("members", member.id, "drain")
    assert client.get_member(own, member).admin_state_up is False
    browser.wait_for("Drain", f"[data-live='{member.id}:sources']")
    browser.act("members", member.id, "undrain")
    browser.act("members", member.id, "edit")
    browser.fill(weight=5)
    browser.submit()
    has(client.get_member(own, member), name=HOSTILE, weight=5, admin_state_up=True)
    browser.act("members", member.id, "delete")
    assert not list(client.members(own))

    browser.open(f"{PANEL}contracts/create/")
    browser.fill(destination="site-shared", provider=True)
    browser.fill(other_source=site.client.port_id)
    browser.submit()
    (hidden,) = operator.flowtaps(monitor_id=shared.id)
    operator.delete_flowtap(hidden)
    has(hidden, provider=True, src_port_id=site.client.port_id)

    browser.log_in("demo")
    browser.open(f"{PANEL}monitors/")
    row = f"#monitors__row__{shared.id}"
    assert "Run by the operator" in browser.text(row)
    assert browser.texts(f"{row} .data-table-action") == ["View Logs"]
    assert not browser.all("a[href^='/admin']")
    browser.follow(f"{row} a")
    assert "VLAN" in browser.text() and not browser.all("#members")


def test_an_outage_is_told_and_loses_no_draft(browser, client, site, lab):
    client.create_flowtap(src_port_id=site.web.port_id, dst_port_id=site.ids.port_id)
    browser.open(f"{PANEL}?src_port_id={site.web.port_id}")
    browser.wait_for("packets")
    lab.service("neutron-api").kill()
    try:
        assert "not current" in browser.text("#flowtap-stale")
        browser.open(f"{PANEL}alerts/")
        assert "could not be fetched" in browser.text("#alerts")
        assert "198.18" not in browser.text(".messages .alert-danger")
        browser.open(f"{PANEL}policies/create/")
        browser.fill(text="kept(1)")
        browser.click("#flowtap-save")
        assert "did not answer" in browser.text(".flowtap-unsent")
        assert browser.find("#id_text").get_property("value") == "kept(1)"
    finally:
        lab.service("neutron-api").start()
    assert all("502" in complaint for complaint in browser.complaints())
