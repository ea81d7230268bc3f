"""What the judge could not see is told once as an alert, and in full to ftc."""

import pytest

from flowtap.monitor.gate.judge.tally import OBSERVATIONS
from tests.harness.court import Court, document, flow, request

ALL = request("http", "*", "/**")


def older(court, ports):
    flows = [flow("out", 3306, src_port=port) for port in ports]
    return [
        court.judge.connect("port", f, court.now, seen_start=False)[1] for f in flows
    ]


def alerts(verdicts):
    return [(a.rule, a.verdict) for verdict in verdicts for a in verdict.alerts]


@pytest.mark.parametrize(
    ("more", "expected", "allowed"),
    [
        ({}, [("unseen", "blocked")], False),
        ({"mode": "audit"}, [("unseen", "logged")], True),
        ({"unseen": "finish"}, [], True),
    ],
)
def test_a_policys_start_raises_at_most_one_alert(more, expected, allowed):
    court = Court()
    made = [flow("out", 80, src_port=port) for port in (1001, 1002)]
    known = [court.judge.connect("port", one, court.now)[0] for one in made]
    verdicts = [verdict for _, verdict in court.load(document(**more))]
    verdicts += older(court, [1003, 1004])
    assert alerts(verdicts) == expected
    assert {verdict.allowed for verdict in verdicts} == {allowed}
    assert [one.stream(True, b"a", court.now).allowed for one in known] == [allowed] * 2
    seen = {(o.violation, o.source_port) for o in court.judge.tick(court.now)}
    assert seen == {("unseen", port) for port in range(1001, 1005)}


def test_a_new_address_raises_no_other_but_a_new_mode_does():
    court = Court(document(mode="audit"))
    verdicts = older(court, [1])
    court.load(document([ALL], mode="audit", services={"peer": ["10.0.0.0/24"]}))
    verdicts += older(court, [2])
    verdicts += [verdict for _, verdict in court.load(document())]
    verdicts += [court.judge.unseen("port", "a stray segment", court.now)]
    assert alerts(verdicts) == [("unseen", "logged"), ("unseen", "blocked")]
    assert [verdict.allowed for verdict in verdicts] == [True] * 2 + [False] * 3


def test_what_is_unreadable_is_observed_without_an_action():
    court = Court(document([ALL], mode="audit"))
    assert court.call("GET /a/../b") is None
    assert court.connect("out", "http").stream(True, b"\x16\x03", court.now).allowed
    seen = {
        (o.protocol, o.action, o.violation, o.count) for o in court.judge.tick(2000)
    }
    assert seen == {(None, None, None, 2), ("http", None, "protocol", 2)}


def test_requests_that_there_is_no_room_for_are_counted():
    court = Court(document([ALL]))
    connection = court.connect("out", "http")
    for _ in range(2):
        for number in range(OBSERVATIONS + 5):
            assert court.http(connection, f"GET /{number}").allowed
            court.answer(connection)
        seen = [o for o in court.judge.tick(court.now) if o.protocol]
        assert len(seen) == OBSERVATIONS + 1
        assert [(o.action, o.count) for o in seen if o.lost] == [(None, 5)]
