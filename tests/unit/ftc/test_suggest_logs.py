"""``ftc suggest`` counts each event once, and says what its logs do not show."""

import json
import re
from pathlib import Path

import pytest

from tests.unit.ftc import store
from tests.unit.ftc.test_suggest import SERVICES, ZEEK, permissions, seen, suggest

ENDS = "dvd-update", "shipping"
GET = seen(*ENDS, request="http GET /a")


def counts(text):
    return re.findall(r"(?m)^may_.*# seen (once|\d+)", text)


def test_a_request_between_two_watched_ports_is_seen_once(ftc):
    log = Path(__file__).with_name("eve-one-request.json")
    assert counts(ftc("suggest", log).out) == ["once", "once"]
    twice = ftc("suggest", "log", files={"log": log.read_text() * 2})
    assert counts(twice.out) == ["2", "2"]


def test_each_server_of_a_service_adds_to_the_count(ftc):
    record = {"event_type": "http", "http": {"url": "/a", "http_method": "GET"}}
    record |= {"src_ip": "192.0.2.1", "dest_port": 80}
    log = "".join(
        json.dumps(record | {"dest_ip": store.ADDRESSES[name], "port_id": name}) + "\n"
        for name in ENDS
    )
    text = 'service("web", "dvd-update") service("web", "shipping")'
    assert counts(suggest(ftc, log, text=text).out) == ["2", "2"]


def test_ends_and_engines_that_disagree_on_a_request_count_it_once(ftc):
    request = {"request": "http GET /caf\xe9", "quirks": ["url_override"]}
    log = seen(*ENDS, **request) + seen(*ENDS, **request, at="out", violation="request")
    out = suggest(ftc, log + ZEEK).out
    assert counts(out) == ["once", "once"]
    assert (*ENDS, "GET /caf\xe9 with url_override") in permissions(out)


@pytest.mark.parametrize(
    "older",
    [
        seen(*ENDS, violation="unseen", source_port=40000),
        seen(*ENDS[::-1], 40000, violation="unseen", source_port=80),
        "#fields\tid.orig_h\tid.orig_p\tid.resp_h\tid.resp_p\tproto\tconn_state\thistory\n"
        "10.0.0.16\t80\t10.0.0.14\t40000\ttcp\tOTH\tDa\n",
    ],
)
def test_an_older_connection_is_allowed_and_named(ftc, older):
    result = suggest(ftc, older)
    assert permissions(result.out) == {(*ENDS, "tcp", 80)}
    assert '("dvd-update" to "shipping": tcp/80) began before' in result.err
    assert "FORBIDDEN" not in result.out
    # Once its client has connected again, the port is read.
    result = suggest(ftc, older + GET)
    assert permissions(result.out) == {(*ENDS, "http", 80), (*ENDS, "GET /a")}
    assert "# These connections began before" in result.out
    assert "began before" in suggest(ftc, older, "--compare").err


def test_no_rule_is_guessed_where_either_end_may_be_the_server(ftc):
    result = suggest(
        ftc, GET + seen(*ENDS, 50000, violation="unseen", source_port=40000)
    )
    assert len(permissions(result.out)) == 2 and "no rule can name 1" in result.err


@pytest.mark.parametrize("rule", ["protocol", "limit"])
def test_a_port_with_unreadable_traffic_goes_unread(ftc, rule):
    log = GET + seen(*ENDS, protocol="http", violation=rule)
    result = suggest(ftc, log + seen(*ENDS, 81, "http GET /b"))
    assert permissions(result.out) == {
        (*ENDS, "tcp", 80),
        (*ENDS, "http", 81),
        (*ENDS, "GET /b"),
    }
    assert '# may_request("dvd-update", "shipping", "GET /a")' in result.out
    assert "could not be read" in result.err and "nothing is read" in result.err


def test_integrity_rules_are_not_given_up_for_unreadable_traffic(ftc):
    ends = "contract-update", "user-update"
    result = suggest(
        ftc, seen(*ends, protocol="http", violation="protocol"), text=store.TEXT
    )
    assert (*ends, "http", 80) in permissions(result.out)
    assert "still blocked" in result.err


def test_requests_that_the_monitor_did_not_log_are_told_of(ftc):
    result = suggest(ftc, GET + seen(*ENDS, protocol="http", lost=True, count=9))
    assert permissions(result.out) == {(*ENDS, "http", 80), (*ENDS, "GET /a")}
    assert "than the monitor logs" in result.err


def test_more_rules_than_a_contract_holds_become_a_connection_rule(ftc):
    names = (f"{n:b}".translate({48: "x", 49: "y"}) for n in range(4100))
    log = "".join(seen(*ENDS, request=f"http GET /{name}") for name in names)
    result = suggest(ftc, log)
    assert permissions(result.out) == {(*ENDS, "tcp", 80)}
    assert "nothing is read" in result.err


def test_without_a_policy_two_crowds_do_not_claim_the_same_addresses(ftc):
    log = "".join(
        seen(f"192.0.{network}.{n}", "shipping", peer=name)
        for network, name in enumerate(("office", "world", None))
        for n in range(10 + network)
    )
    out = ftc("suggest", "log", files={"log": log}).out
    assert out.count("0.0.0.0/0") == 1 and store.decide(out).contracts


def test_a_rule_for_every_name_is_pointed_out(ftc):
    result = suggest(ftc, seen("dvd-update", "queue", 5672, "amqp purge *"))
    assert 'every name: may_request("dvd-update", "queue", "purge *")' in result.err


def test_a_policy_says_when_it_rests_on_an_engines_log(ftc):
    assert "show no headers" in suggest(ftc, ZEEK).out
    assert "show no headers" not in suggest(ftc, ZEEK + GET).out


PUBLIC = SERVICES + 'service("all", "0.0.0.0/0")'


@pytest.mark.parametrize("text", [SERVICES, PUBLIC])
@pytest.mark.parametrize(
    ("port", "request_"), [(80, "http GET /a"), (3306, "mysql SELECT store.dvds")]
)
def test_a_scanner_does_not_turn_the_publics_rules_off(ftc, text, port, request_):
    protocol, rule = request_.split(" ", 1)
    log = "".join(seen(f"203.0.113.{n}", "shipping", port, request_) for n in range(9))
    scan = {"protocol": protocol, "violation": "protocol", "count": 999}
    result = suggest(ftc, log + seen("192.0.2.1", "shipping", port, **scan), text=text)
    ends = "all" if text is PUBLIC else "anyone", "shipping"
    assert permissions(result.out) == {(*ends, protocol, port), (*ends, rule)}
    assert f'# may_connect("{ends[0]}", "shipping", "tcp", {port})' in result.out
    assert "stay blocked" in result.err


@pytest.mark.parametrize(
    ("served", "is_read"),
    [
        (seen("192.0.2.1", ENDS[0], 443), True),
        (
            seen("192.0.2.1", ENDS[0], request="http GET /a")
            + seen("192.0.2.1", ENDS[0], protocol="http", violation="protocol"),
            True,
        ),
        # All that reached it was read, so the rest is its own.
        (seen("192.0.2.1", ENDS[0], request="http GET /a"), False),
    ],
)
def test_nor_those_behind_a_proxy(ftc, served, is_read):
    log = served + GET + seen(*ENDS, protocol="http", violation="protocol")
    sql = ENDS[0], "database", 3306
    log += seen(*sql, "mysql select a.b") + seen(*sql, violation="protocol")
    found = permissions(suggest(ftc, log).out)
    assert ((*ENDS, "tcp", 80) not in found) is ((*ENDS, "GET /a") in found) is is_read
    assert (*sql[:2], "tcp", 3306) in found


def test_nor_behind_one_that_is_not_watched(ftc):
    ends = "192.0.2.1", "shipping"
    log = seen(*ends, request="http GET /a")
    log += seen(*ends, protocol="http", violation="limit")
    assert permissions(suggest(ftc, log).out) == {
        (*ends, "http", 80),
        (*ends, "GET /a"),
    }


def test_the_publics_websockets_and_http2_get_rules_from_an_engines_log(ftc):
    record = {"event_type": "http", "src_ip": "192.0.2.1", "dest_port": 80}
    record |= {"dest_ip": store.ADDRESSES["shipping"]}
    log = "".join(
        json.dumps(record | {"http": {"http_method": "GET", **http}}) + "\n"
        for http in (
            {"url": "/live", "status": 101},
            {"url": "/a", "version": "2"},
            {"url": "/../etc/passwd"},
        )
    )
    found = permissions(suggest(ftc, log, text=PUBLIC).out)
    assert {row[2] for row in found} == {"http", "websocket /live", "GET /a"}
