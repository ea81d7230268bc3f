"""What makes alerts repeats, which go first, and the form of their text."""

import datetime
import functools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowtap.model.alert import printable
from flowtap.server.alerts import folding

NOW = datetime.datetime(2027, 1, 1, 12)
HOUR = datetime.timedelta(hours=1)
ALERT = {
    "project_id": "shop",
    "port_id": "web",
    "rule": "request",
    "verdict": "blocked",
    "severity": "medium",
    "protocol": "tcp",
    "src_service": "web",
    "src_ip": "10.0.0.1",
    "src_port": 40000,
    "dst_service": "",
    "dst_ip": "10.0.0.2",
    "dst_port": 80,
    "request": "GET /",
    "count": 1,
    "first_seen": NOW,
    "last_seen": NOW,
}


@pytest.mark.parametrize(
    ("change", "repeat"),
    [
        ({"src_port": 40001, "count": 7, "severity": "high"}, True),
        ({"src_ip": "10.0.0.9"}, True),
        ({"dst_ip": "10.0.0.9"}, False),
        ({"dst_service": "10.0.0.2"}, False),
        ({"dst_port": 81}, False),
        *(
            ({name: "other"}, False)
            for name in ("project_id", "port_id", "rule", "verdict", "protocol")
        ),
        ({"src_service": "other"}, False),
        ({"request": "get /"}, False),
    ],
)
def test_what_is_a_repeat(change, repeat):
    assert (folding.key(ALERT | change) == folding.key(ALERT)) == repeat


def test_a_late_report_folds_as_if_it_had_come_in_time():
    early = {"first_seen": NOW - HOUR, "last_seen": NOW - HOUR}
    early = ALERT | early | {"src_port": 1, "count": 4, "severity": "high"}
    expected = ALERT | {"first_seen": NOW - HOUR, "count": 5, "severity": "high"}
    expected |= {"peer_port_id": None, "ahead": expected["count"]}
    assert folding.fold(ALERT, early) == folding.fold(early, ALERT) == expected


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ((None, None), (NOW, NOW)),
        ((None, NOW - HOUR), (NOW - HOUR, NOW - HOUR)),
        ((NOW + HOUR, NOW - HOUR), (NOW - HOUR, NOW)),
    ],
)
def test_times_are_in_order_and_not_in_the_future(given, kept):
    alert = folding.dated({"first_seen": given[0], "last_seen": given[1]}, NOW)
    assert (alert["first_seen"], alert["last_seen"]) == kept


def test_the_largest_crowd_loses_its_alerts():
    a, b, c = (folding.Crowd(port, "http", "medium") for port in "abc")
    assert not folding.evicted({a: 5, b: 5}, 10)
    assert not folding.evicted({}, 10)
    assert folding.evicted({a: 3, b: 20}, 10) == {b: 13}
    assert folding.evicted({a: 9, b: 1, c: 7}, 10) == {a: 5, c: 2}


def test_a_scan_evicts_no_graver_alert_of_its_own_port():
    theft, scan = folding.Crowd("a", "mysql", "high"), folding.Crowd("a", "tcp", "low")
    assert folding.evicted({theft: 900, scan: 1024}, 1000) == {scan: 924}


def test_a_flood_of_grave_alerts_leaves_room_for_others():
    flood, lone = folding.Crowd("a", "http", "high"), folding.Crowd("b", "x", "medium")
    assert folding.evicted({flood: 2000, lone: 1}, 1000) == {flood: 1001}


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.integers(0, 0x10FFFF) | st.integers(0, 255)), st.integers(4, 40))
def test_any_text_becomes_one_short_harmless_line(codes, most):
    shown = printable("".join(map(chr, codes)), most)
    assert shown.isprintable() and len(shown) <= most
    assert all(len(char.encode()) <= 3 for char in shown)
    assert printable(shown, most) == shown


def test_text_stays_readable():
    assert printable("GET /café?q=日本 \\x") == "GET /café?q=日本 \\x"
    assert printable("\x1b[2J\r\n\x9b\u202e\udcff") == r"\x1b[2J\r\n\x9b\u202e\udcff"
    assert printable("a" * 11, 10) == "aaaaaaa..."


@pytest.mark.parametrize(("reports", "count"), [("ab", 1), ("aabbb", 3), ("abbaa", 3)])
def test_what_an_engine_finds_at_both_ends_counts_once(reports, count):
    hit = ALERT | {"rule": "signature 1: x", "count": 1}
    alerts = [hit | {"port_id": port} for port in reports]
    folded = functools.reduce(folding.fold, alerts)
    assert len({folding.key(each) for each in alerts}) == 1
    assert [folded[n] for n in ("count", "port_id", "peer_port_id")] == [
        count,
        "a",
        "b",
    ]
