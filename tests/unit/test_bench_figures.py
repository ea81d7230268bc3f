"""The benchmarks' statistics."""

import itertools

import pytest

from tests.bench.figures import FEWEST_ROUNDS, Figure, interleave, interval, typical


def test_each_round_has_every_variant_once_and_all_orders_occur():
    clock = itertools.count()
    variants = dict.fromkeys("abc", lambda: {"at": next(clock) % 3})
    rounds = zip(*interleave(variants, 100)["at"].values(), strict=True)
    assert set(rounds) == set(itertools.permutations(range(3)))


def test_slow_rounds_and_one_disturbed_sample_leave_the_typical_ratio_alone():
    found = typical({"a": [9, 18, 9, 1, 18], "b": [10, 20, 10, 20, 20]})
    assert found["a"] / found["b"] == pytest.approx(0.9)


@pytest.mark.parametrize(
    ("count", "low", "high", "confidence"),
    [(1, 1, 1, 0), (3, 1, 3, 0.75), (9, 2, 8, 0.961), (20, 6, 15, 0.959)],
)
def test_the_interval_is_that_of_the_sign_test(count, low, high, confidence):
    found = interval(range(count, 0, -1))
    assert found == (low, high, pytest.approx(confidence, abs=0.001))


@pytest.mark.parametrize(
    ("target", "verdict"),
    [
        ({"least": 0.5}, "met"),
        ({"least": 0.7}, "undecided"),
        ({"least": 1}, "missed"),
        ({"most": 1}, "met"),
        ({"most": 0.4}, "missed"),
        ({}, ""),
    ],
)
def test_rounds_are_paired_and_only_a_whole_interval_decides(target, verdict):
    figure = Figure("rate", "", [1, 80, 9] * 2, "peer", [2, 100, 10] * 2, **target)
    assert figure.values == [0.5, 0.8, 0.9] * 2
    assert figure.verdict == verdict


@pytest.mark.parametrize(("most", "verdict"), [(2, "met"), (0, "missed")])
def test_too_few_rounds_decide_nothing_but_a_count(most, verdict):
    assert Figure("", "", [1] * (FEWEST_ROUNDS - 1), most=most).verdict == "undecided"
    assert Figure("", "", [1] * FEWEST_ROUNDS, most=most).verdict == verdict
    assert Figure("", "", [1], most=most, is_count=True).verdict == verdict
