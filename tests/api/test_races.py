"""Requests that reach the lab's API workers at the same moment."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

from flowtap import sync
from flowtap.model import limits
from tests.api.cloud import body, eventually, path, report


def race(user, *calls):
    """The status of each (method, path, body)."""
    gate = threading.Barrier(len(calls))

    def send(call):
        gate.wait()
        reply = user.send(*call)
        assert reply.status_code < 500, reply.text
        return reply.status_code

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(send, calls))


def post(src, dst, **attributes):
    return "POST", "/flowtaps", body(src, dst, **attributes)


def test_no_port_gets_both_roles(demo):
    ports = iter(demo.ports(9))
    for a, b, c in zip(ports, ports, ports, strict=True):
        assert sorted(race(demo, post(a, b), post(b, c))) == [201, 409]


def test_contracts_to_one_destination_agree_and_share_a_channel(lab, demo):
    dst, *sources = demo.ports(5)
    for src in sources:
        calls = [post(src, dst, order=order, delivery="vlan") for order in (1, 2) * 2]
        assert race(demo, *calls) in ([201, 409] * 2, [409, 201] * 2)
    query = "SELECT vlan_id FROM flowtap_channels WHERE dst_port_id = %s"
    assert sorted(lab.sql(query, [dst])) == [(1,), (2,), (3,), (4,)]


def test_updates_cannot_slip_past_each_other(demo):
    src, a, b, shared = demo.ports(4)
    taps = demo.taps(body(src, a, order=1), body(src, b, order=2))
    for _ in range(4):
        moves = [("PUT", path(t), {"flowtap": {"dst_port_id": shared}}) for t in taps]
        assert sorted(race(demo, *moves)) == [200, 409]
        for tap in taps:
            demo.edit(tap, dst_port_id=tap["dst_port_id"])


def test_a_limit_holds(demo):
    src, *dsts = demo.ports(limits.SOURCE_DESTINATIONS + 4)
    demo.taps(*(body(src, dst) for dst in dsts[5:]))
    statuses = race(demo, *(post(src, dst) for dst in dsts[:5]))
    assert sorted(statuses) == [201, 201, 409, 409, 409]


def test_deletions_leave_no_orphan(lab, demo, admin, nodes):
    dice = random.Random(1)
    project = {"project_id": demo.project_id}
    for _ in range(12):
        src, dst, spare = demo.ports(3)
        nodes[0].bind(src)
        tap = demo.tap(src, dst)
        calls = [
            ("DELETE", f"/ports/{src}"),
            ("DELETE", f"/ports/{dst}"),
            ("DELETE", path(tap)),
            ("PUT", path(tap), {"flowtap": {"dst_port_id": spare}}),
            post(src, dst, **project),
            post(src, spare, delivery="vlan", **project),
        ]
        dice.shuffle(calls)
        for call, status in zip(calls, race(admin, *calls), strict=True):
            assert status == 204 or "/ports/" not in call[1]
            assert status in (200, 201, 204, 404)
        nodes[0].report(sync.SourceReport(src, 0, (), ()))
        assert demo.find(f"src_port_id={src}") == []
        assert not lab.sql(
            "SELECT * FROM flowtap_ports WHERE port_id IN %s", [[src, dst]]
        )
        assert nodes[0].check_in() == {}


def join(monitor, port_id, **attributes):
    return "POST", monitor.members, {"member": {"port_id": port_id, **attributes}}


def test_a_port_becomes_one_members_or_one_contracts(demo):
    first, second = demo.monitor(mode="inline"), demo.monitor()
    ports = iter(demo.ports(9))
    for port, arm, end in zip(ports, ports, ports, strict=True):
        calls = [join(first, arm, return_port_id=port), join(second, port)]
        calls += [post(end, port), post(port, end)]
        assert sorted(race(demo, *calls)) == [201, 409, 409, 409]


def test_no_contract_is_left_with_a_monitor_that_it_may_not_use(demo, admin):
    [src] = demo.ports(1)
    unshare = {"flowtap_monitor": {"shared": False}}
    for method, request, done in [("DELETE", None, 204), ("PUT", unshare, 200)] * 3:
        monitor = admin.monitor(shared=True)
        use = post(src, None, project_id=demo.project_id, **monitor.aim)
        statuses = race(admin, use, (method, monitor.path, request))
        assert statuses in ([201, 409], [404, done])


def test_sources_that_arrive_as_members_change_get_distinct_tags(demo, admin, nodes):
    monitor = demo.monitor(delivery="vlan", selection="addresses")
    kept, drained, lost = (monitor.add(node) for node in nodes)
    late, *sources = demo.ports(7)
    statuses = race(
        admin,
        *(
            post(src, None, project_id=demo.project_id, **monitor.aim)
            for src in sources
        ),
        join(monitor, late),
        ("PUT", drained.path, {"member": {"admin_state_up": False}}),
        ("PUT", f"{kept.path}/report", report()),
        ("DELETE", f"/ports/{lost.port_id}"),
    )
    assert statuses == [201] * 7 + [200, 200, 204]
    tags = {
        tap["src_port_id"]: tap["vlan_id"]
        for tap in demo.find(f"monitor_id={monitor.id}")
    }
    assert {a["port_id"]: a["vlan_id"] for a in kept.assignments()} == tags
    assert len(set(tags.values())) == len(sources)

    def counts():
        return {
            m["port_id"]: m["sources"] for m in demo("GET", monitor.members)["members"]
        }

    eventually(lambda: counts() == {kept.port_id: 6, late: 6, drained.port_id: 0})


def test_a_member_can_go_in_three_ways_at_once(lab, demo, admin):
    dice, [src] = random.Random(1), demo.ports(1)
    for _ in range(5):
        monitor = demo.monitor()
        member = monitor.add()
        prefer = {"member_id": member.id, "project_id": demo.project_id}
        calls = [
            ("DELETE", f"/ports/{member.port_id}"),
            ("DELETE", member.path),
            ("DELETE", monitor.path),
            ("PUT", member.path, {"member": {"weight": 2}}),
            ("PUT", f"{member.path}/report", report()),
            post(src, None, **prefer, **monitor.aim),
        ]
        dice.shuffle(calls)
        race(admin, *calls)
        assert not lab.sql("SELECT 1 FROM flowtap_members WHERE id = %s", [member.id])
        assert admin.find(f"member_id={member.id}") == []
