"""Requests that reach the lab's API workers at the same moment."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

from flowtap.model import limits
from tests.api.cloud import body, path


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
    for _ in range(4):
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
        assert demo.find(f"src_port_id={src}") == []
        assert not lab.sql(
            "SELECT * FROM flowtap_ports WHERE port_id IN %s", [[src, dst]]
        )
        assert nodes[0].check_in() == {}
