"""Slices take exactly what their contract did, at every moment of a move."""

import contextlib
import dataclasses
import itertools
import random

import pytest
from hypothesis import given

from flowtap.model import flow
from flowtap.model.contract import Direction, Terms
from flowtap.model.matching.selection import select
from ftc.compile import plan
from ftc.compile.contract import Contract, Stored
from ftc.compile.verdict import Verdict
from ftc.placement import slices, steps
from ftc.placement.model import Layout, Slice
from ftc.scope import Scope
from tests.unit.model import reference
from tests.unit.model.test_properties import seeded

_rng = random.Random(2)
FRAMES = [reference.openflow(reference.frame(_rng)) for _ in range(150)]
FRAMES += [
    {"eth_type": 0x8100, "vlan_tci": 0x1005},
    {"eth_type": 0x86DD, "ip_proto": 0, "addr_hash": 200, "conn_hash": 200},
]
HIGH, MIDDLE = tuple(range(150, 256)), tuple(range(60, 150))
LAYOUTS = [
    Layout(None, "addr_hash", (Slice("b", HIGH),)),
    Layout(None, "addr_hash", (Slice("c", MIDDLE), Slice("b", HIGH))),
    Layout("b", "conn_hash", (Slice("c", MIDDLE + HIGH),)),
    Layout("c", "conn_hash", (Slice("b", MIDDLE),)),
    Layout("b"),
    Layout(),
]
_ids = itertools.count()


def whole(text="", **attributes):
    return Contract(
        "p", "port", "", str(flow.parse(text)), monitor_id="m", **attributes
    )


def takes(contract):
    terms = Terms(
        contract.flow,
        contract.exclude,
        direction=Direction(contract.direction),
        replies=contract.replies,
    )
    ways = {way: select(terms, way) for way in (Direction.INGRESS, Direction.EGRESS)}
    return {
        (way, number)
        for way, selection in ways.items()
        for number, frame in enumerate(FRAMES)
        if reference.hits(selection.take, frame)
        and not reference.hits(selection.leave, frame)
    }


def walk(cloud, layout):
    """Make a move in a list of stored contracts, and yield after each change."""
    for step in steps.towards(layout, slices.fold(cloud)):
        for contract, member in step.create:
            cloud.append(Stored(f"s{next(_ids)}", contract, "ACTIVE", member_id=member))
            yield
        change = dict(step.change)
        member = change.pop("member_id", cloud[0].member_id)
        changed = dataclasses.replace(cloud[0].contract, **change)
        cloud[0] = Stored(cloud[0].id, changed, "ACTIVE", member_id=member)
        yield
        for old in step.delete:
            cloud.remove(old)
            yield


def sliced(contract, layout=LAYOUTS[1]):
    cloud = [Stored("1", contract, "ACTIVE")]
    list(walk(cloud, layout))
    return cloud


def replan(cloud, *wanted):
    return plan.make(Verdict(("p",), wanted), slices.fold(cloud), {}, Scope("shop"))


@pytest.mark.parametrize(
    "contract",
    [
        whole(),
        whole(direction="ingress"),
        whole("tcp", direction="egress", replies=False),
        whole("tp_dst = 80", direction="ingress", exclude=("nw_src = 10.0.0.0/8",)),
        whole("dl_type = {ARP, IPv4}"),
        whole("nw_ttl = 1", replies=False),
        whole("tcp_flags = +syn", direction="ingress"),
        whole("conn_hash = 0-127"),
    ],
    ids=lambda contract: f"{contract.flow} {contract.direction}",
)
def test_every_step_covers_the_same_frames_and_a_policy_sees_no_change(contract):
    cloud, expected = [Stored("1", contract, "ACTIVE")], takes(contract)
    taken = {}
    assert slices.hashes(contract)
    for layout in LAYOUTS:
        if layout.hash and layout.hash not in slices.hashes(contract):
            continue
        for _ in walk(cloud, layout):
            for each in cloud:
                if each.contract not in taken:
                    taken[each.contract] = takes(each.contract)
            assert set().union(*(taken[each.contract] for each in cloud)) == expected
            assert not replan(cloud, contract).pending
        (folded,) = slices.fold(cloud)
        assert slices.layout_of(folded) == layout
        assert not steps.towards(layout, [folded])
    assert cloud == [Stored("1", contract, "ACTIVE")]


def test_any_filter_that_may_be_sliced_keeps_its_frames():
    checked = 0
    for text in (reference.spell(terms, _rng) for terms in examples(25)):
        with contextlib.suppress(flow.FlowError):
            contract = whole(text, direction=_rng.choice(list(Direction)))
            for hash_ in slices.hashes(contract):
                cloud = sliced(contract, Layout(None, hash_, (Slice("b", HIGH),)))
                parts = [takes(each.contract) for each in cloud]
                assert set().union(*parts) == takes(contract), text
                checked += bool(parts[1])
    assert checked >= 3


def examples(count):
    found = []
    seeded(count)(given(reference.filters())(lambda terms: found.append(terms)))()
    return found


def test_frames_without_a_hash_stay_with_the_contract():
    rest, *parts = (takes(each.contract) for each in sliced(whole(), LAYOUTS[2]))
    hashless = {
        (way, number)
        for way, number in takes(whole())
        if FRAMES[number]["eth_type"] not in (0x0800, 0x86DD)
        or FRAMES[number].get("ip_frag")
    }
    assert hashless <= rest
    assert any(FRAMES[number].get("ip_frag") for _, number in hashless)
    assert parts[0] - rest


@pytest.mark.parametrize(
    ("contract", "hashes"),
    [
        (whole(max_kbps=100), ()),
        (whole("arp"), ()),
        (whole(exclude=("addr_hash = 7",)), ("conn_hash",)),
        (whole("nw_ttl = 1", replies=False), ("addr_hash",)),
    ],
)
def test_what_cannot_be_sliced(contract, hashes):
    assert slices.hashes(contract) == hashes


def test_a_lost_slice_makes_the_policy_take_its_frames_back():
    cloud = sliced(whole())
    for kept in (cloud[:2], cloud[:1]):
        (update,) = replan(kept, whole()).update
        assert update.new.changes_from(update.old.contract) == {"exclude": ()}
    (torn,) = slices.fold(cloud[:2])
    assert slices.is_torn(torn)
    (step,) = steps.towards(slices.layout_of(torn), [torn])
    assert step.change == {"exclude": ("addr_hash = 60-149",)}


def test_a_slice_that_was_edited_is_not_taken_for_one():
    first, second = sliced(whole(), LAYOUTS[0])
    edited = dataclasses.replace(second.contract, admin_state_up=False)
    made = replan([first, dataclasses.replace(second, contract=edited)], whole())
    assert [u.new for u in made.update] + made.create == [whole()]


def test_a_slice_that_fails_fails_its_contract():
    first, second = sliced(whole(), LAYOUTS[0])
    second = dataclasses.replace(second, status="ERROR", status_detail="why")
    assert replan([first, second], whole()).uncovered[0].reason.endswith("ERROR: why")
