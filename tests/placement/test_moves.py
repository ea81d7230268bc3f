"""Moves on the lab, judged by frames. The test plays the members and their reports."""

import contextlib
import json
import threading
import types

import pytest
from scapy.layers.inet import UDP, fragment

from tests.harness import frames
from tests.harness.monitors import Monitors
from tests.harness.waiting import eventually, holds, quiet
from tests.unit.ftc.samples import POLICIES

pytestmark = pytest.mark.slow

POLICY = POLICIES / "shared-ids.dl"
AS_ADMIN = ("--project", "demo", "--settle-time", "0.001")
CAPACITY = 1000


@pytest.fixture(scope="module")
def vms(admin, demo):
    theirs, ours = demo.network(), admin.network()
    web, peer = demo.vms(web=(theirs, 1), peer=(theirs, 1))
    near, far = admin.vms(near=(ours, 1), far=(ours, 2))
    demo.watched(web)
    return types.SimpleNamespace(web=web, peer=peer, near=near, far=far)


@pytest.fixture
def monitors(vms):
    with Monitors() as made:
        yield made
    vms.near.on_tagged = vms.far.on_tagged = None


@pytest.fixture
def ids(admin, demo, vms, monitors):
    monitor = monitors(
        admin, vms.near, vms.far, mode="passive", name="ids", shared=True
    )
    demo.ftc("apply", "--wait", POLICY)
    return monitor


def report(monitor, source, rates, capabilities=()):
    for guest, rate in rates.items():
        member = monitor.members[guest]
        given = monitor.client.assignments(monitor.monitor_id, member)["assignments"]
        load = {
            "engine": "zeek",
            "capabilities": list(capabilities),
            "cpu": min(rate / CAPACITY, 1),
            "packets_per_second": rate,
            "bits_per_second": rate * 8000,
            "drops_per_second": max(rate - CAPACITY, 0),
            "ports": {source.port_id: rate} if rate else {},
            "loaded": [
                {k: a[k] for k in ("vlan_id", "port_id", "digest")} for a in given
            ],
        }
        monitor.client.report(monitor.monitor_id, member, load)


def probes(vms, count=64):
    """Frames of as many connections between as many pairs of addresses."""
    return [
        bytes(
            frames.ether(vms.web, vms.peer)
            / frames.ip(vms.web, vms.peer, dst=f"192.0.2.{n}")
            / UDP(sport=40000 + n, dport=5000, chksum=0)
            / frames.token()
        )
        for n in range(count)
    ]


def takers(monitor, vms, sent):
    """Who got each frame. Each must have gone to exactly one."""
    holds(lambda: all(map(monitor.takers, sent)), seconds=5)
    quiet()
    got = [monitor.takers(frame) for frame in sent]
    assert {len(each) for each in got} == {1}
    assert all(len(vms.peer.copies(frame)) == 1 for frame in sent)
    return [guest for (guest,) in got]


def shared_by(monitor, vms):
    vms.web.send(*(sent := probes(vms)))
    return set(takers(monitor, vms, sent))


@contextlib.contextmanager
def never_uncovered(monitor, vms):
    heads, sent, stop = [frame[:42] for frame in probes(vms)], [], threading.Event()

    def run():
        while not stop.wait(0.005):
            sent.append(heads[len(sent) % len(heads)] + frames.token())
            vms.web.send(sent[-1])

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    takers(monitor, vms, sent)


def until_shared_by(monitor, vms, *guests):
    def reached():
        assert shared_by(monitor, vms) == set(guests)

    eventually(reached, 30)


def test_a_port_is_sliced_and_gathered_with_no_frame_lost(
    admin, demo, vms, ids, tmp_path
):
    (contract,) = demo.client.flowtaps(owner="shared-ids")
    assert shared_by(ids, vms) == {vms.near}
    report(ids, vms.web, {vms.near: 1500, vms.far: 0})

    shown = admin.ftc("plan", POLICY, *AS_ADMIN, status=2)
    assert "is at 150% of its 1,000 packets/s, and drops 500 a second" in shown
    assert "for addr_hash = " in shown
    admin.ftc("snapshot", POLICY, *AS_ADMIN[:2], "-o", tmp_path / "facts.json")
    offline = ("--facts", tmp_path / "facts.json", *AS_ADMIN[2:])
    assert admin.ftc("plan", POLICY, *offline, status=2) == shown
    admin.ftc("plan", POLICY, *AS_ADMIN, "--no-placement")
    with never_uncovered(ids, vms):
        assert "Placement: 1 port moved." in admin.ftc("apply", POLICY, *AS_ADMIN)
        until_shared_by(ids, vms, vms.near, vms.far)

    # The project's own commands neither undo it nor tell of it.
    told = [
        demo.ftc("apply", POLICY),
        demo.ftc("snapshot"),
        json.dumps(demo.api.get("/flowtaps").json()),
    ]
    assert "No changes for shared-ids: 1 unchanged." in told[0]
    secrets = [*ids.members.values(), vms.far.port_id, "node1", "node2", "packets"]
    assert not [secret for secret in secrets if secret in " ".join(told)]

    # Addresses turn out not to divide the load.
    report(ids, vms.web, {vms.near: 1500, vms.far: 0})
    with never_uncovered(ids, vms):
        assert "conn_hash" in admin.ftc("apply", POLICY, *AS_ADMIN)
        until_shared_by(ids, vms, vms.near, vms.far)
    datagram = frames.ip(vms.web, vms.peer) / UDP(dport=5000) / frames.token(400)
    hashless = [
        *(bytes(frames.ether(vms.web, vms.peer) / f) for f in fragment(datagram, 64)),
        bytes(frames.ether(vms.web, vms.peer, type=0x88B6) / frames.token(60)),
    ]
    vms.web.send(*hashless)
    assert set(takers(ids, vms, hashless)) == {vms.near}

    report(ids, vms.web, {vms.near: 100, vms.far: 100})
    with never_uncovered(ids, vms):
        assert "has room again" in admin.ftc("apply", POLICY, *AS_ADMIN)
        until_shared_by(ids, vms, vms.near)
    (after,) = admin.client.flowtaps(owner="shared-ids")
    assert (after.id, after.exclude, after.member_id) == (contract.id, [], None)


def test_a_policy_changes_and_deletes_a_sliced_contract(
    admin, demo, vms, ids, tmp_path
):
    reordered, named = tmp_path / POLICY.name, ("--name", "shared-ids")
    reordered.write_text(
        POLICY.read_text().replace('"forward")', '"forward", "order=5")')
    )
    report(ids, vms.web, {vms.near: 1500, vms.far: 0})
    admin.ftc("apply", POLICY, *AS_ADMIN)
    with never_uncovered(ids, vms):
        assert "0 created, 1 updated" in demo.ftc("apply", "--wait", reordered, *named)
    (contract,) = demo.client.flowtaps(owner="shared-ids")
    assert (contract.order, contract.exclude) == (5, [])

    report(ids, vms.web, {vms.near: 1500, vms.far: 0})
    admin.ftc("apply", reordered, *named, *AS_ADMIN)
    assert len(list(demo.client.flowtaps(owner="shared-ids"))) == 2
    demo.ftc("destroy", *named)
    assert not list(demo.client.flowtaps(owner="shared-ids"))


def test_a_move_beyond_the_quota_changes_nothing(admin, demo, vms, ids):
    path = f"/quotas/{demo.project_id}"
    before = admin.api.get(path).json()["quota"]["flowtap"]
    report(ids, vms.web, {vms.near: 1500, vms.far: 0})
    admin.api.put(path, json={"quota": {"flowtap": 1}})
    try:
        (move,) = admin.ftc("apply", POLICY, *AS_ADMIN, "-f", "json")["moves"]
    finally:
        admin.api.put(path, json={"quota": {"flowtap": before}})
    assert "Quota" in move["failure"]
    assert [each.exclude for each in demo.client.flowtaps(owner="shared-ids")] == [[]]


def test_a_redirected_port_moves_whole_with_all_its_contracts(
    admin, demo, vms, monitors, tmp_path
):
    waf = monitors(admin, vms.near, vms.far, shared=True)
    policy = tmp_path / "two.dl"
    policy.write_text(
        "".join(
            f'execute[flowtap:tap("{vms.web.port_id}", "{waf.monitor_id}", '
            f'"{flow}", "redirect")]\n'
            for flow in ("udp; tp_dst = 5000", "arp")
        )
    )
    demo.ftc("apply", "--wait", policy)
    report(waf, vms.web, {vms.near: 950, vms.far: 0})
    waf.set(vms.far, weight=2)
    with never_uncovered(waf, vms):
        admin.ftc("apply", policy, *AS_ADMIN)
        until_shared_by(waf, vms, vms.far)
    members = [each.member_id for each in admin.client.flowtaps(owner="two")]
    assert members == [waf.members[vms.far]] * 2
    assert "No changes" in demo.ftc("plan", policy)


def test_a_port_with_rules_stays_on_its_overloaded_member(
    admin, demo, vms, monitors, workers
):
    guard = monitors(admin, vms.near, (vms.far, {"weight": 2}), shared=True)
    rates = {vms.near: 950, vms.far: 0}

    def members():
        for guest, rate in rates.items():
            report(guard, vms.web, {guest: rate}, ["connection"])
        contracts = admin.client.flowtaps(monitor_id=guard.monitor_id)
        return [(each.status, each.member_id) for each in contracts]

    members()
    for attributes in ({"rules": {"version": 1, "service": "web"}}, {"flow": "arp"}):
        guard.watch(vms.web, demo, wait=False, owner="a-policy", **attributes)
    workers.start()
    assert holds(lambda: members() and "ports that have rules" in workers.log, pause=1)
    assert members() == [("ACTIVE", None)] * 2


def test_stored_policies_follow_a_shared_monitor_and_see_no_private_one(
    admin, demo, vms, monitors, workers
):
    workers.start()
    private = monitors(admin, vms.far, mode="passive", name="ids")
    text = POLICY.read_text() + (
        f'execute[flowtap:tap("{vms.peer.port_id}", "{private.monitor_id}", '
        '"", "forward")]'
    )
    policy = demo.client.create_policy(name="stored", text=text)
    monitors.callback(demo.client.delete_policy, policy)

    def watches(*sources):
        def reached():
            shown = demo.client.get_policy(policy)
            assert shown.status == "DEGRADED", shown.status_detail
            assert "no port or monitor" in str(shown.uncovered)
            owned = demo.client.flowtaps(owner=policy.id, status="ACTIVE")
            assert [each.src_port_id for each in owned] == [s.port_id for s in sources]

        eventually(reached, 45)  # Sooner than the resync.

    watches()
    shared = monitors(admin, vms.near, mode="passive", name="ids", shared=True)
    watches(vms.web)
    assert shared_by(shared, vms) == {vms.near}
    admin.client.update_monitor(shared.monitor_id, name="retired")
    assert holds(
        lambda: "no destination" in str(demo.client.get_policy(policy).uncovered), 45
    )
    watches(vms.web)
