"""The Python client against Neutron."""

import pytest
from openstack import exceptions


def between(ports, **attrs):
    return {"src_port_id": ports.web.id, "dst_port_id": ports.ids.id} | attrs


def test_bulk_create_and_paged_lists(client, ports):
    owner = ports.suffix
    wanted = [
        between(
            ports, flow=f"tp_dst={n}", name=f"n{n}", owner=owner, tags=[f"t{n % 2}"]
        )
        for n in range(1, 6)
    ]
    with pytest.raises(exceptions.BadRequestException, match="did you mean 'tp_dst'"):
        client.create_flowtaps([*wanted, between(ports, flow="tp_dts=1")])
    assert not list(client.flowtaps(owner=owner))

    created = client.create_flowtaps(wanted)
    assert [each.flow for each in created] == [f"tp_dst = {n}" for n in range(1, 6)]

    def names(**filters):
        found = client.flowtaps(
            owner=owner, sort_key="name", sort_dir="desc", **filters
        )
        return [each.name for each in found]

    assert names(limit=2) == ["n5", "n4", "n3", "n2", "n1"]
    assert names(tags="t0") == names(not_tags="t1") == ["n4", "n2"]
    assert names(name=["n1", "n3"], admin_state_up=True) == ["n3", "n1"]
    assert names(flow="TP_DST=0x2") == ["n2"]


def test_finding_and_changing(client, ports):
    name = f"../{ports.suffix} é?&"
    first = client.create_flowtap(**between(ports, name=name, snaplen=100))
    assert client.find_flowtap(name).id == client.find_flowtap(first.id).id == first.id

    client.update_flowtap(first.id, snaplen=None)
    assert client.get_flowtap(first).snaplen is None
    with pytest.raises(exceptions.PreconditionFailedException):
        client.update_flowtap(first, order=5, if_revision=first.revision_number)
    # `first` is stale, and already says 100.
    assert client.update_flowtap(first, snaplen=100).snaplen == 100
    with pytest.raises(exceptions.BadRequestException, match="snaplne"):
        client.update_flowtap(first, snaplne=200)

    client.create_flowtap(**between(ports, name=name))
    with pytest.raises(exceptions.DuplicateResource, match=first.id):
        client.find_flowtap(name)

    client.delete_flowtap(first)
    client.delete_flowtap(first)
    with pytest.raises(exceptions.NotFoundException):
        client.delete_flowtap(first, ignore_missing=False)
