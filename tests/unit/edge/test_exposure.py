"""What is admitted at addresses that no security group speaks for."""

import ipaddress

import pytest

from flowtap.model import edge
from flowtap.server.core.exposure import Exposure, Place, Receiver, rules_of

PACKETS = {
    "ping": (1, 8 * 256),
    "timestamp": (1, 13 * 256),
    "bfd": (17, 3784),
    "ike": (17, 500),
    "ike behind nat": (17, 4500),
    "esp": (50, 0),
    "ssh": (6, 22),
}


@pytest.mark.parametrize(
    ("has_vpn", "has_helpers", "wanted"),
    [
        (False, False, {"ping", "bfd"}),
        (True, False, {"ping", "bfd", "ike", "ike behind nat", "esp"}),
        (False, True, set(PACKETS)),
    ],
)
def test_a_gateway_admits_what_its_router_may_need(has_vpn, has_helpers, wanted):
    gateway = Receiver("port", "network:router_gateway", unfiltered="is Neutron's")
    rules = rules_of(Exposure((Place(gateway),), (), has_helpers), 4, has_vpn)
    source = ipaddress.ip_address("192.0.2.1")
    admitted = {
        name for name, each in PACKETS.items() if edge.deciding(rules, source, *each)
    }
    assert admitted == wanted
