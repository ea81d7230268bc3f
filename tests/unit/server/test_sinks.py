"""Which addresses a sink may have, and how its URL is read."""

from ipaddress import ip_address, ip_network

import pytest

from flowtap.server.sinks import targets

OWN = [ip_network(text) for text in ("127.0.0.0/8", "169.254.0.0/16", "9.9.9.0/24")]


def may_reach(address, *allowed):
    return targets.may_reach(ip_address(address), list(map(ip_network, allowed)), OWN)


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "169.254.169.254", "10.0.0.1", "100.64.0.1", "0.0.0.0"),
        *("9.9.9.9", "224.0.0.1", "::1", "::", "fe80::1", "fd00::1"),
        *("::ffff:127.0.0.1", "64:ff9b::a00:1", "2002:a9fe:a9fe::", "::ffff:9.9.9.9"),
    ],
)
def test_by_default_only_others_public_addresses_are(address):
    assert not may_reach(address)
    assert may_reach("8.8.8.8") and may_reach("2600::1")


def test_a_wide_entry_does_not_open_the_clouds_own():
    assert may_reach("10.0.0.1", "0.0.0.0/0") and not may_reach("8.8.8.8", "10.0.0.0/8")
    assert not any(may_reach(a, "0.0.0.0/0") for a in ("9.9.9.9", "169.254.169.254"))
    assert may_reach("9.9.9.9", "9.9.9.9/32")


@pytest.mark.parametrize(
    "url",
    [
        *("siem", "ftp://siem", "https://", "https://a:b@siem", "https://siem:99999"),
        *("https://siem/a\r\nX: y", "http://[fe80::1%25eth0]", "https://a..b"),
    ],
)
def test_a_bad_url_is_refused(url):
    with pytest.raises(ValueError):
        targets.parse(url)
