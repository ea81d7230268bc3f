"""A policy's versions, their differences, and the way back."""

import pytest

from tests.dashboard.browser import HOSTILE, PANEL

FIRST, SECOND = f"# {HOSTILE}\nfact(1)\n", f"# {HOSTILE}\nfact(2)\n"


@pytest.fixture
def policy(client):
    made = client.create_policy(name="site", text=FIRST, mode="audit")
    return client.update_policy(made, text=SECOND, mode="enforce")


def diff(browser, within):
    browser.find(f"{within} .flowtap-diff")
    return browser.texts(f"{within} .flowtap-diff > div")[1:]


def test_a_change_is_shown_and_rolled_back(browser, client, policy):
    browser.open(f"{PANEL}policies/{policy.id}/")
    browser.act("policies", policy.id, "history")
    assert diff(browser, "#flowtap-changes") == [f"# {HOSTILE}", "-fact(1)", "+fact(2)"]
    assert "from Audit to Enforce" in browser.text("#flowtap-changes")
    assert "demo" in browser.text("#versions__row__1")
    browser.screenshot("history")
    browser.act("versions", 1, "roll_back")
    assert diff(browser, ".modal") == [f"# {HOSTILE}", "-fact(2)", "+fact(1)"]
    browser.submit()
    now = client.get_policy(policy)
    assert (now.text, now.mode) == (FIRST, "audit")
    assert "Current" in browser.text("#versions__row__3")


@pytest.mark.slow
def test_a_rollback_undoes_no_change_that_it_did_not_show(browser, client, policy):
    browser.open(f"{PANEL}policies/{policy.id}/history/?version=nonsense")
    browser.follow("#versions__row__1 td a")
    assert diff(browser, "#flowtap-changes") == [f"+# {HOSTILE}", "+fact(1)"]
    browser.act("versions", 1, "roll_back")
    browser.find(".modal .flowtap-diff")
    client.update_policy(policy, text="fact(3)")
    browser.click(".modal-footer .btn-primary")
    assert "has been changed" in browser.text(".modal .alert-danger")
    assert client.get_policy(policy).text == "fact(3)"
