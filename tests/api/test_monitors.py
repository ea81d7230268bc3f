"""Monitors and members as resources: what is stored, what is refused, and to whom."""

import json
import uuid

import pytest

from flowtap.model import limits
from tests.api.cloud import body, eventually, path, report

ALL = "/flowtap-monitors"
RULES = {"version": 1, "service": "web"}
NOBODY = str(uuid.UUID(int=1))


def monitor(**attributes):
    return {"flowtap_monitor": attributes}


def member(port_id, **attributes):
    return {"member": {"port_id": port_id, **attributes}}


def test_a_monitor_is_stored_edited_and_listed(demo, bus):
    plain, inline = demo.monitor(name="b"), demo.monitor(name="a", mode="inline")
    view = dict(plain.view)
    assert view == demo("GET", plain.path)["flowtap_monitor"]
    assert view.pop("id") and view.pop("created_at") == view.pop("updated_at")
    assert view == {
        "project_id": demo.project_id,
        "tenant_id": demo.project_id,
        "name": "b",
        "description": "",
        "mode": "passive",
        "shared": False,
        "delivery": "plain",
        "selection": "local",
        "capabilities": None,
        "revision_number": 0,
    }
    assert inline.view["delivery"] == "vlan"
    changes = {"description": "'", "selection": "addresses", "delivery": "vlan"}
    assert plain.edit(**changes).items() >= {**changes, "revision_number": 1}.items()
    stale = {"If-Match": "revision_number=0"}
    reply = demo.send("PUT", plain.path, monitor(name="x"), headers=stale)
    assert reply.status_code == 412

    for query, expected in {
        "": "ab",
        "mode=inline": "a",
        "selection=addresses&shared=false": "b",
        "limit=1": "a",
        f"limit=1&marker={inline.id}": "b",
        "changed_since=2999-01-01T00:00:00": "",
    }.items():
        ours = f"id={plain.id}&id={inline.id}&sort_key=name&sort_dir=asc"
        found = demo("GET", f"{ALL}?{ours}&{query}")["flowtap_monitors"]
        assert "".join(each["name"] for each in found) == expected, query
    named = demo("GET", f"{ALL}?id={plain.id}&fields=name")
    assert named == {"flowtap_monitors": [{"name": "b"}]}
    for name, value in [("mode", "x"), ("selection", None), ("name", "\0")]:
        assert name in demo.refused(400, "POST", ALL, monitor(**{name: value}))
    assert "mode" in demo.refused(400, "PUT", plain.path, monitor(mode="inline"))
    assert "vlan" in demo.refused(400, "PUT", inline.path, monitor(delivery="plain"))
    demo("DELETE", plain.path)
    demo.refused(404, "GET", plain.path)
    for event in ("create", "update", "delete"):
        event = f"flowtap_monitor.{event}.end"
        assert eventually(
            lambda event=event: bus.notifications(event, plain.view, "flowtap_monitor")
        )


def test_the_quota(other, admin):
    url = f"/quotas/{other.project_id}"
    before = admin("GET", f"{url}/details")["quota"]["flowtap_monitor"]
    assert before["limit"] == 10
    admin("PUT", url, {"quota": {"flowtap_monitor": before["used"] + 1}})
    try:
        first = other.monitor()
        assert "Quota exceeded" in other.refused(409, "POST", ALL, monitor())
        other("DELETE", first.path)
        other.monitor()
    finally:
        admin("PUT", url, {"quota": {"flowtap_monitor": 10}})


def test_members_are_stored_edited_and_listed(demo, admin):
    inline, passive = demo.monitor(mode="inline"), demo.monitor()
    [arm] = demo.ports(1)
    b, a = inline.add(name="b"), inline.add(name="a", return_port_id=arm, weight=256)
    assert b.view == b.show()
    assert b.view == {
        "id": b.id,
        "project_id": demo.project_id,
        "tenant_id": demo.project_id,
        "monitor_id": inline.id,
        "name": "b",
        "port_id": b.port_id,
        "return_port_id": None,
        "remote": None,
        "weight": 1,
        "admin_state_up": True,
        "health": "DOWN",
        "health_detail": "The member's port is not bound to a node.",
        "sources": 0,
        "load": None,
    }
    assert admin("GET", b.path)["member"]["host"] is None
    changes = {"weight": 3, "admin_state_up": False}
    assert b.edit(**changes).items() >= changes.items()
    for query, expected in {
        "health=DOWN": "ab",
        "admin_state_up=false": "b",
        f"port_id={a.port_id}": "a",
        f"limit=1&marker={a.id}": "b",
        f"limit=1&marker={b.id}&page_reverse=true": "a",
    }.items():
        found = demo("GET", f"{inline.members}?sort_key=name&sort_dir=asc&{query}")
        assert "".join(each["name"] for each in found["members"]) == expected, query
    assert demo("GET", passive.members) == {"members": []}
    for method, rest in [("GET", ""), ("DELETE", ""), ("GET", "/assignments")]:
        demo.refused(404, method, f"{passive.members}/{a.id}{rest}")
    demo.refused(404, "GET", f"{ALL}/{NOBODY}/members")
    demo.refused(403, "GET", f"{inline.members}?host=x")
    demo.refused(400, "PUT", a.path, member(b.port_id))
    guard = {"If-Match": "revision_number=0"}
    for method, request in [("PUT", {"member": {"weight": 9}}), ("DELETE", None)]:
        assert demo.send(method, a.path, request, headers=guard).status_code == 400
    demo("DELETE", a.path)
    demo.refused(404, "GET", a.path)
    demo("POST", passive.members, member(arm))  # Its ports are free again.


def test_a_members_port_has_no_other_role(demo, admin, other):
    inline, passive = demo.monitor(mode="inline"), demo.monitor()
    src, dst, arm, free, spare = demo.ports(5)
    taken = inline.add(return_port_id=arm).port_id
    tap = demo.tap(src, dst)
    for port_id in (taken, arm, src, dst):
        assert port_id in demo.refused(409, "POST", passive.members, member(port_id))
        demo.refused(409, "POST", inline.members, member(free, return_port_id=port_id))
    for port_id in (taken, arm):
        assert "monitor_id" in demo.cannot_tap(409, src, port_id)
        demo.refused(409, "PUT", path(tap), {"flowtap": {"dst_port_id": port_id}})
        assert "member" in demo.cannot_tap(409, port_id, dst)
    for where, name, value in [
        (inline, "weight", 0),
        (inline, "weight", 257),
        (inline, "return_port_id", free),
        (passive, "return_port_id", spare),
    ]:
        request = member(free, **{name: value})
        assert name in demo.refused(400, "POST", where.members, request)
    demo.refused(400, "POST", passive.members, {"members": [member(free)["member"]]})
    admin.refused(404, "POST", passive.members, member(other.ports(1)[0]))

    # The provider may watch a member, but not send its own frames round in a circle.
    own = admin.monitor()
    sensor = own.add().port_id
    admin.tap(taken, None, provider=True, **own.aim)
    admin.tap(free, None, provider=True, **own.aim)
    demo("POST", passive.members, member(free))
    admin.cannot_tap(409, sensor, None, provider=True, **own.aim)


def test_a_contract_must_suit_its_monitor(demo, admin, other):
    inline, passive = demo.monitor(mode="inline"), demo.monitor(delivery="mac-rewrite")
    spread = demo.monitor(selection="connections")
    src, dst = demo.ports(2)
    huge = {**RULES, "resolvers": ["10.0.0.1"] * (limits.RULES_BYTES // 10)}
    for words, request in [
        ("exactly one", body(src, dst, **passive.aim)),
        ("must be redirect", body(src, None, monitor_id=inline.id)),
        ("delivery", body(src, None, delivery="vlan", **passive.aim)),
        ("selection is local", body(src, None, rules=RULES, **spread.aim)),
        ("colour", body(src, None, rules={**RULES, "colour": 1}, **inline.aim)),
        ("1 MiB", body(src, None, rules=huge, **inline.aim)),
    ]:
        assert words in demo.refused(400, "POST", "/flowtaps", request)
    as_demo = {"project_id": demo.project_id}
    admin.cannot_tap(404, src, None, **other.monitor().aim, **as_demo)
    stranger = passive.add().id
    admin.cannot_tap(404, src, None, member_id=stranger, **inline.aim, **as_demo)

    assert demo.tap(src, None, **passive.aim)["delivery"] == "mac-rewrite"
    assert "action and order" in demo.cannot_tap(409, src, None, order=5, **passive.aim)
    tap = demo.tap(src, None, rules=RULES, **inline.aim)
    assert (tap["dst_port_id"], tap["delivery"], tap["rules"]) == (None, "vlan", RULES)
    assert demo.find(f"monitor_id={inline.id}") == [tap]
    for status, change in [(400, {"dst_port_id": dst}), (404, {"monitor_id": NOBODY})]:
        demo.refused(status, "PUT", path(tap), {"flowtap": change})
    assert "rules" in demo.refused(
        409, "PUT", inline.path, monitor(selection="addresses")
    )
    assert "in use" in demo.refused(409, "PUT", passive.path, monitor(delivery="vlan"))
    assert "in use" in demo.refused(409, "DELETE", inline.path)
    assert demo.edit(tap, dst_port_id=dst, rules=None)["monitor_id"] is None
    demo("DELETE", inline.path)


def test_a_tenant_uses_a_shared_monitor_and_learns_nothing(demo, other, admin, nodes):
    demo.refused(403, "POST", ALL, monitor(shared=True))
    demo.refused(403, "PUT", demo.monitor().path, monitor(shared=True))
    shared = admin.monitor()
    sensor = shared.add(nodes[1])
    [src], [theirs] = demo.ports(1), other.ports(1)
    nodes[0].bind(src)
    demo.refused(404, "GET", shared.path)
    demo.cannot_tap(404, src, None, **shared.aim)
    assert shared.edit(shared=True)["delivery"] == "vlan"

    sensor.report()
    before = demo("GET", shared.path)
    other.tap(theirs, None, **shared.aim)
    tap = demo.tap(src, None, **shared.aim)
    assert admin.edit(tap, member_id=sensor.id)["member_id"] == sensor.id
    nodes[1].confirm(src)
    nodes[0].confirm(src)
    sensor.report()
    assert demo("GET", shared.path) == before
    assert demo("GET", shared.members) == {"members": []}
    seen = [demo.show(tap), demo.edit(tap, name="x"), demo.find("fields=member_id")]
    assert seen[0]["status"] == "ACTIVE"
    for status, method, where, request in [
        (403, "GET", f"/flowtaps?member_id={sensor.id}", None),
        (403, "PUT", path(tap), {"flowtap": {"member_id": None}}),
        (403, "POST", "/flowtaps", body(src, None, member_id=NOBODY, **shared.aim)),
        (403, "PUT", shared.path, monitor(name="mine")),
        (403, "DELETE", shared.path, None),
        (403, "POST", shared.members, member(src)),
    ]:
        seen.append(demo.refused(status, method, where, request))
    for secret in (sensor.id, sensor.port_id, nodes[1].host, other.project_id):
        assert secret not in json.dumps(seen)
    for method, rest, request in [
        ("GET", "", None),
        ("PUT", "", {"member": {"weight": 2}}),
        ("DELETE", "", None),
        ("GET", "/assignments", None),
        ("PUT", "/report", report()),
    ]:
        real, absent = (
            demo.refused(404, method, f"{shared.members}/{id}{rest}", request)
            for id in (sensor.id, NOBODY)
        )
        assert real.replace(sensor.id, NOBODY) == absent

    assert "other projects" in admin.refused(
        409, "PUT", shared.path, monitor(shared=False)
    )
    demo("DELETE", path(tap))
    other("DELETE", f"/ports/{theirs}")
    assert not shared.edit(shared=False)["shared"]


def test_the_daemons_role_allows_its_job_and_nothing_else(daemon, admin, demo):
    own = admin.monitor()
    foreign = admin.monitor(project_id=demo.project_id, shared=True)
    port_id, src, dst = admin.ports(3)
    [their_port] = demo.ports(1)
    theirs = demo("POST", foreign.members, member(their_port))["member"]
    tap = admin.tap(src, dst)
    text = {"flowtap_policy": {"text": ""}}

    found = daemon("GET", f"{ALL}?id={own.id}&id={foreign.id}")["flowtap_monitors"]
    assert found == [own.view] == [daemon("GET", own.path)["flowtap_monitor"]]
    me = daemon("POST", own.members, member(port_id))["member"]
    assert "host" not in me
    assert daemon("GET", own.members)["members"] == [me]
    mine, others = f"{own.members}/{me['id']}", f"{foreign.members}/{theirs['id']}"
    daemon("PUT", f"{mine}/report", report())
    assert daemon("GET", f"{mine}/assignments")["assignments"] == []

    assert daemon.find("") == []
    assert daemon("GET", foreign.members) == {"members": []}
    for method, where, request in [
        ("POST", ALL, monitor()),
        ("PUT", own.path, monitor(name="x")),
        ("DELETE", own.path, None),
        ("PUT", mine, {"member": {"admin_state_up": False}}),
        ("DELETE", mine, None),
        ("GET", foreign.path, None),
        ("POST", foreign.members, member(their_port)),
        ("GET", others, None),
        ("PUT", f"{others}/report", report()),
        ("GET", f"{others}/assignments", None),
        ("POST", "/flowtaps", body(src, None, **own.aim)),
        ("GET", path(tap), None),
        ("GET", path(tap, "/stats"), None),
        ("GET", path(tap, "/tags"), None),
        ("PUT", path(tap), {"flowtap": {"admin_state_up": False}}),
        ("DELETE", path(tap), None),
        ("POST", "/flowtap-policies", text),
        ("GET", f"/ports/{src}", None),
        ("DELETE", f"/ports/{src}", None),
    ]:
        status = daemon.send(method, where, request).status_code
        assert status in (403, 404), (method, where)


def test_a_reader_only_reads(demo, reader):
    own = demo.monitor()
    sensor = own.add()
    assert reader("GET", sensor.path)["member"] == sensor.view
    reader.refused(403, "POST", own.members, member(demo.ports(1)[0]))
    reader.refused(403, "DELETE", sensor.path)
    reader.refused(403, "PUT", f"{sensor.path}/report", report())


def test_a_report_is_checked_and_shown(demo):
    sensor = demo.monitor().add()
    url = f"{sensor.path}/report"
    for name, value in [
        ("cpu", -1),
        ("cpu", True),
        ("cpu", "1"),
        ("bits_per_second", None),
        ("engine", 5),
        ("capabilities", "http"),
        ("ports", {"web": 1}),
        ("ports", {NOBODY: -1}),
        ("loaded", [{"vlan_id": 1}]),
        ("loaded", [{"vlan_id": 4095, "port_id": NOBODY, "digest": ""}]),
    ]:
        assert name in demo.refused(400, "PUT", url, report(**{name: value}))
    for text in (json.dumps(report(cpu=float("nan"))), "{", "[]", ""):
        assert demo.send("PUT", url, data=text).status_code == 400
    assert demo.send("GET", url).status_code == 405
    assert demo.send("DELETE", f"{sensor.path}/assignments").status_code == 405
    assert sensor.show()["load"] is None

    sensor.report(ports={NOBODY: 2.5}, newer="ignored")
    load = sensor.show()["load"]
    assert load.pop("reported_at").endswith("Z")
    learnt = {name: load.pop(name) for name in ("capacity", "capacity_at")}
    assert {**load, "loaded": []} == report(ports={NOBODY: 2.5})["report"]
    assert learnt["capacity"] == 20  # 10 packets a second on half of its processor.
    sensor.report(cpu=0, packets_per_second=0)
    assert sensor.show()["load"].items() >= learnt.items()


@pytest.mark.parametrize("arm", ["port_id", "return_port_id"])
def test_a_member_goes_with_either_port(demo, admin, bus, arm):
    inline = demo.monitor(mode="inline")
    src, second = demo.ports(2)
    sensor = inline.add(return_port_id=second)
    tap = admin.tap(
        src, None, member_id=sensor.id, project_id=demo.project_id, **inline.aim
    )
    assert sensor.show()["sources"] == 1
    demo("DELETE", f"/ports/{sensor.view[arm]}")
    assert demo("GET", inline.members) == {"members": []}
    assert admin.show(tap).items() >= {"member_id": None, "vlan_id": None}.items()
    eventually(lambda: bus.notifications("member.delete.end", sensor.view, "member"))


def test_an_admin_can_clear_up_after_a_project_that_is_gone(lab, admin):
    gone = {"project_id": uuid.uuid4().hex}
    left = admin.monitor(**gone)
    src, port_id = admin.ports(2, **gone)
    admin("POST", left.members, member(port_id))
    admin.tap(src, None, **left.aim, **gone)
    admin("DELETE", f"/ports/{src}")
    found = admin("GET", f"{ALL}?project_id={gone['project_id']}")
    assert found == {"flowtap_monitors": [left.view | {"capabilities": []}]}
    admin("DELETE", left.path)
    for table in ("flowtaps", "flowtap_monitors", "flowtap_members"):
        assert not lab.sql(
            f"SELECT 1 FROM {table} WHERE project_id = %(project_id)s", gone
        )
