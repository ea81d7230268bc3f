"""The capture dialog, judged by the file that the browser downloads."""

import pytest
from scapy.utils import rdpcap

from tests.dashboard.browser import PANEL
from tests.harness.frames import udp
from tests.harness.tenant import OPEN_UDP
from tests.harness.waiting import holds

START = ".modal-footer .btn-primary"


def start(browser, **values):
    browser.fill(**{"flow": f"udp; tp_dst = {OPEN_UDP}", "duration": 300, **values})
    browser.click(START)
    browser.wait_for("Frames captured: 0", ".flowtap-progress")


def open_dialog(browser):
    browser.open(PANEL)
    browser.click("#contracts__action_capture")
    browser.fill(port_id="site-web")


def send(site, count):
    frames = [udp(site.client, site.web) for _ in range(count)]
    site.client.send(*frames)
    return frames


def downloaded(browser, directory):
    path = directory / browser.text("a.flowtap-file")
    assert path.match("site-web-*.pcapng")
    # Chromium gives the file its name once it is whole.
    assert holds(lambda: path.exists() and path.stat().st_size)
    return [bytes(frame) for frame in rdpcap(str(path))]


def has_ended(client, site):
    return holds(lambda: not list(client.flowtaps(src_port_id=site.web.port_id)))


def test_the_frames_are_downloaded(browser, client, site, downloads):
    open_dialog(browser)
    browser.fill(flow="tp_dts = 80")
    assert "tp_dts" in browser.refusal("flow")
    start(browser, count=3)
    sent = send(site, 3)
    assert downloaded(browser, downloads) == sent
    assert browser.text(".flowtap-progress") == "Frames captured: 3. Dropped: 0."
    browser.screenshot("capture")
    assert has_ended(client, site)


@pytest.mark.slow
def test_it_ends_when_its_time_is_up(browser, client, site, downloads):
    browser.open(f"{PANEL}contracts/capture/?port_id={site.web.port_id}")
    start(browser, duration=1)
    assert downloaded(browser, downloads) == []
    assert has_ended(client, site)


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["stopped", "deleted"])
def test_an_early_end_keeps_what_has_come(browser, client, site, downloads, ending):
    open_dialog(browser)
    start(browser)
    sent = send(site, 2)
    browser.wait_for("captured: 2", ".flowtap-progress")
    (contract,) = client.flowtaps(src_port_id=site.web.port_id)
    if ending == "stopped":
        browser.click(".flowtap-stop")
    else:
        with browser.another_tab():
            browser.open(f"{PANEL}contracts/{contract.id}/")
            assert "Action\nCapture" in browser.text()
            browser.act("contracts", contract.id, "delete")
        assert "is gone" in browser.text(".flowtap-failure")
    assert downloaded(browser, downloads) == sent
    assert has_ended(client, site)


@pytest.mark.slow
def test_leaving_ends_it_and_frees_its_turn(browser, client, site, downloads):
    cancel = ".modal-footer .cancel"
    for leave in browser.click, browser.click, lambda _: browser.open(PANEL):
        open_dialog(browser)
        start(browser)
        leave(cancel)
        assert has_ended(client, site)
    assert not list(downloads.iterdir())


@pytest.mark.slow
def test_a_web_process_runs_only_two(browser, client, site):
    open_dialog(browser)
    start(browser)
    with browser.another_tab():
        open_dialog(browser)
        start(browser)
        with browser.another_tab():
            open_dialog(browser)
            browser.click(START)
            assert "under way" in browser.text(".modal .alert-danger")
    browser.click(".modal-footer .cancel")
    assert has_ended(client, site)
