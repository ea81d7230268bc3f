"""The panel on a screen that is 390 px wide."""

import pytest

from tests.dashboard.browser import PANEL

pytestmark = pytest.mark.slow

LONG = "a-name-with-no-place-to-break" + "x" * 60
# What reaches beyond the screen, unless it is in a box that scrolls or clips it.
_SPILLS = """
    const scrolls = '.flowtap-scrolls, #flowtap-graph-canvas, .breadcrumb > li';
    return [...document.querySelectorAll('#content_body *, .modal *')]
        .filter(each => each.checkVisibility() && !each.parentElement.closest(scrolls))
        .filter(each => {
            const box = each.getBoundingClientRect();
            return box.width > 1 && (box.right > 391 || box.left < -1);
        })
        .map(each => each.outerHTML.slice(0, 120));
"""
_SCROLLS_SIDEWAYS = (
    "const page = document.documentElement; return page.scrollWidth > page.clientWidth"
)


@pytest.fixture
def phone(browser):
    screen = {"width": 390, "height": 844, "deviceScaleFactor": 1, "mobile": False}
    browser.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    yield browser
    browser.driver.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_each_page_fits(phone, client, site, alerts):
    (contract,) = client.flowtaps(src_port_id=site.web.port_id)
    client.update_flowtap(contract, name=LONG)
    policy = client.create_policy(name=LONG, text=f"fact(1) # {LONG}")
    client.update_policy(policy, text=f"fact(2) # {LONG}")
    pages = {
        "contracts": "",
        "contract": f"contracts/{contract.id}/",
        "policies": "policies/",
        "policy": f"policies/{policy.id}/",
        "editor": f"policies/{policy.id}/edit/",
        "history": f"policies/{policy.id}/history/",
        "capture": "contracts/capture/",
        "sinks": "sinks/",
        "logs": f"monitors/{contract.monitor_id}/logs/",
        "alerts": "alerts/",
        "alert": f"alerts/{alerts[-1].id}/",
        "graph": "graph/",
        "monitors": "monitors/",
        "monitor": f"monitors/{contract.monitor_id}/",
    }
    spills = {}
    for name, path in pages.items():
        phone.open(PANEL + path)
        phone.screenshot(f"phone-{name}")
        spills[name] = phone.driver.execute_script(_SPILLS)[:3]
        assert phone.driver.execute_script(_SCROLLS_SIDEWAYS) is False, name
    assert {name: found for name, found in spills.items() if found} == {}


def test_a_contract_is_created_and_disabled(phone, client, site):
    phone.open(f"{PANEL}?src_port_id={site.web.port_id}")
    phone.click("#contracts__action_create")
    phone.fill(name="small", src_port_id="site-web", destination="site-ids")
    phone.screenshot("phone-dialog")
    assert phone.driver.execute_script(_SPILLS) == []
    phone.submit()
    (contract,) = client.flowtaps(src_port_id=site.web.port_id)
    for menu in ".table_actions_menu", "#contracts td.actions_column":
        phone.open(phone.path)
        phone.click("#contracts td.multi_select_column label")
        phone.click(f"{menu} .dropdown-toggle")
        phone.find(f"{menu} .dropdown-menu")
        assert phone.driver.execute_script(_SPILLS) == []
    phone.open(phone.path)
    phone.act_on("contracts", [contract.id], "disable")
    assert not client.get_flowtap(contract).admin_state_up
    phone.act("contracts", contract.id, "enable")
    assert client.get_flowtap(contract).admin_state_up
