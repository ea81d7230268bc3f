"""Uploading a policy, acting on several contracts, and where a save leaves the user."""

import itertools

import pytest

from flowtap.model import limits
from tests.dashboard.browser import HOSTILE, PANEL

POLICY = f"# Grüße {HOSTILE}\nfact(1)\n"


@pytest.fixture
def contracts(client, site):
    ends = {"src_port_id": site.web.port_id, "dst_port_id": site.ids.port_id}
    return client.create_flowtaps({"name": f"tap-{n}", **ends} for n in range(3))


def upload(browser, path, data):
    path.write_bytes(data)
    browser.find("#flowtap-file:enabled").send_keys(str(path))
    browser.wait_for(path.name, "#flowtap-file-result")
    return browser.text("#flowtap-file-result")


def test_a_file_from_windows_is_uploaded_and_saved(browser, client, tmp_path):
    browser.open(f"{PANEL}policies/create/")
    saved = POLICY.replace("\n", "\r\n").encode("utf-16")
    assert "in the editor" in upload(browser, tmp_path / "site.dl", saved)
    for size in limits.POLICY_BYTES + 1, 9 * limits.POLICY_BYTES:
        assert "at most 1 MiB" in upload(browser, tmp_path / f"{size}.dl", b"#" * size)
    browser.follow("#flowtap-save")
    assert client.find_policy("site").text == POLICY


@pytest.mark.slow
def test_a_file_is_the_same_however_it_was_saved_or_is_refused(browser, tmp_path):
    def editor():
        return browser.find("#id_text").get_property("value")

    browser.open(f"{PANEL}policies/create/")
    # Chromium complains of a page that guards its text against a user who never came.
    browser.click("#id_name")
    codecs = "utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"
    for number, (codec, end) in enumerate(itertools.product(codecs, ("\r\n", "\r"))):
        text = f"{POLICY}n({number})"
        data = text.replace("\n", end).encode(codec)
        upload(browser, tmp_path / f"{number}.dl", data)
        assert editor() == text, (codec, end)
    for name, data, cause in (
        ("ansi.dl", POLICY.encode("cp1252"), "Line 1, column 5: byte 0xfc"),
        ("empty.dl", b"", "It is empty"),
        ("word.docx", b"PK\3\4\x14\0\6\0", "It is not text"),
    ):
        assert cause in upload(browser, tmp_path / name, data)
        assert editor() == text


def test_several_contracts_are_disabled_and_enabled(browser, client, site, contracts):
    def enabled():
        return [client.get_flowtap(each).admin_state_up for each in contracts]

    page = f"{PANEL}?src_port_id={site.web.port_id}"
    browser.open(page)
    browser.act_on("contracts", [each.id for each in contracts[:2]], "disable")
    assert "Disabled contracts: tap-0, tap-1" in browser.messages()
    assert enabled() == [False, False, True] and browser.path == page
    browser.act_on("contracts", [each.id for each in contracts[1:]], "enable")
    assert enabled() == [False, True, True]


@pytest.mark.slow
def test_a_save_stays_on_its_page(browser, client, site, contracts):
    ends = {"src_port_id": site.client.port_id, "dst_port_id": site.ids.port_id}
    # They push the contract off the table's first page.
    client.create_flowtaps({"name": f"a-{n}", **ends} for n in range(20))
    id = contracts[-1].id
    own = f"{PANEL}contracts/{id}/"
    for page in f"{PANEL}?name=tap-2", own:
        browser.open(page)
        browser.act("contracts", id, "edit")
        browser.fill(description=page)
        browser.submit()
        assert (browser.path, client.get_flowtap(id).description) == (page, page)
    browser.act("contracts", id, "disable")
    assert browser.path == own and "Disabled contract: tap-2" in browser.messages()
    browser.act("contracts", id, "delete")
    assert browser.path == PANEL and "Deleted contract: tap-2" in browser.messages()


@pytest.mark.slow
def test_messages_have_names_in_place_of_ids(browser, client, site):
    monitor = client.create_monitor(name=HOSTILE)
    page = f"{PANEL}monitors/{monitor.id}/"
    browser.open(page)
    browser.click("#members__action_add")
    browser.fill(port_id="site-ids")
    browser.submit()
    assert "Added member site-ids" in browser.messages()
    client.create_flowtap(src_port_id=site.web.port_id, monitor_id=monitor.id)
    browser.act("monitors", monitor.id, "delete")
    said = browser.messages()
    assert "is unchanged" in said and monitor.id not in said and browser.path == page

    browser.open(f"{PANEL}contracts/create/")
    browser.fill(src_port_id="site-client", destination="site-ids")
    browser.follow(".modal-footer .btn-primary")
    said = browser.text(".alert-danger, .has-error .help-block")
    assert "site-ids" in said and site.ids.port_id not in said


@pytest.mark.slow
def test_an_alert_leads_to_both_ports_its_logs_and_a_capture(
    browser, alerts, site, lab
):
    id, connection = alerts[0].id, "1:a+b/c="
    lab.sql(
        "UPDATE flowtap_alerts SET peer_port_id = %s, community_id = %s WHERE id = %s",
        [site.client.port_id, connection, id],
    )
    browser.open(f"{PANEL}alerts/{id}/")
    ports = browser.texts(".flowtap-sections a[href*='/ports/']")
    assert ports == ["site-web", "site-client"]
    browser.act("alerts", id, "capture")
    assert browser.find("#id_port_id").get_property("value") == site.web.port_id
    browser.open(browser.path)
    browser.follow(".flowtap-sections a[href*='/logs/']")
    where = browser.find("#filter_where").get_property("value")
    assert where == f"community_id={connection}"
