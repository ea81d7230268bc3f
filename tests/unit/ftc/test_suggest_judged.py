"""Whatever traffic the judge has observed, the suggested policy lets it pass."""

import json

import pytest

from ftc import policy
from ftc.compile import audit
from tests.unit.ftc import store, traffic
from tests.unit.ftc.test_rules_judged import OBSERVE, Blocked, Store
from tests.unit.ftc.test_suggest import permissions


def observations(talks):
    watched = Store(audit.of(store.decide(OBSERVE)))
    for talk in talks:
        talk.play(watched)
    seen = watched.judge.tick(watched.now)
    return "".join(json.dumps(each.to_json()) + "\n" for each in seen)


def lets_pass(text, talks):
    """Returns how many request rules the policy has."""
    assert not policy.from_text(text).warnings
    guarded = Store(store.decide(text))
    for talk in talks:
        talk.play(guarded)
    with pytest.raises(Blocked):
        guarded.sql("shipping", "DROP TABLE mysql.user")
    return len([row for row in permissions(text) if len(row) == 3])


@pytest.mark.parametrize("seed", range(30))
def test_a_suggested_policy_never_blocks_its_traffic(ftc, seed):
    talks = traffic.talks(seed)
    files = {"log": observations(talks), "observe.dl": OBSERVE}
    more, facts = (
        (["--policy", "observe.dl"], store.cloud()) if seed % 2 else ([], None)
    )
    result = ftc("suggest", "log", *more, files=files, facts=facts)
    # It has not kept the promise by reading nothing.
    assert lets_pass(result.out, talks) > 10
