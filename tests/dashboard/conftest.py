"""Horizon on the shared lab, and a browser that is logged in to it."""

import pytest

from tests.dashboard.browser import Browser, programs


@pytest.fixture(scope="session")
def has_chromium():
    if not all(programs()):
        pytest.skip("chromium and chromedriver are not both on PATH")


@pytest.fixture(scope="session")
def horizon(has_chromium, lab):
    """Its URL."""
    was_running = lab.service("horizon").is_running()
    yield lab.horizon_url()
    if not was_running:
        lab.service("horizon").stop()


@pytest.fixture(scope="session")
def chromium(horizon):
    started = Browser(horizon)
    yield started
    started.close()


@pytest.fixture
def browser(chromium):
    """Logged in as demo. The console must stay clean, and requests at home."""
    chromium.log_in("demo")
    yield chromium
    # Or the page would go on polling through other tests.
    chromium.driver.get("about:blank")
    assert chromium.complaints() == []
