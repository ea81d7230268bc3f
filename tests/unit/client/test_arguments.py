"""Times, and ports that are named by their address."""

import argparse
import datetime
from unittest import mock

import pytest
from openstack import exceptions

from flowtap.client.osc import lookup, times


@pytest.mark.parametrize("text", ["7d", "168 h", "10080m", "604800s"])
def test_a_week_ago_in_each_unit(text):
    then = datetime.datetime.fromisoformat(times.past(text))
    assert (datetime.datetime.now(datetime.UTC) - then).days == 7


def test_a_long_number_is_a_date():
    assert times.past("20270131") == "2027-01-31T00:00:00"
    assert times.expiry("20270131") == {"expires_at": "2027-01-31T00:00:00"}


def test_an_age_before_the_calendar_is_refused():
    with pytest.raises(argparse.ArgumentTypeError, match="neither an age"):
        times.past("999999999d")


def test_an_address_is_found_in_a_cloud_without_routers():
    client, port = mock.Mock(), mock.Mock()
    network = client.connection.network
    network.ips.side_effect = exceptions.NotFoundException
    fixed = {"fixed_ips": "ip_address=10.0.0.5"}
    network.ports.side_effect = lambda **by: [port] if by == fixed else []
    assert lookup.find_port(client, "10.0.0.5") is port
