"""What nodes and daemons are told of a monitor, and what their answers do."""

import pytest

from flowtap.model.contract import Status
from flowtap.model.monitor import Mode
from flowtap.sync import Member, Readiness
from tests.api.cloud import eventually, path

RULES = {"version": 1, "service": "wéb \U0001f600"}
SQL = {**RULES, "speaks": [{"direction": "out", "port": 3306, "protocol": "mysql"}]}


@pytest.fixture
def src(demo, nodes):
    [port_id] = demo.ports(1)
    nodes[0].bind(port_id)
    return port_id


def offered(node, src):
    """The channel of each candidate, by member id."""
    [source] = node.pull(src)
    channels = {channel.number: channel for channel in source.channels}
    return {
        c.member_id: channels[c.channel] for m in source.monitors for c in m.candidates
    }


def confirm(nodes, src):
    """The source's node, which is the first, has the last word."""
    for node in (*nodes, nodes[0]):
        if node.pull(src):
            node.confirm(src)


def status(user, tap):
    return "{status}: {status_detail}".format(**user.show(tap))


def test_a_source_fails_over_drains_and_migrates(demo, nodes, src):
    monitor = demo.monitor(mode="inline")
    near, second, third = (monitor.add(node) for node in nodes)
    tap = demo.tap(src, None, **monitor.aim)
    assert tap["status"] == "BUILD"
    channels = offered(nodes[0], src)
    assert next(iter(channels)) == near.id
    assert channels.keys() == {near.id, second.id, third.id}
    assert {c.vlan_id for c in channels.values()} == {tap["vlan_id"]}
    [far] = nodes[1].pull(src)
    assert (far.channels, far.monitors) == ((channels[second.id],), ())
    assert not nodes[0].pull(src)[0].monitors[0].has_rules
    confirm(nodes, src)
    assert status(demo, tap) == "ACTIVE: "

    near.edit(admin_state_up=False)
    assert offered(nodes[0], src).keys() == {second.id, third.id}
    assert (near.show()["sources"], len(near.assignments())) == (1, 1)
    nodes[0].confirm(src)
    assert (near.show()["sources"], near.assignments()) == (0, [])
    near.edit(admin_state_up=True)
    assert offered(nodes[0], src)[near.id].vlan_id == tap["vlan_id"]

    nodes[2].bind(src)
    assert next(iter(offered(nodes[2], src))) == third.id
    confirm(nodes[::-1], src)
    assert demo.show(tap) == {**tap, "status": "ACTIVE", "status_detail": ""}


def test_health_is_the_nodes_answer(demo, admin, nodes, bus):
    monitor, node = demo.monitor(mode="inline"), nodes[0]
    [arm] = demo.ports(1)
    nodes[1].bind(arm)
    member = monitor.add(node, return_port_id=arm)
    assert "different nodes" in member.show()["health_detail"]
    [source] = node.pull(member.port_id)
    assert (source.member, source.channels) == (Member(Mode.INLINE, arm), ())
    node.bind(arm)
    shown = admin("GET", f"{monitor.members}?host={node.host}")["members"]
    assert [(m["health"], m["host"]) for m in shown] == [("UP", node.host)]
    node.confirm(member.port_id, Status.DOWN, "Hung.")
    assert member.show()["health_detail"] == "Hung."
    node.confirm(member.port_id)
    node.set_last_seen(hours=-1)
    eventually(lambda: "stopped reporting" in member.show()["health_detail"])
    node.check_in()

    def history():
        news = bus.notifications("flowtap_member.health.update", member.view, "member")
        return sorted(each["health"] for each in news)

    eventually(lambda: history() == ["DOWN"] * 3 + ["UP"] * 3)
    bare = {"capabilities": []}
    assert demo("GET", monitor.path)["flowtap_monitor"] == monitor.view | bare
    demo("DELETE", member.path)
    assert node.check_in() == {}


def test_rules_reach_the_members_and_not_the_nodes(lab, demo, nodes, src):
    monitor = demo.monitor(mode="inline")
    member = monitor.add(nodes[0])
    tap = demo.tap(src, None, rules=RULES, **monitor.aim)
    assert status(demo, tap).startswith("ERROR: No member of the monitor can enforce")
    member.report()
    confirm(nodes, src)
    assert offered(nodes[0], src)[member.id].readiness is Readiness.PENDING
    assert nodes[0].pull(src)[0].monitors[0].has_rules

    url = f"{member.path}/assignments"
    answer = demo("GET", url)
    [assignment] = answer["assignments"]
    assert assignment == {
        "vlan_id": demo.show(tap)["vlan_id"],
        "port_id": src,
        "project_id": demo.project_id,
        "mac_address": demo("GET", f"/ports/{src}")["port"]["mac_address"],
        "ip_addresses": [],
        "rules": [RULES],
        "digest": assignment["digest"],
    }
    poll = f"{url}?version={answer['version']}"
    assert demo("GET", poll) == {**answer, "assignments": None}
    member.load()
    confirm(nodes, src)
    assert status(demo, tap) == "ACTIVE: "

    writes = "SELECT revision FROM flowtap_ports WHERE port_id IN %s"
    generations, written = nodes[0].check_in(), lab.sql(writes, [[src, member.port_id]])
    member.load(cpu=1)
    assert lab.sql(writes, [[src, member.port_id]]) == written
    audit = {**RULES, "mode": "audit"}
    assert demo.edit(tap, rules=audit)["status"] == "BUILD"
    assert demo("GET", poll)["assignments"][0]["rules"] == [audit]
    member.load()
    assert status(demo, tap) == "ACTIVE: "
    member.report()  # The daemon has restarted.
    assert status(demo, tap) == "BUILD: Waiting for the monitor to load the rules."
    assert nodes[0].check_in() == generations

    assert "mysql" in demo.edit(tap, rules=SQL)["status_detail"]
    assert offered(nodes[0], src) == {}
    assert member.assignments()[0]["rules"] == [audit]
    member.report(capabilities=["connection", "mysql"])
    assert member.assignments()[0]["rules"] == [SQL]


def test_an_assignment_follows_the_port_and_names_the_contracts_project(demo, admin):
    network = demo.network()
    subnet = {"network_id": network, "cidr": "10.9.0.0/24", "ip_version": 4}
    demo("POST", "/subnets", {"subnet": {**subnet, "enable_dhcp": False}})
    [src] = demo.ports(1, network_id=network)
    monitor = admin.monitor(shared=True)
    member = monitor.add()
    taps = [
        demo.tap(src, None, **monitor.aim),
        admin.tap(src, None, provider=True, **monitor.aim),
    ]
    monitor.edit(selection="addresses")  # Which offers a member that is down, too.
    stranger = {"provider": True, "project_id": "another"}
    assert "one project" in admin.cannot_tap(409, src, None, **stranger, **monitor.aim)
    addresses = ["10.9.0.8", "10.9.0.9"]
    port = {"fixed_ips": [{"ip_address": address} for address in addresses]}
    demo("PUT", f"/ports/{src}", {"port": port})
    found = member.assignments()
    assert {a["vlan_id"]: a["project_id"] for a in found} == {
        admin.show(tap)["vlan_id"]: tap["project_id"] for tap in taps
    }
    assert [a["ip_addresses"] for a in found] == [addresses] * 2
    assert member.show()["sources"] == 1
    demo("DELETE", f"/ports/{src}")
    demo("DELETE", f"/networks/{network}")
    assert member.assignments() == []


def test_a_redirect_keeps_its_way_until_the_next_is_ready(demo, nodes, src):
    first, second = demo.monitor(mode="inline"), demo.monitor(mode="inline")
    old, new = first.add(nodes[1]), second.add(nodes[2])
    old.report()
    new.report()
    [dst] = demo.ports(1)
    nodes[1].bind(dst)
    tap = demo.tap(src, dst, action="redirect")

    def way():
        confirm(nodes, src)
        [source] = nodes[0].pull(src)
        ports = {channel.number: channel.port_id for channel in source.channels}
        [found] = [ports[c.channel] for c in source.contracts] + [
            monitor.id for monitor in source.monitors if monitor.contracts
        ]
        return found

    assert way() == dst
    demo.edit(tap, monitor_id=first.id, rules=RULES)
    assert way() == dst
    old.load()
    assert way() == first.id

    demo.edit(tap, monitor_id=second.id)
    assert way() == first.id
    assert "previous destination" in status(demo, tap)
    new.load()
    assert old.assignments()[0]["rules"] == [RULES]
    assert (way(), status(demo, tap), old.assignments()) == (second.id, "ACTIVE: ", [])

    demo.edit(tap, dst_port_id=dst, rules=None)
    assert offered(nodes[0], src).keys() == {new.id}
    confirm(nodes, src)
    assert (way(), status(demo, tap), new.assignments()) == (dst, "ACTIVE: ", [])
    demo("DELETE", path(tap))


def test_a_passive_member_that_has_stopped_listening_is_left(demo, nodes):
    monitor = demo.monitor(delivery="vlan")
    near, far = monitor.add(nodes[0]), monitor.add(nodes[1])
    [src] = demo.ports(1)
    nodes[0].bind(src)
    tap = demo.tap(src, None, **monitor.aim)

    def offered():
        [source] = nodes[0].pull(src)
        ports = {channel.number: channel.port_id for channel in source.channels}
        return [ports[each.channel] for each in source.monitors[0].candidates]

    near.report()
    assert offered()[0] == near.port_id
    near.report(running=False)
    shown = near.show()
    assert shown["health"] == "DOWN" and "engine" in shown["health_detail"]
    assert offered() == [far.port_id]

    far.report(interval=0.1)
    eventually(lambda: "daemon has stopped" in far.show()["health_detail"])
    for node in (nodes[1], nodes[0]):
        node.confirm(src)
    assert demo.show(tap)["status"] == "DOWN"
    near.report()
    assert near.show()["health"] == "UP" and offered() == [near.port_id]
