"""Create, read, update and delete contracts, and what is refused."""

import itertools
import uuid

import pytest

from flowtap.model import flow, limits
from tests.api.cloud import body, path


def test_a_new_contract_has_the_defaults(demo):
    src, dst = demo.ports(2)
    tap = demo.tap(src.upper(), dst)
    assert tap == demo.show(tap)
    assert tap.pop("id") and tap.pop("created_at") == tap.pop("updated_at") is not None
    assert tap == {
        "project_id": demo.project_id,
        "tenant_id": demo.project_id,
        "name": "",
        "description": "",
        "owner": "",
        "tags": [],
        "src_port_id": src,
        "dst_port_id": dst,
        "monitor_id": None,
        "rules": None,
        "origin": None,
        "flow": "",
        "exclude": [],
        "action": "forward",
        "direction": "both",
        "replies": True,
        "order": 100,
        "delivery": "plain",
        "vlan_id": None,
        "failure_mode": "closed",
        "snaplen": None,
        "max_kbps": None,
        "provider": False,
        "offload": False,
        "expires_at": None,
        "admin_state_up": True,
        "revision_number": 0,
        "status": "DOWN",
        "status_detail": "The source port is not bound to a node.",
    }


def test_every_attribute_is_stored_and_can_be_edited(demo):
    src, dst, next_dst = demo.ports(3)
    given = {
        "name": "wéb %s",
        "description": "'; --",
        "direction": "ingress",
        "replies": False,
        "delivery": "mac-rewrite",
        "order": 7,
        "snaplen": 128,
        "max_kbps": 2**31 - 1,
        "admin_state_up": False,
    }
    tap = demo.tap(src, dst, flow="TCP,tp_dst = 80", exclude=["UDP"], **given)
    assert demo.show(tap).items() >= given.items()
    assert tap["flow"] == str(flow.parse("tcp; tp_dst=80"))
    assert tap["exclude"] == [str(flow.parse("udp"))]

    changes = {"dst_port_id": next_dst, "flow": "", "exclude": [], "snaplen": None}
    assert demo.edit(tap, **changes).items() >= {**given, **changes}.items()
    assert demo.edit(tap, description="new")["revision_number"] == 2
    for revision, status in ((1, 412), (2, 200)):
        headers = {"If-Match": f"revision_number={revision}"}
        reply = demo.send("PUT", path(tap), {"flowtap": {"order": 8}}, headers=headers)
        assert reply.status_code == status
    demo("DELETE", path(tap))
    for method, rest in [("GET", ""), ("DELETE", ""), ("GET", "/stats")]:
        demo.refused(404, method, path(tap, rest))
    demo.refused(404, "GET", "/flowtaps/%F0%9F%98%80")


def test_delivery_follows_the_action(demo):
    tap = demo.tap(*demo.ports(2), snaplen=100)
    redirect = {"flowtap": {"action": "redirect"}}
    assert "snaplen" in demo.refused(400, "PUT", path(tap), redirect)
    tap = demo.edit(tap, action="redirect", snaplen=None, failure_mode="open")
    assert (tap["delivery"], tap["vlan_id"]) == ("vlan", 1)
    tap = demo.edit(tap, action="forward")
    assert (tap["delivery"], tap["vlan_id"]) == ("plain", None)
    assert tap["failure_mode"] == "closed"


BAD = {
    "name": [None, 5, "a\0b", "\U0001f600", "\ud800", "x" * 256],
    "description": [None, "\U0001f600"],
    "owner": [["x"]],
    "src_port_id": [None, "web"],
    "dst_port_id": [None, {}],
    "monitor_id": [str(uuid.UUID(int=1)), "x"],
    "rules": [{"version": 1, "service": "web"}, {}, [], "{}"],
    "member_id": ["x"],
    "flow": [None, 80, "tp_dts=80", "tcp,udp", "in_port=1", " " * 4097],
    "exclude": [None, "tcp", [None], [""], ["tcp", "TCP"], ["x=1"], [{"a": 1}]],
    "action": [None, "drop", ["forward"]],
    "direction": ["in"],
    "replies": [None, "maybe"],
    "order": [None, 0, 1000, True, 1.5],
    "snaplen": [63],
    "max_kbps": [0, 2**31],
    "failure_mode": ["open"],
    "admin_state_up": [[]],
    "provider": [None],
    "tags": [None, 5, "a", [1], [{"a": 1}], ["a", "a"], ["a", "a "], ["\U0001f600"]],
    "status": ["ACTIVE"],
    "vlan_id": [5],
    "colour": ["red"],
}


def test_bad_input_is_named_and_stores_nothing(lab, demo, admin):
    src, dst = demo.ports(2)
    for name, values in BAD.items():
        for value in values:
            request = body(src, dst, project_id=demo.project_id)
            request["flowtap"][name] = value
            message = admin.refused(400, "POST", "/flowtaps", request)
            assert name in message, (value, message)
    for name, value in [("delivery", "plain"), ("snaplen", 99), ("max_kbps", 9)]:
        assert name in demo.cannot_tap(
            400, src, dst, action="redirect", **{name: value}
        )
    assert "different ports" in demo.cannot_tap(400, src, src)
    request = {"flowtap": {"src_port_id": src}}
    assert "exactly one" in demo.refused(400, "POST", "/flowtaps", request)
    assert not lab.sql("SELECT * FROM flowtap_ports WHERE port_id IN %s", [[src, dst]])

    tap = demo.tap(src, dst)
    changes = [(name, values[-1]) for name, values in BAD.items()]
    for name, value in [*changes, ("owner", "x"), ("dst_port_id", src)]:
        assert name in demo.refused(400, "PUT", path(tap), {"flowtap": {name: value}})
    assert demo.find(f"src_port_id={src}") == [tap]


def test_bulk_create_is_all_or_nothing(demo):
    a, b, dst = demo.ports(3)
    good = [body(a, dst, name="1")["flowtap"], body(b, dst, name="2")["flowtap"]]
    for status, bad in [
        (404, body(a, str(uuid.uuid4()))),
        (409, body(dst, a)),
        (409, body(a, dst, order=5)),
    ]:
        demo.refused(status, "POST", "/flowtaps", {"flowtaps": [*good, bad]})
    assert demo.find(f"dst_port_id={dst}") == []
    assert [tap["name"] for tap in demo.taps(*good)] == ["1", "2"]


def test_filters_sorting_and_paging(demo):
    src, dst = demo.ports(2)
    taps = demo.taps(
        body(src, dst, name="c", owner="web", tags=["x", "y"], flow="tcp"),
        body(src, dst, name="a", owner="Web", tags=["x"], delivery="vlan"),
        body(src, dst, name="b", admin_state_up=False),
    )

    def names(query, sort="sort_key=name&sort_dir=asc"):
        found = demo.find(f"src_port_id={src}&{sort}&{query}")
        return "".join(tap["name"] for tap in found)

    for query, expected in {
        "owner=web": "c",
        "flow=TCP": "c",
        "tags=x,y": "c",
        "tags-any=x,y": "ac",
        "not-tags=x": "b",
        "vlan_id=1": "a",
        "admin_state_up=false": "b",
        "status=DOWN&order=100&action=forward": "abc",
        "status=ACTIVE": "",
        f"tenant_id={demo.project_id}&revision_number=0": "abc",
        "changed_since=2001-01-01T00:00:00": "abc",
        "changed_since=2999-01-01T00:00:00": "",
        "limit=2": "ab",
        f"limit=1&marker={taps[1]['id']}": "b",
        f"limit=1&marker={taps[0]['id']}&page_reverse=true": "b",
    }.items():
        assert names(query) == expected, query
    for key in ("status", "order", "admin_state_up", "owner"):
        sort = f"sort_key={key}&sort_dir=desc"
        everything = demo.find(f"src_port_id={src}&{sort}")
        rest = names(f"limit=5&marker={everything[0]['id']}", sort)
        assert sorted(everything[0]["name"] + rest) == ["a", "b", "c"], key
    assert demo.find(f"id={taps[0]['id']}&fields=name") == [{"name": "c"}]
    for query in ("colour=red", "order=x", "tags=%F0%9F%98%80", "monitor_id=1"):
        assert query.split("=")[0] in demo.refused(400, "GET", f"/flowtaps?{query}")
    demo.refused(404, "GET", f"/flowtaps?limit=1&marker={uuid.uuid4()}")


def test_tags(demo):
    tap = demo.tap(*demo.ports(2), tags=["a"])
    demo("PUT", path(tap, "/tags/b"))
    demo("POST", path(tap, "/tags"), {"tags": ["c"]})
    demo("DELETE", path(tap, "/tags/a"))
    assert demo.show(tap)["tags"] == ["b", "c"]
    demo("PUT", path(tap, "/tags"), {"tags": ["d"]})
    assert demo("GET", path(tap, "/tags")) == {"tags": ["d"]}
    demo.refused(400, "PUT", path(tap, "/tags"), {"tags": ["\U0001f600"]})
    demo("DELETE", path(tap, "/tags"))
    assert demo.show(tap)["tags"] == []
    demo.refused(404, "GET", f"/flowtaps/{uuid.uuid4()}/tags")


def test_conflicts(demo):
    a, b, c = demo.ports(3)
    first, second = demo.taps(body(a, b), body(a, b, flow="tcp"))
    assert "both a source and a destination" in demo.cannot_tap(409, b, c)
    assert "both a source and a destination" in demo.cannot_tap(409, c, a)
    assert "action and order" in demo.cannot_tap(409, a, b, action="redirect")
    demo.refused(409, "PUT", path(first), {"flowtap": {"order": 1}})
    demo("DELETE", path(second))
    demo.edit(first, order=1, dst_port_id=c)
    demo.tap(b, c)


def test_the_limits_of_a_source(demo, admin):
    src, extra, *dsts = demo.ports(2 + limits.SOURCE_DESTINATIONS)
    taps = demo.taps(*(body(src, dst) for dst in dsts))
    assert "limit of 16 destinations" in demo.cannot_tap(409, src, extra)
    demo.edit(taps[0], dst_port_id=extra)

    *sensors, fifth = admin.ports(5)
    admin.taps(*(body(src, sensor, provider=True) for sensor in sensors))
    assert "4 provider destinations" in admin.cannot_tap(409, src, fifth, provider=True)

    odd = ",".join(str(port) for port in range(1, 1001, 2))
    wide = {"flowtaps": [body(src, extra, flow=f"tp_dst={{{odd}}};tcp")] * 17}
    assert "16384 matches" in demo.refused(409, "POST", "/flowtaps", wide)


def test_ports_that_cannot_be_served(lab, admin, nodes):
    [good] = admin.ports(1)
    cases = {"vNIC type direct": admin.ports(1, **{"binding:vnic_type": "direct"})[0]}
    for words, change in {
        "VIF type bridge": "ml2_port_bindings SET vif_type = 'bridge' WHERE port_id",
        "floating IP": "ports SET device_owner = 'network:floatingip' WHERE id",
    }.items():
        [cases[words]] = admin.ports(1)
        nodes[0].bind(cases[words])
        lab.sql(f"UPDATE {change} = %s", [cases[words]])
    for words, port in cases.items():
        assert words in admin.cannot_tap(400, port, good)
        assert words in admin.cannot_tap(400, good, port)
    lab.sql("UPDATE ports SET device_owner = '' WHERE id = %s", [cases["floating IP"]])
    admin.tap(admin.ports(1, device_owner="network:dhcp")[0], good)


def test_a_redirect_needs_room_for_the_largest_frame(demo):
    network = demo.network(mtu=1300)
    [src], [dst] = demo.ports(1), demo.ports(1, network_id=network)
    try:
        assert "MTU of 1300" in demo.cannot_tap(400, src, dst, action="redirect")
        tap = demo.tap(src, dst)
        demo.refused(400, "PUT", path(tap), {"flowtap": {"action": "redirect"}})
    finally:
        demo("DELETE", f"/ports/{dst}")
        demo("DELETE", f"/networks/{network}")


def test_a_trunk_gets_only_what_its_bridge_delivers(lab, demo):
    src, parent, child = demo.ports(3)
    trunk = {"port_id": parent, "sub_ports": [{"port_id": child}]}
    trunk["sub_ports"][0] |= {"segmentation_type": "vlan", "segmentation_id": 5}
    trunk = demo("POST", "/trunks", {"trunk": trunk})["trunk"]
    try:
        for dst in (parent, child):
            assert "trunk" in demo.cannot_tap(400, src, dst, delivery="vlan")
            assert "would drop the copies" in demo.cannot_tap(400, src, dst)
            rewritten = {"delivery": "mac-rewrite"}
            assert "be cut" in demo.cannot_tap(400, src, dst, snaplen=96, **rewritten)
            demo.tap(src, dst, **rewritten)
    finally:
        demo("DELETE", f"/trunks/{trunk['id']}")


@pytest.mark.parametrize(
    "order", itertools.permutations(["src", "dst", "tap"]), ids="-".join
)
def test_deletion_in_any_order(demo, admin, nodes, order):
    src, dst = demo.ports(2)
    nodes[0].bind(src, dst)
    tap = demo.tap(src, dst, action="redirect")
    paths = {"src": f"/ports/{src}", "dst": f"/ports/{dst}", "tap": path(tap)}
    exists = True
    for what in order:
        expected = 404 if what == "tap" and not exists else 204
        assert admin.send("DELETE", paths[what]).status_code == expected
        exists = exists and what == "dst"
        found = demo.find(f"id={tap['id']}")
        assert [(t["dst_port_id"], t["status"]) for t in found] == exists * [
            (dst, "DOWN")
        ]
    assert nodes[0].check_in() == {}


def test_vlan_ids_and_numbers_go_round(lab, demo):
    a, b, c, d, dst = demo.ports(5)
    kept = demo.tap(a, dst, delivery="vlan")
    freed = demo.tap(b, dst, delivery="vlan")
    demo("DELETE", path(freed))
    assert demo.tap(b, dst, delivery="vlan")["vlan_id"] == 3

    lab.sql("UPDATE flowtap_ports SET last_vlan_id = 4093 WHERE port_id = %s", [dst])
    lab.sql(
        "UPDATE flowtap_cursors SET last = IF(pool = 'channels', %s, %s)",
        [limits.CHANNEL_NUMBERS[-2], 2**32 - 2],
    )
    taps = demo.taps(*(body(src, dst, delivery="vlan") for src in (c, d, a)))
    assert [tap["vlan_id"] for tap in taps] == [4094, 2, kept["vlan_id"]]
    for table, top in [("flowtap_channels", 2**19 - 1), ("flowtaps", 2**32 - 1)]:
        query = f"SELECT number FROM {table} WHERE src_port_id = %s"
        assert lab.sql(query, [c]) == [(top,)]
        assert 0 < lab.sql(query, [d])[0][0] < 2**18


def test_a_links_contracts_change_together_or_not_at_all(demo):
    src, dst, elsewhere = demo.ports(3)
    first, second, third = (demo.tap(src, dst, snaplen=64 + n) for n in range(3))
    foreign = demo.tap(src, elsewhere)
    change = {"action": "redirect", "order": 7, "snaplen": None}
    for others in ([second], [second, third, foreign]):
        request = {**change, "together_with": [each["id"] for each in others]}
        demo.refused(409, "PUT", path(first), {"flowtap": request})
    assert {each["action"] for each in demo.find(f"src_port_id={src}")} == {"forward"}

    demo.edit(first, together_with=[second["id"], third["id"]], **change)
    for before in (first, second, third):
        after = demo.show(before)
        assert after.items() >= {**change, "delivery": "vlan"}.items()
        assert after["revision_number"] > before["revision_number"]
