"""Resources are what the SDK alone would make, for less work."""

import pytest
from openstack import resource as sdk

from flowtap.client import resources

KINDS = [
    each
    for name, each in vars(resources).items()
    if name.startswith("FlowTap") and issubclass(each, resources.Resource)
]
OVERRIDES = ("_attributes_iterator", "_get_mapping", "_consume_attrs")


def made(kind):
    given = {name: f"its {name}" for name in kind._body_mapping()}
    given |= {"monitor_id": "m", "if_match": "revision_number=1", "newer": [1]}
    found = []
    for each in (kind.existing(**given), kind.new(**given), kind.existing(id="bare")):
        each.name = "renamed"
        sent = each._prepare_request(base_path="/any", prepend_key=True)
        found += [each.to_dict(), dict(each), repr(each), sent.body, sent.headers]
    return [sorted(each) if isinstance(each, str) else each for each in found]


@pytest.mark.parametrize("kind", KINDS)
def test_a_resource_is_as_the_sdk_makes_it(kind, monkeypatch):
    ours = made(kind)
    for name in OVERRIDES:
        assert name in vars(sdk.Resource)
        monkeypatch.delattr(resources.Resource, name)
    assert made(kind) == ours


@pytest.mark.parametrize("kind", KINDS)
def test_a_second_resource_searches_neither_the_class_nor_its_fields(kind, monkeypatch):
    given = dict.fromkeys(kind._body_mapping(), "1")
    kind.existing(**given)
    searched = []
    monkeypatch.setattr(sdk.Resource, "_attributes_iterator", None)
    monkeypatch.setattr(sdk.Resource, "_get_mapping", None)
    monkeypatch.setattr(
        sdk.Resource,
        "_consume_attrs",
        lambda self, mapping, attrs: searched.extend(attrs) or {},
    )
    assert kind.existing(**given).id == "1"
    assert searched == []
