"""Compiled and suggested policies, before the monitor's own judge."""

import contextlib
import itertools
import json
import types
from pathlib import Path

import pytest
from pika.spec import Basic, Queue

from flowtap.model import rules
from flowtap.model.rules import Direction
from flowtap.monitor.gate.judge import FiveTuple, Judge, PortRules
from ftc.compile import audit
from tests.harness.court import PORTS, Court, Mysql, why
from tests.unit.ftc import store
from tests.unit.ftc.samples import POLICIES
from tests.unit.judge.test_amqp import Amqp, method, publish

OBSERVE = (POLICIES / "observe.dl").read_text() + "".join(
    f'part("{name}") listens("{name}", "http", 80)\n' for name in store.PARTS[:6]
)
OBSERVE += 'part("queue") listens("queue", "amqp", 5672)'
OBSERVE += ' listens("queue", "redis", 6379) listens("database", "postgres", 5432)'


class Blocked(Exception):
    pass


def passes(cause):
    if cause:
        raise Blocked(cause)


class Both:
    """A connection, as the monitors of its two ends judge it."""

    def __init__(self, ends):
        self.ends = ends

    @property
    def wants_body(self):
        return any(end.wants_body for end in self.ends)

    def __getattr__(self, name):
        def call(*arguments):
            for end in self.ends:
                verdict = getattr(end, name)(*arguments)
                passes(why(verdict))
            return verdict

        return call


class Store(Court):
    """The application's traffic. ``only`` leaves the other ends unwatched."""

    def __init__(self, said, only=tuple(Direction)):
        self.judge, self.now, self.only = Judge(), 1000.0, only
        self.numbers = itertools.count(40000)
        ports = {
            c.src_port_id: PortRules("shop", [rules.parse(json.loads(c.rules))])
            for c in said.without_books(said.owners).contracts
        }
        self.protected = set(ports)
        self.judge.load(ports, self.now)

    def dial(self, client, server, protocol, server_port=None):
        """With a port, the protocol is the number of an IP protocol."""
        if server_port is None:
            protocol, server_port = 6, PORTS[protocol]
        source, target = (store.ADDRESSES.get(end, end) for end in (client, server))
        number, ends = next(self.numbers), []
        for port, direction in ((client, Direction.OUT), (server, Direction.IN)):
            if port in self.protected and direction in self.only:
                flow = FiveTuple(
                    direction, protocol, source, number, target, server_port
                )
                connection, verdict = self.judge.connect(port, flow, self.now)
                passes(why(verdict))
                ends.append(connection)
        return Both(ends)

    def _toward(self, client, server):
        def connect(_, protocol):
            return self.dial(client, server, protocol)

        return types.SimpleNamespace(now=self.now, connect=connect)

    @contextlib.contextmanager
    def serving(self, client, server, line, **body):
        connection = self.dial(client, server, "http")
        self.http(connection, line, body)
        yield
        self.answer(connection)

    def ask(self, client, server, line, **body):
        with self.serving(client, server, line, **body):
            pass

    def sql(self, client, statement):
        Mysql(self._toward(client, "database")).query(statement)

    def broker(self, client):
        return Amqp(self._toward(client, "queue"))

    def renting(self, user="alice"):
        return self.serving(
            "203.0.113.9", "contract-update", "POST /rentals", user=user, dvd=7
        )

    def charging(self, user):
        return self.serving(
            "contract-update", "user-update", "POST /charges", user=user
        )

    def bill(self, user):
        self.sql("user-update", f"UPDATE users SET due = due + 3 WHERE name = '{user}'")

    def charge(self, user):
        with self.charging(user):
            self.bill(user)

    def honest_day(self, user):
        customer, order = f"198.51.100.{len(user)}", {"user": user, "dvd": 7}
        with self.serving(customer, "user-create", "POST /users", name=user):
            self.sql("user-create", f"INSERT INTO users (name) VALUES ('{user}')")
        with self.renting(user):
            self.charge(user)
            self.broker("contract-update").send(*publish("rentals", body=order))
        worker = self.broker("dvd-update").consume()
        delivery = method(Basic.Deliver("tag", 1, False, "rentals", ""))
        worker.send(delivery, *publish("", body=order)[1:], from_client=False)
        self.sql("dvd-update", f"UPDATE dvds SET renter = '{user}' WHERE id = 7")
        self.ask("dvd-update", "shipping", "POST /shipments", **order)
        worker.send(method(Basic.Ack(1)))
        with self.serving(customer, "dvd-return", "POST /returns", **order):
            with self.serving("dvd-return", "user-update", "POST /credits", user=user):
                self.bill(user)
            with self.serving("dvd-return", "dvd-update", "POST /restocks", dvd=7):
                self.sql("dvd-update", "UPDATE dvds SET renter = NULL WHERE id = 7")


# Each with the rule that stops it.
REACHING = [
    ("connection", lambda s: s.sql("shipping", "SELECT 1")),
    ("connection", lambda s: s.sql("dvd-return", "SELECT 1")),
    ("connection", lambda s: s.broker("shipping").consume()),
    # 0.0.0.0/0 must not make a customer of a service.
    ("connection", lambda s: s.ask("shipping", "contract-update", "POST /rentals")),
    ("request", lambda s: s.sql("user-create", "SELECT * FROM users")),
    ("request", lambda s: s.sql("user-update", "UPDATE dvds SET renter = 'x'")),
    ("request", lambda s: s.broker("contract-update").consume()),
    ("request", lambda s: s.ask("dvd-return", "user-update", "POST /charges")),
]


def bills_bob(s):
    with s.renting():
        s.charge("bob")


def bills_twice(s):
    with s.renting():
        s.charge("alice")
        s.charge("alice")


def writes_bobs_row(s):
    with s.renting(), s.charging("alice"):
        s.bill("bob")


HIJACKING = [
    *(("integrity", each) for each in (bills_bob, bills_twice, writes_bobs_row)),
    ("integrity", lambda s: s.charge("alice")),
    ("request", lambda s: s.sql("user-create", "INSERT INTO users (name) VALUES (1)")),
]


def stops(said, attacks, **options):
    for rule, attack in attacks:
        with pytest.raises(Blocked, match=f"^{rule}: "):
            attack(Store(said, **options))


def test_the_stores_policy_stops_the_attacks_and_nothing_else():
    said = store.decide()
    Store(said).honest_day("alice")
    stops(said, REACHING + HIJACKING)
    for end in Direction:
        stops(said, REACHING, only=[end])
    for _, attack in REACHING + HIJACKING:
        attack(Store(audit.of(said)))


@pytest.mark.parametrize("with_policy", [True, False])
def test_a_suggested_policy_passes_its_traffic_and_stops_attacks(ftc, with_policy):
    def traffic(application, first):
        for n in range(first, first + 12):
            application.honest_day("u" * n)
            application.ask("dvd-update", "shipping", f"GET /parcels/{n}")
        application.broker("dvd-update").send(method(Queue.Declare(queue="")))

    watched = Store(audit.of(store.decide(OBSERVE)))
    traffic(watched, 1)
    seen = watched.judge.tick(watched.now)
    log = "".join(json.dumps(each.to_json()) + "\n" for each in seen)
    words = ["suggest", "log", "-o", "new.dl"]
    files = {"log": log, "observe.dl": OBSERVE}
    if with_policy:
        result = ftc(*words, "--policy", "observe.dl", files=files, facts=store.cloud())
    else:
        result = ftc(*words, files=files)
    assert (result.status, result.err) == (0, "")

    said = store.decide(Path("new.dl").read_text())
    traffic(Store(said), 1)
    traffic(Store(said), 20)
    stops(said, REACHING)
    words = "suggest", "log", "--policy", "new.dl", "--compare"
    assert "0 missing, 0 excess, 0 violated" in ftc(*words, facts=store.cloud()).out


def test_a_tag_shuts_a_port_in_and_its_removal_releases_it():
    text = Path(__file__).with_name("quarantine.dl").read_text()
    tagged = store.decide(text, store.cloud(tags={"shipping": "quarantine"}))
    assert [contract.src_port_id for contract in tagged.contracts] == ["shipping"]
    site = Store(tagged)
    site.dial("10.1.0.5", "shipping", 6, 22)
    for ends in (("10.1.0.6", "shipping"), ("shipping", "10.1.0.5")):
        with pytest.raises(Blocked, match=r"^connection: "):
            site.dial(*ends, 6, 22)
    assert not store.decide(text).contracts
