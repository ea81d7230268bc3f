"""A stored policy loses no protection by a slip, and its status stays true."""

import pytest

from tests.service.tenant import body, rule, url

WALL = rule(action="redirect")


@pytest.fixture
def walled(demo):
    ids, web = demo.tagged("ids", "web")
    policy = demo.store(WALL)
    demo.reaches(policy, "ACTIVE", [web])
    return policy, ids, web


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (WALL + ", pubic(port)", "nothing defines the table 'pubic'"),
        (WALL + 'error("stop") :- flowtap:port_tags(_, "web")', 'error("stop")'),
        ("# nothing", "empty"),
    ],
)
def test_a_text_that_could_not_be_applied_is_not_saved(demo, walled, text, words):
    policy, _, _ = walled
    assert words in demo.refused(400, "PUT", url(policy), body(text=text))
    assert demo.read(policy)["text"] == WALL


def test_a_slip_keeps_the_redirect_and_untagging_releases_it(demo, walled):
    policy, ids, web = walled
    kept = demo.owned(policy)
    demo.tag(ids)
    demo.reaches(policy, "DEGRADED", [web], '"ids") fails')
    demo.tag(ids, "ids")
    demo.reaches(policy, "ACTIVE")
    demo.change(policy, text=WALL.replace('"web"', '"wbe"'))
    demo.reaches(policy, "DEGRADED", [web], '"wbe") fails')
    demo.change(policy, text=WALL)
    demo.reaches(policy, "ACTIVE")
    assert demo.owned(policy) == kept
    demo.tag(web)
    demo.reaches(policy, "ACTIVE", [])


def test_a_policy_is_not_active_without_its_service(lab, demo, walled):
    policy, _, web = walled
    lab.service("ftc").kill()
    try:
        demo.reaches(policy, "DEGRADED", saying="stopped reporting", seconds=30)
        [late] = demo.tagged("web")
    finally:
        lab.service("ftc").start()
    demo.reaches(policy, "ACTIVE", [web, late])


def test_a_change_is_followed_without_its_notification(lab, demo, walled):
    policy, _, web = walled
    [late] = demo.ports(1)
    # No notification tells of this, as none would while the broker is down.
    attribute = "(SELECT standard_attr_id FROM ports WHERE id = %s)"
    lab.sql(f"INSERT INTO tags VALUES ({attribute}, 'web')", [late])
    lab.sql(
        "UPDATE standardattributes SET revision_number = revision_number + 1"
        f" WHERE id = {attribute}",
        [late],
    )
    demo.reaches(policy, "ACTIVE", [web, late], seconds=20)
