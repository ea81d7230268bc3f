"""The Edge tab."""

import contextlib
import socket

import pytest

from flowtap.lab.edge import plan
from flowtap.lab.edge.frontier import Frontier
from tests.dashboard.browser import PANEL
from tests.harness.waiting import holds

pytestmark = pytest.mark.slow


@pytest.fixture
def frontier(lab):
    made = Frontier(lab)
    made.build()
    yield made
    made.remove()


def test_an_address_shows_its_rules_and_drops(browser, client, tenant, frontier):
    public = tenant.admin.find_network(plan.NETWORK)
    with contextlib.ExitStack() as undo:
        port = tenant.admin.create_port(
            network_id=public.id,
            project_id=tenant.project_id,
            security_group_ids=[tenant.security_group.id],
        )
        undo.callback(tenant.admin.delete_port, port)
        address, other = sorted(each["ip_address"] for each in port.fixed_ips)[::-1]
        sender = undo.enter_context(frontier.internet.socket(type=socket.SOCK_DGRAM))

        def is_counted():
            sender.sendto(b"?", (address, 7))
            return client.get_edge_address(address).denials

        assert holds(is_counted, pause=0.5)
        browser.open(f"{PANEL}edge/")
        assert (
            other in browser.text() and "Counts what no rule admits" in browser.text()
        )
        browser.follow(f'a[href$="/edge/{address}/"]')
        assert "admit tcp 8000-8099 from 0.0.0.0/0" in browser.text()
        assert "udp 7 from 198.51.100." in browser.text()
        browser.screenshot("edge")
        browser.open(f"{PANEL}edge/{other}/")
        assert "admit tcp 8000-8099 from ::/0" in browser.text()
        browser.open(f"{PANEL}edge/192.0.2.1/")
        assert "No edge guards" in "".join(browser.messages())
