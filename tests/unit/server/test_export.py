"""The text of a remote member, and the addresses that it may have."""

from ipaddress import IPv4Address, ip_network

import pytest

from flowtap.model.remote import Remote
from flowtap.server.core.export import Bounds


@pytest.mark.parametrize(
    "text",
    [
        *("", "vxlan", "geneve:192.0.2.1", "gre:192.0.2.1:4789", "gre:192.0.2.01"),
        *("gre:3221225985", "gre:::ffff:192.0.2.1", "gre:192.0.2.1\n"),
        *("gre:192.0.2.1,key=-1", "gre:192.0.2.1,key=1,key=2", "gre:192.0.2.1,"),
        *("gre:192.0.2.1,key=4294967296", "vxlan:192.0.2.1,key=16777216"),
        "erspan:192.0.2.1,key=1024",
    ],
)
def test_bad_text(text):
    with pytest.raises(ValueError):
        Remote.parse(text)


@pytest.mark.parametrize(
    "address",
    [
        *("192.0.2.11", "127.0.0.2", "169.254.1.1", "224.0.0.1", "239.1.1.1"),
        *("0.0.0.0", "255.255.255.255"),
    ],
)
def test_some_addresses_are_refused_whatever_is_allowed(address):
    allowed = [ip_network("0.0.0.0/0"), ip_network(address)]
    assert not Bounds(allowed, {"192.0.2.11"}).admit(IPv4Address(address))


@pytest.mark.parametrize(
    ("allowed", "is_admitted"),
    [([], False), (["::/0", "192.0.2.128/25"], False), (["192.0.2.0/25"], True)],
)
def test_the_others_only_if_listed(allowed, is_admitted):
    bounds = Bounds(list(map(ip_network, allowed)), ())
    assert bounds.admit(IPv4Address("192.0.2.7")) is is_admitted
