"""Which members a source is offered, and the VLAN ids that it gets at them."""

import collections
import random
from dataclasses import replace

import pytest

from flowtap.model import limits
from flowtap.model.contract import Delivery
from flowtap.model.monitor import MemberSelection, Mode
from flowtap.server.core.choice import choose
from flowtap.server.core.rotation import common_numbers, shuffled
from flowtap.server.core.watch import Demand
from flowtap.server.core.world import Host, Member, NeutronPort, Roster, World

LOCAL, SPREAD = MemberSelection.LOCAL, MemberSelection.ADDRESSES


def member(id, host=None, mtu=1450, in_trunk=False, **more):
    """On the host that its id starts with, unless one is given."""
    port = NeutronPort(f"port {id}", "", "", mtu, in_trunk=in_trunk, host=host or id[0])
    return Member(id, port, **more)


def world(members, selection=LOCAL, silent=()):
    by_id = {each.id: each for each in members}
    roster = Roster("m", "p", Mode.INLINE, selection, Delivery.VLAN, True, by_id)
    return World({}, {name: Host(silent=True) for name in silent}, {"m": roster})


def choice(world, host="a", id="src", standby=(), seated=(), **demand):
    port = NeutronPort(id, "p", "", 1450, host=host, standby=standby)
    return choose(Demand("m", False, **demand), port, seated, world)


def ids(*args, **kwargs):
    return [each.id for each in choice(*args, **kwargs).members]


def test_local_members_come_first_whatever_their_health():
    down = [member(id, down=True) for id in ("a1", "a2", "a3", "b1", "c1", "f1")]
    cloud = world([*down, *map(member, ("d1", "d2", "d3", "e1"))])
    for number in range(20):
        found = ids(cloud, id=str(number), standby=("b",), preferred=("c1",))
        assert [id[0] for id in found[:3]] == ["a", "a", "b"]
        assert sorted(id[0] for id in found[3:]) == ["c", "d", "e"]


@pytest.mark.parametrize(
    ("members", "count"),
    [
        ([member("b1"), member("b2"), member("b3")], 2),
        ([member("a1"), member("a2"), member("a3")], 2),
        ([member("b1", down=True)], 0),
    ],
)
def test_a_small_cloud_makes_do(members, count):
    assert len(ids(world(members))) == count


def test_a_nodes_third_member_steps_in_when_two_are_down():
    members = [member(f"a{number}") for number in range(3)]
    own = ids(world(members))
    assert len(ids(world([replace(m, down=m.id in own) for m in members]))) == 3


def test_a_fallback_that_seems_down_stays_until_another_can_replace_it():
    members = [member(id) for id in "bcdef"]
    before = ids(world(members))
    all_down = [replace(each, down=True) for each in members]
    assert ids(world(all_down), seated=before) == before
    two_down = [replace(each, down=each.id in before) for each in members]
    assert not set(ids(world(two_down), seated=before)) & set(before)
    assert ids(world(two_down, silent="a"), seated=before) == before


@pytest.mark.parametrize("selection", [LOCAL, SPREAD])
@pytest.mark.parametrize(
    ("flaw", "words"),
    [
        ({"drained": True}, ""),
        ({"mtu": 1400}, "MTU"),
        ({"in_trunk": True}, "trunk"),
        ({"capabilities": None}, "capabilities: http"),
        ({"capabilities": ("connection",)}, "capabilities: http"),
        ({"out_of_vlans": True}, "no VLAN id left"),
    ],
)
def test_an_unfit_member_is_never_offered(selection, flaw, words):
    able = {"capabilities": ("http",)}
    unfit, demand = (
        member("a1", **able | flaw),
        {"preferred": ("a1",), "needs": ("http",)},
    )
    alone = choice(world([unfit], selection), **demand)
    assert alone.members == () and words in alone.shortage
    assert bool(words) == bool(alone.shortage) and "1400" not in alone.shortage
    assert ids(world([unfit, member("b1", **able)], selection), **demand) == ["b1"]


def test_a_full_member_keeps_the_sources_that_it_has():
    assert ids(world([member("a1", out_of_vlans=True)]), seated=["a1"]) == ["a1"]


def test_a_member_is_not_offered_to_itself():
    assert ids(world([member("a1"), member("b1")]), id="port a1") == ["b1"]


def test_spreading_takes_all_or_the_best_that_are_up():
    members = [member(f"x{number}", down=number % 2 == 0) for number in range(40)]
    assert len(ids(world(members[:10], SPREAD))) == 10
    found = choice(world(members, SPREAD)).members
    assert len(found) == limits.SPREAD_MEMBERS and not any(m.down for m in found)


def test_a_nodes_members_share_its_sources_by_weight():
    cloud = world([member("a1"), member("a2", weight=3)])
    firsts = collections.Counter(ids(cloud, id=str(n))[0] for n in range(2000))
    assert 0.22 < firsts["a1"] / 2000 < 0.28


def test_in_a_big_cloud_a_failure_moves_only_the_sources_that_had_the_member():
    hosts = [f"node {number}" for number in range(300)]
    members = [member(host, host) for host in hosts]
    cloud = world(members)
    before = {host: ids(cloud, host) for host in hosts}
    assert all(ids(cloud, host, id="other") == before[host] for host in hosts)
    assert {len(found) for found in before.values()} == {1 + limits.FALLBACK_MEMBERS}
    load = collections.Counter(id for found in before.values() for id in found[1:])
    [(lost, most)] = load.most_common(1)
    assert most <= 9
    cloud = world([replace(each, down=each.id == lost) for each in members])
    moved = {host for host in hosts if ids(cloud, host) != before[host]}
    assert moved == {host for host in hosts if lost in before[host][1:]}


@pytest.mark.parametrize("seed", range(20))
def test_vlan_ids_are_free_and_alike_where_they_can_be(seed):
    dice, pool = random.Random(seed), range(1, 7)
    order = shuffled(pool, str(seed))
    for _ in range(30):
        taken = [set(dice.sample(pool, dice.randint(0, 6))) for _ in range(3)]
        usual = dice.choice([None, *pool])
        numbers, _ = common_numbers(order, dice.randrange(6), usual, taken)
        for number, busy in zip(numbers, taken, strict=True):
            free = set(pool) - busy
            assert number in ({usual} & free or free or {None})
        if usual is None and set(pool).difference(*taken):
            assert len(set(numbers)) == 1


def test_a_freed_vlan_id_rests_for_a_whole_lap():
    order, last, given = shuffled(range(1, 100), "seed"), 0, []
    for _ in order:
        [number], last = common_numbers(order, last, None, [set()])
        given.append(number)
    assert given != sorted(given) == list(range(1, 100))
