"""A tenant's main journeys through the panel, each with hostile text."""

import pytest

from tests.dashboard.browser import HOSTILE, PANEL
from tests.harness.frames import udp
from tests.harness.guest import check
from tests.harness.tenant import OPEN_UDP
from tests.harness.waiting import eventually

# Nothing but the contract's own attributes may differ between two readings.
_VOLATILE = {"revision_number", "updated_at", "status", "status_detail", "location"}
_WRITING = ".data-table-action:not([id$=_history], [id$=_logs])"


def terms(contract):
    return {k: v for k, v in contract.to_dict().items() if k not in _VOLATILE}


def test_a_contract_is_created_counted_edited_and_deleted(browser, client, site):
    browser.open(f"{PANEL}?src_port_id={site.web.port_id}")
    assert not browser.all(".messages .alert")
    browser.click("#contracts__action_create")
    browser.fill(
        name=HOSTILE, src_port_id="site-web", destination="site-ids", flow="tp_dts = 80"
    )
    assert "tp_dts" in browser.refusal("flow")
    browser.screenshot("contract-refused")
    browser.fill(flow=f"udp\ntp_dst = {OPEN_UDP}")
    browser.submit()

    (contract,) = client.flowtaps(src_port_id=site.web.port_id)
    assert (contract.name, contract.dst_port_id) == (HOSTILE, site.ids.port_id)
    row = f"#contracts__row__{contract.id}"
    browser.open(f"{PANEL}?src_port_id={site.web.port_id}")
    browser.driver.execute_script("window.stayed = true")
    browser.wait_for("Active", row)
    browser.wait_for("0 packets", row)
    site.client.send(*(udp(site.client, site.web) for _ in range(7)))
    browser.wait_for("7 packets", row)
    assert browser.driver.execute_script("return window.stayed")
    assert HOSTILE in browser.text(row)

    browser.act("contracts", contract.id, "edit")
    browser.fill(admin_state_up=False)
    browser.submit()
    assert terms(client.get_flowtap(contract)) == terms(contract) | {
        "admin_state_up": False
    }

    browser.open(f"{PANEL}contracts/{contract.id}/")
    cause = client.get_flowtap(contract).status_detail
    assert cause and cause in browser.text()
    browser.wait_for("Packets delivered 7 0")
    browser.screenshot("contract")
    assert "<img src=x" in browser.act("contracts", contract.id, "delete")
    assert not list(client.flowtaps(id=contract.id))


def test_a_port_is_quarantined_and_released(browser, client, site):
    page = f"{PANEL}?src_port_id={site.web.port_id}"
    browser.open(page)
    browser.click("#contracts__action_quarantine")
    browser.fill(port_id="site-web", allow_ssh_from="office")
    assert "'office'" in browser.refusal("allow_ssh_from")
    browser.fill(allow_ssh_from="203.0.113.0/24")
    browser.submit()

    (contract,) = client.flowtaps(src_port_id=site.web.port_id)
    browser.open(page)
    browser.wait_for("Active", f"#contracts__row__{contract.id}")
    check(site.client, udp(site.client, site.web), misses=[site.web])
    browser.open(f"{PANEL}contracts/{contract.id}/")
    assert "may accept tcp port 22 from responders" in browser.text()
    assert "responders is at 203.0.113.0/24" in browser.text()

    browser.open(page)
    browser.act("contracts", contract.id, "release")
    assert "Released: site-web" in browser.messages()
    assert not list(client.flowtaps(src_port_id=site.web.port_id))
    eventually(lambda: check(site.client, udp(site.client, site.web), [site.web]))


def test_a_policy_is_corrected_previewed_and_saved(browser, client, site):
    rule = (
        'execute[flowtap:tap(port, ids, "udp", "forward")] :-\n'
        '    neutronv2:ports(id=port, name="site-web"),\n'
        '    neutronv2:ports(id=ids, name="site-ids")\n'
    )
    unservable = (
        f'execute[flowtap:tap("<b>none</b>", "{site.ids.port_id}", "", "forward")]\n'
    )
    text = f"\n# {HOSTILE}\n{rule}{unservable}"
    browser.open(f"{PANEL}policies/create/")
    browser.fill(name="site", mode="Audit", text=text.replace('name="site-w', 'nme="w'))
    browser.follow("#flowtap-save")
    assert browser.text(".flowtap-gutter .flowtap-error") == "4"
    assert browser.text(".flowtap-problems").startswith("Line 4, column")
    browser.screenshot("policy-refused")

    browser.fill(text=text)
    browser.click("#flowtap-preview")
    summary = browser.text(
        ".flowtap-summary, #flowtap-result .alert, .flowtap-problems"
    )
    assert "1 to create" in summary and "1 port cannot be served" in summary
    change = browser.texts(".flowtap-changes td")
    assert [cell.split()[0] for cell in change[:4]] == [
        *("Create", "site-web", "Forward", "site-ids")
    ]
    assert not browser.all(".flowtap-gutter .flowtap-error")
    assert not list(client.policies(name="site"))
    browser.screenshot("policy-preview")

    browser.follow("#flowtap-save")
    policy = client.find_policy("site")
    assert (policy.text, policy.mode) == (text, "audit")
    browser.wait_for("Degraded")
    browser.wait_for("<b>none</b>", ".flowtap-uncovered")
    assert browser.find("textarea").get_property("value") == text
    (contract,) = client.flowtaps(owner=policy.id)
    assert contract.src_port_id == site.web.port_id
    browser.screenshot("policy")


def test_alerts_are_filtered_paged_and_shown(browser, client, alerts):
    def requests():
        return browser.texts("#alerts td .flowtap-code")

    browser.open(f"{PANEL}alerts/")
    browser.fill("filter", service="site-web", verdict="Blocked", since="Last hour")
    browser.follow(".flowtap-filters button")
    newest_first = [alert.request for alert in alerts[:0:-1]]
    assert requests() == newest_first[:20] and requests()[0] == HOSTILE
    browser.screenshot("alerts")
    spill = "return document.body.scrollWidth - document.body.clientWidth"
    assert browser.driver.execute_script(spill) == 0
    browser.follow("#alerts a[href*='&marker=']")
    assert requests() == newest_first[20:]
    assert not browser.all("#alerts a[href*='&marker=']")

    browser.open(f"{PANEL}alerts/{alerts[-1].id}/")
    assert browser.text(".flowtap-sections").count(HOSTILE) == 4
    browser.screenshot("alert")
    browser.act("alerts", alerts[-1].id, "delete")
    assert not list(client.alerts(id=alerts[-1].id))


@pytest.mark.slow
def test_a_reader_sees_all_and_has_no_button_that_writes(browser, client, alerts):
    (contract,) = client.flowtaps(src_port_id=alerts[0].port_id)
    policy = client.create_policy(name="site", text="fact(1)")
    client.update_policy(policy, text="fact(2)")
    pages = {
        f"?src_port_id={contract.src_port_id}": "site-web",
        f"contracts/{contract.id}/": "site-web",
        "policies/": "site",
        f"policies/{policy.id}/": "Enforce",
        f"policies/{policy.id}/history/": "+fact(2)",
        "alerts/?service=site-web": "GET /23",
        "monitors/": contract.monitor_id[:8],
        f"monitors/{contract.monitor_id}/": "site-ids",
    }
    for user, writes in (("demo", True), ("demo-reader", False)):
        browser.log_in(user)
        for path, text in pages.items():
            browser.open(PANEL + path)
            assert text in browser.text()
            assert bool(browser.all(_WRITING)) == writes, path

    # Only the panel can refuse a preview, as the API has no part in it.
    preview = """
        const token = document.cookie.match(/csrftoken=([^;]*)/)[1];
        const body = new URLSearchParams({preview: 1, mode: "audit", text: "a(1)"});
        const headers = {"X-CSRFToken": token};
        return fetch(arguments[0], {method: "POST", body, headers}).then(r => r.text());
    """
    answer = browser.driver.execute_script(preview, f"{PANEL}policies/create/")
    assert "not authorized" in answer
    assert all("403" in complaint for complaint in browser.complaints())
