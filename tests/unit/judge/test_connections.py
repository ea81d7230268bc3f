"""Connection rules, new rules, audit mode and the bounds on state."""

import pytest

from flowtap.model import rules
from flowtap.model.rules import Direction
from flowtap.monitor.gate.judge import FiveTuple, Judge, PortRules, is_housekeeping
from tests.harness.court import (
    RENT,
    Court,
    Mysql,
    document,
    flow,
    integrity,
    request,
    why,
)

RULES = {
    "version": 1,
    "service": "shop",
    "services": {"db": ["10.0.0.2", "fd00::2"], "lan": ["10.0.0.0/24"]},
    "resolvers": ["10.0.0.53"],
    "connections": [
        {"direction": "in", "protocol": "tcp", "port": [80, 81]},
        {"direction": "out", "peer": "db", "protocol": "tcp", "port": 3306},
        {"direction": "out", "peer": "lan", "protocol": "icmp"},
    ],
}
BILL = request("http", "POST", "/bill", kind="bill")


def connect(court, made, **options):
    return court.judge.connect("port", made, court.now, **options)


@pytest.mark.parametrize(
    ("made", "allowed"),
    [
        (flow("in", 81, peer="192.0.2.1"), True),
        (flow("in", 82), False),
        (flow("in", 80, protocol=17), False),
        (flow("out", 80), False),
        (flow("out", 3306), True),
        (flow("out", 3306, peer="fd00::2"), True),
        (flow("out", 3306, peer="::a00:2"), False),
        (flow("out", 3306, peer="10.0.0.3"), False),
        (flow("in", 3306), False),
        (flow("out", 0, protocol=1, peer="10.0.0.9"), True),
        (flow("out", 0, protocol=47), False),
        (flow("out", 53, protocol=17, peer="10.0.0.53"), True),
        (flow("out", 53, peer="10.0.0.53"), True),
        (flow("out", 53, protocol=17), False),
        (flow("in", 53, protocol=17, peer="10.0.0.53"), False),
    ],
)
def test_what_is_not_listed_is_denied(made, allowed):
    assert connect(Court(RULES), made)[1].allowed is allowed


@pytest.mark.parametrize(
    ("fields", "passes"),
    [
        (("out", 17, "0.0.0.0", 68, "255.255.255.255", 67), True),
        (("in", 17, "10.0.0.2", 67, "10.0.0.1", 68), True),
        (("out", 17, "10.0.0.1", 67, "10.0.0.2", 68), False),
        (("out", 17, "10.0.0.1", 68, "10.0.0.2", 11211), False),
        (("out", 17, "fe80::1", 546, "ff02::1:2", 547), True),
        (("out", 58, "fe80::1", 135, "ff02::1:ff00:2", 0), True),
        (("out", 58, "fe80::1", 128, "fe80::2", 0), False),
        (("out", 2, "10.0.0.1", 0, "224.0.0.22", 0), True),
        (("out", 2, "10.0.0.1", 0, "10.0.0.2", 0), False),
    ],
)
def test_housekeeping(fields, passes):
    assert is_housekeeping(FiveTuple(Direction(fields[0]), *fields[1:])) is passes


def test_an_alert_names_the_narrowest_service():
    (alert,) = connect(Court(RULES), flow("out", 22))[1].alerts
    assert (alert.src_service, alert.dst_service) == ("shop", "db")
    assert (alert.rule, alert.verdict, alert.dst_port) == ("connection", "blocked", 22)
    assert alert.detail == "no rule allows tcp port 22 to 10.0.0.2"


def test_ports_without_rules_allow_and_unknown_ports_deny():
    court = Court()
    assert connect(court, flow("out", 22), seen_start=False)[1].allowed
    assert not court.judge.connect("other", flow("out", 22), 0)[1].allowed


def test_unseen_connections_are_reset_or_finish_either_way_round():
    backwards = flow("out", 3306).reversed()
    assert why(connect(Court(RULES), backwards, seen_start=False)[1])[:6] == "unseen"
    court = Court(document(unseen="finish"))
    connection, verdict = connect(court, backwards, seen_start=False)
    assert verdict.allowed
    assert connection.speaks is None
    assert not connect(court, flow("out", 22), seen_start=False)[1].allowed


def test_all_sets_of_rules_must_allow_and_an_audit_blocks_nothing():
    wide, narrow = document([request("http", "*", "/**")]), document([BILL])
    assert Court(wide, narrow).call("GET /") == "request: no rule allows GET /"
    court = Court(wide, {**narrow, "mode": "audit"})
    verdict = court.http(court.connect("out", "http"), "GET /")
    assert verdict.allowed
    assert [(a.verdict, a.request) for a in verdict.alerts] == [("logged", "GET /")]


def test_an_audit_reads_on_after_what_it_would_block():
    court = Court(document([request("mysql", "select", "dvds")], mode="audit"))
    mysql = Mysql(court)
    for sql in ("HANDLER users OPEN", "SELECT * FROM users", "SELECT * FROM dvds") * 2:
        assert mysql.query(sql) is None
    seen = {(o.action, o.target, o.violation, o.count) for o in court.judge.tick(2000)}
    assert seen == {
        (None, None, None, 1),
        (None, None, "protocol", 2),
        ("select", "store.users", "request", 2),
        ("select", "store.dvds", None, 2),
    }
    assert court.judge.tick(2001) == []


def test_a_connection_that_an_audit_lost_track_of_is_reset_by_enforcement():
    court = Court(document(mode="audit"))
    connection = court.connect("out", "mysql")
    assert connection.refuse("a gap", court.now).allowed
    assert connection.speaks is None
    ((same, verdict),) = court.load(document())
    assert same is connection
    assert why(verdict).startswith("unseen")


def test_a_denial_sticks():
    court = Court(document([BILL]))
    connection = court.connect("out", "http")
    assert not court.http(connection, "GET /").allowed
    assert not court.http(connection, "POST /bill").allowed


def test_new_rules_keep_sessions_and_served_requests():
    reads = request("mysql", "select", "dvds")
    court = Court(document([RENT, BILL, reads]))
    mysql = Mysql(court)
    assert mysql.prepare("SELECT * FROM dvds") is None
    court.serve({"user": "alice"}, "POST /rent", [("X-User", "alice")])
    bound = [integrity("bill", "json:user", "header:x-user")]
    assert court.load(document([RENT, BILL, reads], bound)) == []
    assert mysql.execute() is None
    assert court.call("POST /bill", {"user": "alice"}) is None
    assert court.load(document([RENT, BILL], bound)) == []
    assert "not justified" in court.call("POST /bill", {"user": "alice"})
    assert mysql.execute() == "request: no rule allows select store.dvds"


def test_new_rules_end_only_the_connections_that_they_forbid():
    court = Court(RULES)
    kept, lost = (connect(court, f)[0] for f in (flow("in", 80), flow("out", 3306)))
    ((connection, verdict),) = court.load(
        {**RULES, "connections": RULES["connections"][:1]}
    )
    assert (connection, why(verdict)[:10]) == (lost, "connection")
    assert court.judge.load({}, court.now)[0][0] is kept


def two_tenants():
    judge, parsed = Judge(), [rules.parse(document([request("mysql", "*", "*")]))]
    courts = [Court(), Court()]
    judge.load({"port": PortRules("a", parsed), "other": PortRules("b", parsed)}, 0)
    courts[0].judge = judge
    return courts[0], lambda made: judge.connect("other", made, courts[0].now)


def test_memory_is_bounded_for_one_port_and_given_back():
    court, connect_other = two_tenants()
    unfinished = b"\xff\xff\x0f\0\x03" + b" " * 1_000_000
    for _ in range(2):
        hoard = []
        while not hoard or (cause := hoard[-1].send(unfinished)) is None:
            hoard.append(Mysql(court))
        assert len(hoard) == 34
        assert cause.startswith("limit: the port's open connections")
        assert connect_other(flow("out", 3306))[1].allowed
        for mysql in hoard:
            mysql.connection.close(court.now)


def test_a_syn_costs_names_plus_rules_and_not_their_product():
    compared = []

    class Name(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            compared.append(other)
            return super().__eq__(other)

    services = {Name(n): ["0.0.0.0/0"] for n in range(100)} | {"far": ["::1"]}
    requests = [request("http", "GET", f"/{n}", peer="far") for n in range(100)]
    court = Court(document(requests, services=services))
    compared.clear()
    court.connect("out", "http")
    assert len(compared) <= 200
