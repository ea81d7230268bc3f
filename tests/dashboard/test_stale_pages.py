"""A page that stays open while the login, the project or the cloud changes."""

import pytest
import requests

from tests.dashboard.browser import PANEL

pytestmark = pytest.mark.slow

SAVE = ".modal-footer .btn-primary"


@pytest.fixture
def contract(client, site):
    ends = {"src_port_id": site.web.port_id, "dst_port_id": site.ids.port_id}
    return client.create_flowtap(name="kept", **ends)


def edit(browser, contract):
    browser.open(f"{PANEL}?src_port_id={contract.src_port_id}")
    browser.act("contracts", contract.id, "edit")


def only_refusals(browser, status):
    assert all(f"status of {status}" in each for each in browser.complaints())


def test_editing_a_member_undoes_no_drain(browser, client, site):
    monitor = client.create_monitor(name="site-pool")
    member = client.create_member(monitor, port_id=site.ids.port_id)
    browser.open(f"{PANEL}monitors/{monitor.id}/")
    browser.act("members", member.id, "edit")
    browser.fill(weight=5)
    client.update_member(monitor, member, admin_state_up=False)
    browser.click(SAVE)
    assert "has been changed" in browser.text(".modal .alert-danger")
    assert client.get_member(monitor, member.id).admin_state_up is False


def test_a_links_contracts_change_together_whatever_a_hidden_field_holds(
    browser, client, contract
):
    ends = {"src_port_id": contract.src_port_id, "dst_port_id": contract.dst_port_id}
    other = client.create_flowtap(flow="udp", snaplen=128, **ends)
    edit(browser, contract)
    browser.fill(snaplen=10, action="Redirect", order=7)
    browser.submit()
    for each in map(client.get_flowtap, (contract.id, other.id)):
        assert (each.action, each.order, each.snaplen) == ("redirect", 7, None)


def test_a_dialog_outlasts_its_login(browser, client, contract):
    edit(browser, contract)
    browser.fill(description="typed")
    browser.driver.delete_all_cookies()
    browser.wait_for("login has expired", "#flowtap-stale")
    browser.click(SAVE)
    assert "login has expired" in browser.text(".flowtap-unsent")
    with browser.another_tab():
        browser.enter_password("demo")
    browser.submit()
    assert client.get_flowtap(contract.id).description == "typed"
    only_refusals(browser, 401)


def test_a_dialog_outlasts_an_outage(browser, client, contract, lab):
    edit(browser, contract)
    browser.fill(description="typed")
    lab.service("neutron-api").kill()
    try:
        browser.click(SAVE)
        assert "did not answer" in browser.text(".flowtap-unsent")
    finally:
        lab.service("neutron-api").start()
    browser.submit()
    assert client.get_flowtap(contract.id).description == "typed"
    only_refusals(browser, 502)


def test_a_page_of_another_project_tells_no_lie(browser, client, contract, lab):
    keystone = lab.connect("admin").identity
    grant = (
        keystone.create_project(name="elsewhere", domain_id="default"),
        keystone.find_user("demo"),
        keystone.find_role("member"),
    )
    keystone.assign_project_role_to_user(*grant)
    browser.open(f"{PANEL}?src_port_id={contract.src_port_id}")
    try:
        with browser.another_tab():
            browser.open(f"/auth/switch/{grant[0].id}/?next={PANEL}")
        browser.wait_for("switched to another project", "#flowtap-stale")
        assert "Deleted" not in browser.text("#contracts")
        browser.act("contracts", contract.id, "delete")
        assert "is unchanged" in browser.text(".messages .alert-danger")
        assert client.get_flowtap(contract.id)
    finally:
        browser.open(f"/auth/switch/{contract.project_id}/?next={PANEL}")
        keystone.delete_project(grant[0])
    only_refusals(browser, 409)


def test_a_live_refresh_does_not_write_the_session(browser, contract):
    browser.open(f"{PANEL}?src_port_id={contract.src_port_id}")
    url = browser.all("#flowtap-stale")[0].get_attribute("data-url")
    cookies = {each["name"]: each["value"] for each in browser.driver.get_cookies()}
    with requests.Session() as session:
        session.trust_env = False
        answer = session.get(
            f"{browser.origin}{url}?id={contract.id}",
            cookies=cookies,
            headers={"X-Requested-With": "XMLHttpRequest"},
        )
    assert f"{contract.id}:status" in answer.json()
    assert "sessionid" not in answer.headers.get("Set-Cookie", "")
