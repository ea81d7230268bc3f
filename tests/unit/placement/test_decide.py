"""Placement against a simulated cloud, judged by the traffic that members get."""

import dataclasses
import random

import pytest

from flowtap import capacity
from ftc.placement.decide import decide
from ftc.placement.history import History
from ftc.placement.model import RELAXED, Layout, Member, Slice
from tests.unit.placement import simulation
from tests.unit.placement.simulation import Cloud, Node


def small(*rates, **nodes):
    """Three members for 1,000 packets a second each, and these ports on node a."""
    cloud = Cloud(**{id: Node(1000) for id in "abc"} | nodes)
    for number, rate in enumerate(rates):
        cloud.add(f"p{number}", "a", rate)
    return cloud


def placed(cloud):
    return {id: p.layout for id, p in cloud.ports.items() if p.layout != Layout()}


@pytest.mark.parametrize("skew", simulation.SKEWS)
@pytest.mark.parametrize(("seed", "use"), [(0, 0.6), (1, 0.7), (2, 0.8)])
def test_nothing_is_overloaded_and_little_crosses_nodes(skew, seed, use):
    cloud = simulation.generate(skew, seed, 20, 800, use)
    assert cloud.overloaded()
    cloud.settle()
    assert not cloud.overloaded()
    assert cloud.crossing() <= 1.2 * cloud.least_crossing()

    cloud.rates = {id: rate / 50 for id, rate in cloud.rates.items()}
    cloud.settle()
    assert not placed(cloud)


def test_a_full_cloud_uses_all_its_room_and_holds_still():
    cloud = simulation.generate("log-normal", 0, 12, 400, use=1.1)
    cloud.settle()
    assert min(cloud.use().values()) > 0.87
    assert any("no other member has room" in n for n in cloud.step().notes.values())


@pytest.mark.parametrize("skew", ["log-normal", "heavy ports", "mixed"])
def test_noise_moves_nothing_back_and_forth(skew):
    def run(history):
        cloud, chance = simulation.generate(skew, 3, 8, 100, 0.65), random.Random(0)
        steps = [
            cloud.step(10, history, lambda: chance.uniform(0.85, 1.15)).moves
            for _ in range(150)
        ]
        returns = [m for moves in steps for m in moves if "room again" in m.reason]
        return cloud, steps, returns

    cloud, steps, returns = run(History(300))
    assert not cloud.overloaded()
    assert not returns
    # A rare run of high reports may take a little more off a member.
    assert sum(map(bool, steps[30:])) <= 3
    # The noise is strong enough to matter.
    assert run(None)[2]


def test_bursts_are_ridden_out_and_calm_brings_traffic_home():
    cloud, history = small(500, 0), History(300)
    moves = []
    for tick in range(120):
        cloud.rates["p1"] = 700 if tick % 20 < 8 else 10
        moves += cloud.step(10, history).moves
    assert len(moves) == 1
    cloud.rates["p1"] = 10
    for _ in range(25):
        moves += cloud.step(10, history).moves
    assert not placed(cloud)
    assert "a on a has room again" in moves[1].reason


def test_one_bad_report_moves_nothing():
    cloud, history = small(400, 300), History(300)
    for tick in range(10):
        cloud.rates["p0"] = 4000 if tick == 5 else 400
        assert not cloud.step(10, history).moves


def test_a_new_history_waits_before_it_brings_traffic_home():
    cloud = small(10)
    cloud.nodes["a"].learnt = {"capacity": 1000, "capacity_at": cloud.now}
    cloud.add("away", "a", 10, layout=Layout("b"))
    history = History(300)
    assert not any(cloud.step(10, history).moves for _ in range(30))
    assert any(cloud.step(10, history).moves for _ in range(5))


def test_whole_ports_go_before_any_is_sliced():
    cloud = small(600, 300, 120)
    (move,) = cloud.step().moves
    assert (move.port_id, move.after) == ("p2", Layout("b"))
    assert move.reason == (
        "a on a is at 102% of its 1,000 packets/s, and drops 20 a second; "
        "this takes off 120 packets/s"
    )


def test_a_port_too_heavy_for_any_member_is_sliced_over_several():
    cloud = small(2200)
    cloud.settle()
    layout = cloud.ports["p0"].layout
    assert (layout.member_id, layout.hash) == (None, "addr_hash")
    assert {each.member_id for each in layout.slices} == {"b", "c"}
    assert not cloud.overloaded()


def test_connections_divide_what_addresses_cannot():
    for pair in (0, 255):
        cloud = small()
        cloud.add("p", "a", 1500, [(pair, n * 37 % 256) for n in range(100)])
        cloud.settle()
        assert cloud.ports["p"].layout.hash == "conn_hash"
        assert not cloud.overloaded()


@pytest.mark.parametrize("bucket", range(0, 256, 51))
@pytest.mark.parametrize("rate", [950, 1500])
def test_one_connection_is_not_chased_from_member_to_member(bucket, rate):
    cloud = small()
    cloud.add("p", "a", rate, [(bucket, 255 - bucket)])
    cloud.settle(most=8)
    assert cloud.step().notes


def test_between_the_thresholds_nothing_moves_either_way():
    cloud = small(500, 500)
    cloud.settle()
    (away,) = placed(cloud)
    for total in (880, 720):
        cloud.rates = dict.fromkeys(cloud.rates, total / 2)
        assert not cloud.settle()
    cloud.rates = dict.fromkeys(cloud.rates, RELAXED * 1000 / 2 - 10)
    assert [move.port_id for move in cloud.step().moves] == [away]


def test_a_small_member_is_remembered_while_it_is_idle():
    cloud = small(a=Node(100))
    cloud.add("p", "a", 400, hashes=())
    cloud.add("other", "b", 500)
    cloud.settle()
    assert cloud.use()["a"] == 0
    assert not cloud.overloaded()


def test_a_move_that_no_report_shows_yet_is_not_made_twice():
    for rates in ([300] * 4, [1500, 5]):
        cloud = small(*rates)
        members = cloud.report()
        cloud.apply(decide(members, cloud.ports.values(), cloud.now).moves)
        assert placed(cloud)
        assert not decide(members, cloud.ports.values(), cloud.now + 5).moves


def test_a_port_settles_before_it_moves_again():
    cloud = small(500, 500)
    cloud.step()
    cloud.rates = dict.fromkeys(cloud.rates, 10)
    assert not cloud.step(59).moves
    assert cloud.step(1).moves


def test_a_port_that_cannot_be_sliced_any_more_is_made_whole_at_once():
    cloud = small()
    sliced = Layout(None, "addr_hash", (Slice("b", (1, 2, 3)),))
    cloud.add("p", "a", 100, layout=sliced, hashes=(), changed_at=cloud.now + 100)
    (move,) = cloud.step().moves
    assert move.after == Layout()
    assert move.reason.endswith("is kept whole")


@pytest.mark.parametrize("change", [{"fault": "is drained"}, {"silent": True}])
def test_an_unfit_member_is_left_and_never_chosen(change):
    cloud = small(500, 500)
    cloud.settle()
    (away,) = placed(cloud)
    assert placed(cloud) == {away: Layout("b")}
    vars(cloud.nodes["b"]).update(change)
    cloud.settle()
    assert list(placed(cloud).values()) == [Layout("c")]


def test_when_all_reports_are_stale_nothing_moves():
    cloud = small(500, 500)
    cloud.settle()
    cloud.rates["p0"] = cloud.rates["p1"] = 2000
    members = cloud.report()
    decision = decide(members, cloud.ports.values(), cloud.now + 61)
    assert not decision.moves
    assert len(decision.notes) == 3


def test_the_first_reports_after_an_outage_move_nothing():
    cloud, history = small(500, 500), History(300)
    assert sum(len(cloud.step(10, history).moves) for _ in range(12)) == 1
    cloud.nodes["b"].silent = True
    assert not cloud.step(600, history).moves


def test_a_member_that_never_reported_gets_nothing():
    cloud = small(500, 500, b=Node(silent=True), c=Node(silent=True))
    assert not cloud.step().moves


def test_a_second_member_on_the_node_comes_before_any_other():
    cloud = small(500, 500, b=Node(9000, weight=9))
    a, b, c = cloud.report()
    members = [a, b, dataclasses.replace(c, host="a")]
    (move,) = decide(members, cloud.ports.values(), cloud.now).moves
    assert move.after == Layout("c")


def test_a_node_without_a_member_is_placed_from_where_its_traffic_arrives():
    cloud = small(500, 500)
    members = cloud.report()
    ports = [dataclasses.replace(port, host="bare") for port in cloud.ports.values()]
    (move,) = decide(members, ports, cloud.now).moves
    assert move.after == Layout("b")


def test_a_preference_for_the_node_that_a_port_has_migrated_to_is_dropped():
    cloud = small()
    cloud.add("p", "b", 100, layout=Layout("b"))
    cloud.settle()
    assert not placed(cloud)


def test_a_member_without_figures_by_port_is_named():
    a, *others = small(2000).report()
    a = Member("a", "a", dataclasses.replace(a.load, ports={}))
    decision = decide([a, *others], small(2000).ports.values(), a.load.reported_at)
    assert not decision.moves
    assert "does not report its traffic by port" in decision.notes["a"]


def test_capacity_is_learnt_when_busy_kept_when_idle_and_forgotten_in_a_day():
    def learn(previous, cpu, rate, drops=0, now=0):
        report = {"cpu": cpu, "packets_per_second": rate, "drops_per_second": drops}
        return capacity.learn(previous, report, now)

    assert learn(None, 0.1, 10)["capacity"] is None
    assert learn(None, 1, 0)["capacity"] is None
    known = learn(None, 0.6, 1500, 500)
    assert known["capacity"] == 1000
    assert learn(known, 0.3, 2, now=3600) == known
    assert learn(known, 0.1, 500)["capacity"] > 1000
    assert learn(known, 1, 500)["capacity"] < 1000
    assert learn(known, 0.1, 2, now=90_000)["capacity"] is None
