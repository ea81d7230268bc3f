"""The benchmarks' statistics."""

import itertools

import pytest

from tests.bench.figures import Figure, interleave, interval


def test_each_round_begins_with_another_variant():
    clock = itertools.count()
    variants = dict.fromkeys("abc", lambda: {"at": next(clock)})
    assert interleave(variants, 3) == {
        "at": {"a": [0, 5, 7], "b": [1, 3, 8], "c": [2, 4, 6]}
    }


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
    figure = Figure("rate", "", [1, 80, 9], "peer", [2, 100, 10], **target)
    assert figure.values == [0.5, 0.8, 0.9]
    assert figure.verdict == verdict
