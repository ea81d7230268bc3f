"""A lab that comes up with Horizon, and whose Neutron has no FlowTap."""

import contextlib
import socket
import urllib.parse

import pytest

from flowtap.lab import horizon, layout
from flowtap.lab.options import Options
from tests.dashboard.browser import PANEL, Browser

pytestmark = pytest.mark.slow


def test_the_panels_hide_and_down_closes_the_port(has_chromium, make_lab):
    lab = make_lab(Options(nodes=1, features={"horizon"}, without={"plugin", "agent"}))
    status = lab.run(["flowtap-lab", "status"]).stdout
    url = lab.horizon_url()
    assert url in status and horizon.password(lab.files) in status
    lab.service("horizon").restart()
    assert lab.horizon_url() == url

    with contextlib.closing(Browser(lab)) as browser:
        browser.open("/auth/login/")
        browser.fill(username="admin", password=layout.PASSWORD)
        browser.follow("#loginBtn")
        assert "Invalid credentials" in browser.text("body")
        browser.log_in("admin")
        assert browser.all("#sidebar a[href='/admin/networks/']")
        assert not browser.all("a[href*=flowtap], .messages .alert")
        assert browser.complaints() == []
        browser.open(PANEL)
        assert "not authorized" in browser.text("body")

    lab.down()
    address = urllib.parse.urlsplit(url)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((address.hostname, address.port))
