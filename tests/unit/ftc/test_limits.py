"""Policies that would never end are refused, at the rule that is to blame."""

import pytest

from ftc.engine.limits import Limits
from ftc.language.diagnostics import PolicyError
from tests.unit.ftc.samples import errors, rows

NUMBERS = {"n": [(n,) for n in range(3000)]}


@pytest.mark.parametrize(
    ("rule", "limits", "words"),
    [
        ("out(a, b) :- n(a), n(b)", Limits(), "a join would make 9,000,000 rows"),
        ("out(b) :- out(a), plus(a, 1, b)", Limits(rounds=500), "500 rounds"),
        ("out(b) :- out(a), plus(a, 1, b)", Limits(rows=500), "500 rows"),
        ("out(b) :- out(a), plus(a, 1, b)", Limits(seconds=0.01), "time limit"),
        ("out(b) :- out(a), mul(a, a, b)", Limits(), "1,000 digits"),
        ('out(b) :- mul("ab", 99999999999999999999, b)', Limits(), "65,536 char"),
        ('out(b) :- out(a), pack_date(a, a, "", b)', Limits(), "65,536 char"),
        (
            'out(z) :- concat("(", "?=x)", r), validate_string(r, 0, 0, 0, "", z)',
            Limits(),
            "RE2 refuses",
        ),
    ],
)
def test_runaway(rule, limits, words):
    start = "out(2, 2)" if "out(a, b)" in rule else "out(2)"
    with pytest.raises(PolicyError) as refusal:
        rows(f"{start}\n{rule}", "out", NUMBERS, limits)
    (error,) = refusal.value.errors
    assert error.line == 2
    assert words in error.message


def test_a_regex_that_backtracks_forever_elsewhere_just_fails():
    text = f'out :- validate_string("(a+)+$", 0, 0, 0, "{"a" * 5000}!", "")'
    assert rows(text) == set()


def test_tables_that_are_only_tested_are_not_multiplied():
    text = "out(a) :- n(a), n(b), n(c), lt(a, 2)"
    assert rows(text, "out", NUMBERS, Limits(rows=3000)) == {(0,), (1,)}


def test_tests_come_before_a_product():
    text = "out(a, b) :- n(a), n(b), lt(a, b), gt(a, 2996), gt(b, 2997)"
    assert len(rows(text, "out", NUMBERS, Limits(rows=10))) == 3


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("#" * 2**20 + "\n", "limit of 1 MiB"),
        ("p :- " + ", ".join(["q"] * 101), "100 conditions"),
        ("p(" + "1, " * 100 + "1)", "100 columns"),
        ("p(x)\n" * 200, "too many errors"),
        (
            "name: p\nrules:\n- &a {rule: p." + " " * 9000 + ";}\n" + "- *a\n" * 9,
            "alias",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_oversized_text(text, words):
    assert words in errors(text, "p")[-1].message
