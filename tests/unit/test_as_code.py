"""What templates and playbooks declare agrees with the API's definition."""

import pytest
from neutron_lib.constants import ATTR_NOT_SPECIFIED

from flowtap.as_code import fields
from flowtap.server.contracts import definition as contracts
from flowtap.server.monitors import definition as monitors
from flowtap.server.policies import definition as policies


@pytest.mark.parametrize(
    ("declared", "attributes"),
    [
        (fields.CONTRACT, contracts.ATTRIBUTES),
        (fields.MONITOR, monitors.ATTRIBUTES),
        (fields.MEMBER, monitors.MEMBER_ATTRIBUTES),
        (fields.POLICY, policies.ATTRIBUTES),
    ],
)
def test_defaults_and_what_can_be_updated(declared, attributes):
    # Neutron itself adds the one, and updates the other.
    for field in (f for f in declared if f.name not in ("description", "tags")):
        attribute = attributes[field.attribute]
        assert field.fixed != attribute["allow_put"], field.name
        assert attribute.get("default") in (field.default, ATTR_NOT_SPECIFIED)
        for choice in field.choices:
            attribute["convert_to"](choice)


def test_empty_services_are_not_the_address_book():
    rules = {"version": 1, "service": "web"}
    stored = {"rules": rules}
    for services, differs in ((None, False), ({}, True)):
        wanted = {"rules": rules | {"services": services}}
        assert bool(fields.differing(fields.CONTRACT, stored, wanted)) == differs


def test_a_filter_of_a_newer_cloud_can_be_overwritten():
    assert fields.differing(fields.CONTRACT, {"flow": "novel = 1"}, {"flow": "tcp"})
