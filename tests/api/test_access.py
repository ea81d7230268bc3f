"""Who may see and do what."""

import uuid

from tests.api.cloud import body, path

CALLS = [
    ("GET", "", None),
    ("GET", "/stats", None),
    ("GET", "/tags", None),
    ("PUT", "", {"flowtap": {"name": "mine"}}),
    ("PUT", "/tags/x", None),
    ("DELETE", "/tags", None),
    ("DELETE", "", None),
]


def assert_hidden(user, tap):
    """Every answer is the one for an id that was never used."""
    missing = {"id": str(uuid.uuid4())}
    for method, rest, request in CALLS:
        real, none = (
            user.refused(404, method, path(t, rest), request).replace(t["id"], "")
            for t in (tap, missing)
        )
        assert real == none
    assert user.find(f"src_port_id={tap['src_port_id']}") == []


def quota(admin, user):
    return admin("GET", f"/quotas/{user.project_id}/details")["quota"]["flowtap"]


def test_roles(demo, reader, other, admin):
    src, dst = demo.ports(2)
    tap = demo.tap(src, dst)
    assert_hidden(other, tap)
    for method, rest, request in CALLS:
        status = reader.send(method, path(tap, rest), request).status_code
        assert status == (200 if method == "GET" else 403), (method, rest)
    reader.cannot_tap(403, src, dst)
    demo.cannot_tap(403, src, dst, provider=True)
    assert admin.edit(tap, name="seen")["project_id"] == demo.project_id


def test_owning_the_network_gives_no_right_to_its_ports(demo, other, admin):
    share = {"object_type": "network", "object_id": demo.network_id}
    share |= {"action": "access_as_shared", "target_tenant": other.project_id}
    share = demo("POST", "/rbac-policies", {"rbac_policy": share})["rbac_policy"]
    [theirs] = other.ports(1, network_id=demo.network_id)
    try:
        demo("GET", f"/ports/{theirs}")
        mine, sensor = demo.ports(2)
        for user in (demo, admin):
            project = {"project_id": demo.project_id}
            assert "src_port_id" in user.cannot_tap(404, theirs, mine, **project)
            assert "dst_port_id" in user.cannot_tap(404, mine, theirs, **project)
        admin.cannot_tap(404, mine, sensor)
        admin.cannot_tap(404, mine, sensor, provider=True)
        tap = demo.tap(mine, sensor)
        for user in (demo, admin):
            user.refused(404, "PUT", path(tap), {"flowtap": {"dst_port_id": theirs}})
    finally:
        other("DELETE", f"/ports/{theirs}")
        demo("DELETE", f"/rbac-policies/{share['id']}")


def test_a_provider_contract_is_hidden_even_in_its_own_project(demo, admin):
    src, dst = demo.ports(2)
    used = quota(admin, demo)["used"]
    tap = admin.tap(src, dst, provider=True, project_id=demo.project_id)
    assert_hidden(demo, tap)
    assert quota(admin, demo)["used"] == used
    demo.tap(src, dst, action="redirect", order=3)
    assert admin.find(f"src_port_id={src}&provider=true") == [tap]
    admin.refused(400, "PUT", path(tap), {"flowtap": {"provider": False}})


def test_a_project_can_neither_block_nor_notice_the_provider(demo, admin):
    a, b, c = demo.ports(3)
    sensor, own = admin.ports(2)
    demo.tap(a, b)
    admin.tap(b, sensor, provider=True)
    assert_hidden(demo, admin.tap(c, sensor, provider=True))
    demo.tap(a, c)

    admin.cannot_tap(409, sensor, own)
    admin.cannot_tap(409, sensor, own, provider=True)
    admin.tap(own, sensor)
    admin.cannot_tap(409, a, own, provider=True)


def test_quota(other, admin):
    src, dst = other.ports(2)
    before = quota(admin, other)
    assert before["limit"] == 1000
    url = f"/quotas/{other.project_id}"
    admin("PUT", url, {"quota": {"flowtap": before["used"] + 2}})
    try:
        tap = other.tap(src, dst)
        two = {"flowtaps": [body(src, dst)] * 2}
        assert "Quota exceeded" in other.refused(409, "POST", "/flowtaps", two)
        other.tap(src, dst)
        assert quota(admin, other)["used"] == before["used"] + 2
        other("DELETE", path(tap))
        other.tap(src, dst)
    finally:
        admin("PUT", url, {"quota": {"flowtap": before["limit"]}})
