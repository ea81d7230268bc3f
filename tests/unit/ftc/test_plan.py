"""From the contracts that exist and those that are wanted, to changes."""

import pytest

from ftc.compile import plan
from ftc.compile.contract import Contract, Stored, Uncovered
from ftc.compile.verdict import Verdict
from ftc.scope import Scope
from tests.unit.ftc.samples import port

FACTS = {"neutronv2:ports": [*map(port, "abcmn"), port("x", project="other")]}


def want(source="a", destination="m", **attributes):
    return Contract(attributes.pop("owner", "p"), source, destination, **attributes)


def has(id_, *link, status="ACTIVE", **attributes):
    return Stored(id_, want(*link, **attributes), status, "why")


def make(wanted, existing=(), scope=None, **verdict):
    said = Verdict(("p",), tuple(wanted), **verdict)
    return plan.make(said, existing, FACTS, scope or Scope("shop"))


def test_only_the_difference_and_only_its_own():
    kept, gone = has("1"), has("2", "b")
    made = make([want(), want("c")], [kept, gone, has("3", "b", owner="q")])
    assert (made.create, made.delete, made.unchanged) == ([want("c")], [gone], [kept])


def test_of_duplicates_the_working_one_stays():
    made = make([want()], [has("1", status="DOWN"), has("2")])
    assert [stored.id for stored in made.delete] == ["1"]


def test_a_flow_stays_with_its_contract():
    one, two = has("1", flow="one"), has("2", flow="two")
    new, renamed = want(flow="new"), want(flow="one", name="x")
    made = make([new, renamed], [one, two])
    assert sorted(made.update, key=lambda u: u.old.id) == [(one, renamed), (two, new)]
    assert not (made.create or made.delete)


@pytest.mark.parametrize(
    "change",
    [
        {"flow": "ssh"},
        {"exclude": ("ssh",)},
        {"direction": "egress"},
        {"replies": False},
        {"admin_state_up": False},
    ],
)
def test_frames_are_given_up_in_place_only_if_nothing_else_is_to_take_them(change):
    old, new = has("1"), want(**change)
    assert make([new], [old]).update == [(old, new)]

    moved = make([new, want("a", "n")], [old])
    assert (moved.update, moved.delete) == ([], [old])
    assert set(moved.create) == {new, want("a", "n")}

    refused = make([new], [old], uncovered=(Uncovered("a", "bad filter"),))
    assert (refused.update, refused.create, refused.held) == ([], [new], [old])


def test_two_contracts_never_trade_flows():
    old = [has("1", flow="http"), has("2", flow="ssh")]
    made = make([want(flow="ssh too"), want(flow="http too")], old)
    assert (made.update, len(made.create), made.delete) == ([], 2, old)


def test_the_flow_of_a_rule_that_disagrees_stays_watched():
    old = has("1", flow="http")
    new = [want(flow="http", action="redirect"), want(flow="ssh")]
    made = make(new, [old])
    assert (made.update, made.create, made.held) == ([], [new[1]], [old])
    assert not make(new, [old, has("2", flow="ssh")]).pending


def test_a_swap_takes_nothing_from_an_uncovered_port():
    old = [has("1", flow="one"), has("2", flow="two")]
    new = [want(flow="one", order=5), want(flow="two", order=5)]
    refusal = (Uncovered("a", "bad filter"),)
    made = make(new[:1], old, uncovered=refusal)
    assert not made.pending
    assert set(made.held) == set(old)
    assert "keep their action and order" in made.uncovered[1].reason
    assert make(new, old, uncovered=refusal).swap


def test_a_swap_that_loses_frames_goes_last():
    new = [want(flow="less", order=5), want("a", "n", order=5)]
    made = make(new, [has("1"), has("2", "a", "n")])
    assert [swap.news for swap in made.swap] == [[new[1]], [new[0]]]


def test_another_order_is_changed_in_place():
    made = make([want(order=5)], [has("1")])
    assert made.swap == [([], [(has("1"), want(order=5))], [])]


def test_all_of_a_link_are_changed_in_place():
    old = [has("1", flow="one"), has("2", flow="two")]
    new = [want(flow="one", order=5), want(flow="two", order=5)]
    assert make(new, old).swap == [([], [(old[0], new[0]), (old[1], new[1])], [])]


@pytest.mark.parametrize(
    ("contract", "words"),
    [
        (want("m", "m"), "monitor's own"),
        (want("m", "n"), "monitor's own"),
        (want("z"), "no port with this id"),
        (want("b-name"), "name, not its id"),
        (want("b", "m-name"), "name, not its id"),
        (want("b", "z"), "destination's id"),
        (want("b", "x"), "another project's"),
        (want("b", provider=True), "only an admin"),
        (want(order=200), "must agree"),
    ],
)
def test_one_bad_contract_holds_up_no_other(contract, words):
    made = make([contract, want()])
    assert made.create == [want()]
    (uncovered,) = made.uncovered
    assert uncovered.port_id == contract.src_port_id
    assert words in uncovered.reason


def test_where_rules_disagree_what_is_in_force_stays():
    made = make([want(action="redirect"), want()], [has("1")])
    assert not made.pending
    assert len(made.uncovered) == 1


def test_an_uncovered_port_keeps_its_old_contract():
    made = make(
        [], [has("1"), has("2", "b")], uncovered=(Uncovered("a", "bad filter"),)
    )
    assert (made.held, made.delete) == ([has("1")], [has("2", "b")])


def test_a_working_contract_outlives_a_successor_that_does_not_work():
    made = make([want("a", "n")], [has("1"), has("2", "a", "n", status="ERROR")])
    assert made.held == [has("1")]
    assert made.uncovered == [Uncovered("a", "contract 2 is ERROR: why")]


def test_a_port_that_becomes_a_monitor_loses_its_contract():
    made = make([want("a", "b"), want("b", "b")], [has("1", "b")])
    assert made.delete == [has("1", "b")]


def test_error_rows_stop_everything():
    with pytest.raises(plan.ViolationError, match=r"error\(1\)"):
        make([want()], errors=("error(1)",))


def test_across_projects_a_contract_belongs_to_its_source_or_its_provider():
    made = make([], scope=Scope(None, admin=True))
    assert made.project_of(want("x", "x")) == "other"
    assert made.project_of(want("x", "m", provider=True)) == "shop"
