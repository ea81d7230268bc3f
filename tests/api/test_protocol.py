"""What nodes are told over the real broker, and what their answers do to status."""

import pytest

from flowtap import sync
from flowtap.model.contract import Action, Delivery, Direction, Status, Terms
from flowtap.sync import Outcome, Readiness, Reading
from tests.api.cloud import eventually, path


@pytest.fixture
def tap(demo, nodes):
    """An active redirect from the first node to the second."""
    src, dst = demo.ports(2)
    nodes[0].bind(src)
    nodes[1].bind(dst)
    tap = demo.tap(src, dst, action="redirect")
    assert tap["status"] == "BUILD"
    nodes[1].confirm(src)
    assert demo.show(tap)["status"] == "BUILD"
    nodes[0].confirm(src)
    assert demo.show(tap) == {**tap, "status": "ACTIVE", "status_detail": ""}
    return tap


def stored_status(lab, tap):
    """Without the API, whose reads also look for silent nodes."""
    query = "SELECT status, status_detail FROM flowtap_progress WHERE flowtap_id = %s"
    return ": ".join(lab.sql(query, [tap["id"]])[0])


@pytest.mark.parametrize("at_first", ["closed", "open"])
def test_every_node_hears_at_once_that_a_project_is_guarded(demo, nodes, at_first):
    """The port may move to any of them before they next ask."""
    src, dst = demo.ports(2)
    tap = demo.tap(src, dst, action="redirect", failure_mode=at_first)
    demo.edit(tap, failure_mode="closed")
    for node in nodes:
        eventually(lambda node=node: node.guards(tap["project_id"]))


def test_only_the_nodes_involved_are_told(demo, admin, nodes, bus, tap):
    near, far, idle = nodes
    src, dst = tap["src_port_id"], tap["dst_port_id"]
    [source] = near.pull(src)
    [channel], [contract] = source.channels, source.contracts
    port = demo("GET", f"/ports/{src}")["port"]
    assert (source.mac, source.port_security) == (port["mac_address"], True)
    assert source.node == sync.Node(near.host, near.address)
    assert (channel.node.address, channel.vlan_id) == (far.address, tap["vlan_id"])
    assert channel.readiness is Readiness.READY
    assert contract.terms == Terms(action=Action.REDIRECT, delivery=Delivery.VLAN)
    assert [(s.channels, s.contracts) for s in far.pull(dst)] == [((channel,), ())]
    assert idle.pull(src, dst) == []
    for node in nodes:
        fetched = bus("fetch", host=node.host, port_ids=[src])
        assert fetched == sync.encode(node.pull(src))

    assert far.check_in() == {src: source.generation}
    assert far.check_in(sync.digest({src: source.generation})) is None
    [news] = eventually(lambda: bus.notifications("flowtap.status.update", tap))
    assert (news["previous_status"], news["status"]) == ("BUILD", "ACTIVE")

    [untapped] = demo.ports(1)
    idle.bind(untapped)
    admin("DELETE", f"/ports/{untapped}")
    told = [node.casts_about(src) for node in (near, far)]
    admin("DELETE", f"/ports/{src}")
    eventually(lambda: near.casts_about(src) > told[0] < far.casts_about(src))
    assert near.pull(src) == bus("fetch", host=near.host, port_ids=[src]) == []
    assert bus("heard", host=idle.host) == []
    [gone] = eventually(lambda: bus.notifications("flowtap.delete.end", tap))
    assert gone["project_id"] == demo.project_id


def test_only_a_contracts_own_change_unsettles_it(demo, nodes, tap):
    src = tap["src_port_id"]
    before = nodes[0].check_in()
    assert demo.edit(tap, name="x", order=100)["status"] == "ACTIVE"
    demo("PUT", f"/ports/{src}", {"port": {"name": "x"}})
    assert nodes[0].check_in() == before
    demo.tap(src, tap["dst_port_id"], action="redirect", flow="udp")
    assert demo.show(tap)["status"] == "ACTIVE"
    assert demo.edit(tap, flow="tcp")["status"] == "BUILD"
    assert demo.edit(tap, admin_state_up=False)["status"] == "DOWN"
    assert len(nodes[0].pull(src)[0].contracts) == 1


def test_a_redirect_moves_without_a_gap(demo, nodes, tap):
    near, far, new = nodes
    src = tap["src_port_id"]
    [dst] = demo.ports(1)
    new.bind(dst)

    def destinations():
        [source] = near.pull(src)
        ports = {channel.number: channel.port_id for channel in source.channels}
        return ports[source.contracts[0].channel], len(ports)

    assert demo.edit(tap, dst_port_id=dst)["status"] == "BUILD"
    near.confirm(src)
    assert destinations() == (tap["dst_port_id"], 2)
    new.confirm(src)
    assert destinations() == (dst, 2)
    demo("DELETE", path(demo.tap(tap["dst_port_id"], dst)))  # It is free already.
    near.confirm(src)
    new.confirm(src)
    assert destinations() == (dst, 1)
    assert demo.show(tap)["status"] == "ACTIVE"
    assert src not in far.check_in()


def test_live_migration_as_nova_drives_it(lab, demo, nodes, tap):
    old, far, new = nodes
    src = tap["src_port_id"]
    bindings = f"/ports/{src}/bindings"
    lab.neutron("POST", bindings, {"binding": {"host": new.host}})
    [source] = new.pull(src)  # At once, though ML2 raised no event.
    assert (source.node.host, len(source.contracts)) == (old.host, 1)
    assert source.standby == (sync.Node(new.host, new.address),)
    new.confirm(src, Status.DOWN, "Not plugged.")
    profile = {"binding:profile": {"migrating_to": new.host}}
    lab.neutron("PUT", f"/ports/{src}", {"port": profile})
    assert old.pull(src) == [source]
    assert demo.show(tap)["status"] == "ACTIVE"

    lab.neutron("PUT", f"{bindings}/{new.host}/activate")
    assert demo.show(tap)["status"] == "BUILD"
    assert [node.host for node in old.pull(src)[0].standby] == [old.host]
    new.confirm(src)
    far.confirm(src)
    assert demo.show(tap)["status"] == "ACTIVE"
    lab.neutron("DELETE", f"{bindings}/{old.host}")
    eventually(lambda: old.check_in() == {})


def test_a_lost_destination_can_be_replaced(demo, admin, nodes, tap):
    near, _, third = nodes
    src = tap["src_port_id"]
    third.bind(tap["dst_port_id"])
    [channel] = near.pull(src)[0].channels
    assert (channel.node.host, channel.readiness) == (third.host, Readiness.PENDING)
    admin("DELETE", f"/ports/{tap['dst_port_id']}")
    [channel] = near.pull(src)[0].channels
    assert (channel.node, channel.readiness) == (None, Readiness.UNUSABLE)
    assert "deleted" in demo.edit(tap, failure_mode="open")["status_detail"]
    [dst] = demo.ports(1)
    near.bind(dst)
    demo.edit(tap, dst_port_id=dst)
    near.confirm(src)
    assert demo.show(tap)["status"] == "ACTIVE"


def test_changes_without_an_event_are_found(lab, nodes, tap):
    near, far, _ = nodes
    src = tap["src_port_id"]
    before = near.check_in()
    far.address = "192.0.2.99"
    far.check_in()
    assert near.check_in()[src] == before[src] + 1
    lab.sql("UPDATE ports SET mac_address = '02:00:00:00:00:07' WHERE id = %s", [src])
    eventually(lambda: near.check_in()[src] == before[src] + 2)
    far.set_extensions("qos")
    eventually(lambda: stored_status(lab, tap).startswith("ERROR"))
    assert "flowtap extension" in stored_status(lab, tap)
    lab.sql(
        "DELETE FROM standardattributes"
        " WHERE id = (SELECT standard_attr_id FROM ports WHERE id = %s)",
        [src],
    )
    eventually(lambda: near.check_in() == {})


def test_a_report_reads_a_new_contracts_ports_again(lab, demo, nodes):
    """As for a port that changed while the contract was being made."""
    near = nodes[0]
    src, dst = demo.ports(2)
    near.bind(src, dst)
    tap = demo.tap(src, dst)
    assert tap["status"] == "BUILD"
    [source] = near.pull(src)
    unbind = "UPDATE ml2_port_bindings SET host = '', vif_type = 'unbound'"
    lab.sql(f"{unbind} WHERE port_id = %s", [dst])
    near.report(sync.SourceReport(src, source.generation, (), ()))
    unbound = "DOWN: The destination port is not bound to a node."
    assert stored_status(lab, tap) == unbound


def test_a_silent_node_is_unconfirmed_until_it_checks_in(lab, demo, nodes, tap):
    near, far, _ = nodes
    before = near.pull(tap["src_port_id"])
    far.set_last_seen(hours=-1)
    eventually(lambda: stored_status(lab, tap).startswith("DOWN"))
    assert "unconfirmed" in demo.show(tap)["status_detail"]
    assert near.pull(tap["src_port_id"]) == before
    far.check_in()
    assert demo.find(f"id={tap['id']}&status=ACTIVE")[0]["revision_number"] == 0


def test_statistics_only_rise(demo, nodes, tap):
    def count(node, packets, outcome=Outcome.DELIVERED):
        node.count(
            Reading(tap["id"], Direction.EGRESS, outcome, packets, packets * 100),
            Reading("deleted", Direction.EGRESS, outcome, 1, 1),
        )
        return demo("GET", path(tap, "/stats"))["stats"]

    readings = [(0, 5), (0, 5), (0, 8), (0, 2), (2, 2**40)]
    totals = [count(nodes[n], packets)["egress"]["packets"] for n, packets in readings]
    assert totals == [5, 5, 8, 10, 10 + 2**40]
    count(nodes[0], 3, Outcome.BYPASSED)
    none = {"no_monitor": 0, "rate_limit": 0, "vlan_tagged": 0, "denied": 0}
    zeros = {"packets": 0, "bytes": 0, "bypassed": 0, "logged": 0}
    assert count(nodes[0], 4, Outcome.NO_MONITOR) == {
        "ingress": {**zeros, "dropped": none},
        "egress": {
            "packets": totals[-1],
            "bytes": totals[-1] * 100,
            "bypassed": 3,
            "logged": 0,
            "dropped": {**none, "no_monitor": 4},
        },
    }
