"""Evaluation in a child process."""

import pytest

from ftc import policy, sandbox
from ftc.compile import verdict
from ftc.engine.limits import Limits
from ftc.errors import FtcError, LimitError
from ftc.language.diagnostics import PolicyError
from tests.unit.ftc.samples import POLICIES, SHOP

NUMBERS = {"n": [(n,) for n in range(3000)]}


def decide(text, facts=NUMBERS, limits=sandbox.TENANT_LIMITS):
    return sandbox.decide(policy.from_text(text), facts, {"policy": "id"}, limits)


def test_the_child_gives_the_same_verdict():
    text = (POLICIES / "graded-response.dl").read_text() + "warning(1.0)"
    said = decide(text, SHOP)
    assert said == verdict.decide(policy.from_text(text), SHOP, {"policy": "id"})
    assert {contract.owner for contract in said.contracts} == {"id"}


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("error(a, b) :- n(a), n(b)", "9,000,000 rows"),
        ("error(0) error(b) :- error(a), plus(a, 1, b)", "100,000 rounds"),
        (
            'error(s) :- n(a), n(b), lt(b, 9), plus(a, 20000, c), mul("xy", c, t),'
            ' pack_date(t, b, "", s)',
            "memory limit of 256 MB",
        ),
    ],
)
def test_a_runaway_is_refused_at_its_rule(rule, words):
    with pytest.raises(PolicyError, match=words) as refusal:
        decide("\n" + rule)
    assert refusal.value.errors[0].line == 2


def test_too_many_contracts():
    text = 'execute[flowtap:tap(a, "m", "", "forward")] :- n(a)'
    with pytest.raises(LimitError, match="3,000 contracts"):
        decide(text, limits=Limits(contracts=100))


def test_the_kernel_stops_what_the_meter_cannot_see():
    # One call of the regex engine, linear in a product of two large lengths.
    regex = "(?:[ab]*a[ab]{900})" * 6 + "c"
    noise = "".join(f"{n * n * 2654435761 % 2**32:b}" for n in range(30_000))
    facts = {"t": [(noise.translate({48: "a", 49: "b"}) * 8,)]}
    text = f'error(z) :- t(x), validate_string("{regex}", 0, 0, 0, x, z)'
    with pytest.raises(LimitError, match="time limit"):
        decide(text, facts, Limits(seconds=0.5))


def test_a_missing_table_is_an_error_there_too():
    with pytest.raises(FtcError, match="lack nova:tags"):
        decide("error(t) :- nova:tags(_, t)")
