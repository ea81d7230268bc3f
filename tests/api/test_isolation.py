"""Address books, and the contracts whose rules the switch enforces."""

import json
import uuid

import pytest

from flowtap import sync
from flowtap.client.api import Client
from flowtap.model import limits
from tests.api.cloud import body, eventually, path
from tests.api.test_races import race
from tests.harness.isolation import document, rule
from tests.harness.waiting import holds

BOOKS = "/flowtap-address-books"
SETS = {"home": ["10.0.0.1"], "db": ["10.0.0.2"], "other": ["10.0.0.3"]}
RULES = document([rule("out", "db", "tcp", 3306)])


def request(**attributes):
    return {"flowtap_address_book": attributes}


class Book:
    def __init__(self, user, sets):
        self.user, self.owner = user, uuid.uuid4().hex
        made = user("POST", BOOKS, request(owner=self.owner, sets=sets))
        self.id = made["flowtap_address_book"]["id"]
        self.path = f"{BOOKS}/{self.id}"

    def show(self):
        return self.user("GET", self.path)["flowtap_address_book"]

    def put(self, **sets):
        return self.user("PUT", self.path, request(sets=sets))["flowtap_address_book"]

    def isolate(self, port_id, **more):
        terms = {"action": "isolate", "owner": self.owner, "rules": RULES}
        return self.user.tap(port_id, None, **terms | more)


@pytest.fixture
def book(demo):
    made = Book(demo, SETS)
    yield made
    for contract in demo.find(f"owner={made.owner}"):
        demo("DELETE", path(contract))
    demo("DELETE", made.path)


def test_an_update_touches_only_the_sets_that_it_names(book):
    first = book.show()
    assert (first["sets"], first["status"]) == (SETS, "ACTIVE")
    assert book.put(db=["10.0.0.2/32"])["revision"] == first["revision"]
    answer = book.put(db=["FD00::0:1", "10.0.0.3"], other=None)
    assert answer["sets"] == {"db": ["10.0.0.3", "fd00::1"]}
    assert answer["revision"] > first["revision"]
    assert book.show()["sets"] == {"home": SETS["home"], **answer["sets"]}


@pytest.mark.parametrize(
    ("sets", "words"),
    [
        ({"new": ["10.0.0.9"], "db": ["10.0.0.1"]}, "in both 'db' and 'home'"),
        ({"a": ["10.0.0.9"], "b": ["10.0.0.9"]}, "in both"),
        ({"new": ["10.0.0.9"], "db": ["nowhere"]}, "sets.db"),
        ({"db ": []}, "no space at either end"),
        ({"db": "10.0.0.9"}, "sets.db"),
        (["db"], "an object"),
    ],
)
def test_a_bad_update_changes_nothing(demo, book, sets, words):
    before = book.show()
    assert words in demo.refused(400, "PUT", book.path, request(sets=sets))
    assert book.show() == before


def test_a_book_is_its_projects_alone(demo, other, reader, book):
    for method, sent in (("GET", None), ("PUT", request(sets={})), ("DELETE", None)):
        other.refused(404, method, book.path, sent)
    assert not other("GET", BOOKS)["flowtap_address_books"]
    assert reader("GET", book.path)
    reader.refused(403, "PUT", book.path, request(sets={}))
    assert book.id in demo.refused(409, "POST", BOOKS, request(owner=book.owner))
    [theirs] = other.ports(1)
    terms = {"action": "isolate", "owner": book.owner, "rules": RULES}
    assert "'db' is not in" in other.cannot_tap(400, theirs, None, **terms)


def test_rules_are_read_with_their_peers_and_can_be_written_back(demo, book):
    contract = book.isolate(*demo.ports(1))
    book.put(db=["10.0.0.2", "10.0.0.8"])
    shown = demo.show(contract)
    services = {"home": SETS["home"], "db": ["10.0.0.2", "10.0.0.8"]}
    assert shown["rules"] == RULES | {"services": services}
    assert shown["revision_number"] == contract["revision_number"]
    query = f"id={contract['id']}&fields=rules_as_written"
    assert demo.find(query) == [{"rules_as_written": RULES}]
    assert "in use" in demo.refused(409, "DELETE", book.path)

    assert demo.edit(contract, rules=shown["rules"])["rules"] == shown["rules"]
    book.put(db=[])
    assert demo.show(contract)["rules"] == shown["rules"]


def test_a_node_gets_only_the_changed_set_and_active_waits_for_it(
    demo, bus, nodes, book
):
    node, [port] = nodes[0], demo.ports(1)
    node.bind(port)
    book.isolate(port)
    [source] = node.pull(port)
    assert source.book_ids == {book.id} and "10.0.0.2" not in repr(source.isolations)

    def news(revision):
        [found] = bus("books", known={book.id: revision})
        return sync.decode(sync.Book, found)

    def holds(revision):
        who = sync.encode(sync.Node(node.host, node.address))
        bus("check_in", node=who, digest="", books={book.id: revision})

    whole = news(0)
    assert whole.is_whole and whole.sets.keys() == SETS.keys()
    holds(whole.revision)
    assert book.put(db=["10.0.0.8"])["status"] == "BUILD"
    change = news(whole.revision)
    assert (change.is_whole, change.sets) == (False, {"db": ("10.0.0.8",)})
    assert node.pull(port)[0].generation == source.generation
    holds(change.revision)
    assert book.show()["status"] == "ACTIVE"
    book.put(other=None)
    assert news(change.revision).is_whole


def test_a_monitor_follows_the_sets_of_its_peers_alone(demo, nodes, book):
    monitor, [port] = demo.monitor(mode="inline"), demo.ports(1)
    member = monitor.add(nodes[0])
    member.report()
    nodes[0].bind(port)
    book.isolate(port, offload=True, **monitor.aim)
    [first] = eventually(member.assignments)
    book.put(other=["10.0.0.9"])
    assert member.assignments() == [first]
    book.put(db=["10.0.0.8"])
    [second] = member.assignments()
    assert second["rules"][0]["services"]["db"] == ["10.0.0.8"]
    assert second["digest"] != first["digest"]


def test_a_monitor_is_sent_each_set_once_and_no_channel_stores_one(
    lab, demo, nodes, book
):
    monitor, ports = demo.monitor(mode="inline"), demo.ports(2)
    member = monitor.add(nodes[0])
    member.report()
    nodes[0].bind(*ports)
    book.put(db=["10.0.0.8"], other=["10.0.0.9"])
    for port in ports:
        book.isolate(port, offload=True, **monitor.aim)
    assert holds(lambda: len(member.assignments()) == 2)
    whole = member.assignments()
    brief = json.dumps(demo("GET", f"{member.path}/assignments?books=true"))
    assert (json.dumps(whole).count("10.0.0.8"), brief.count("10.0.0.8")) == (2, 1)
    assert "10.0.0.9" not in brief
    ids = member.path.split("/")[2::2]
    assert Client(lab.connect("demo")).assignments(*ids)["assignments"] == whole
    stored = lab.sql(
        "SELECT rules FROM flowtap_channels WHERE src_port_id IN %s", [ports]
    )
    assert len(stored) == 2 and "10.0.0.8" not in str(stored)


def test_rules_that_outlast_their_contract_keep_their_addresses(demo, nodes):
    book, monitor, [port] = Book(demo, SETS), demo.monitor(mode="inline"), demo.ports(1)
    member = monitor.add(nodes[0])
    member.report()
    nodes[0].bind(port)
    contract = book.isolate(port, offload=True, **monitor.aim)
    [before] = eventually(member.assignments)
    member.report(loaded=[before])
    nodes[0].confirm(port)
    # Until the node confirms this, it sends the port's frames to the member.
    demo("DELETE", path(contract))
    demo("DELETE", book.path)
    assert member.assignments() == [before]


def test_two_updates_cannot_give_an_address_to_two_services(demo, book):
    for n in range(10, 14):
        calls = [
            ("PUT", book.path, request(sets={f"{name}{n}": [f"10.0.0.{n}"]}))
            for name in "ab"
        ]
        assert sorted(race(demo, *calls)) == [200, 400]


def test_what_the_switch_cannot_do_is_refused(demo, book):
    src, dst = demo.ports(2)
    terms = {"action": "isolate", "owner": book.owner, "rules": RULES}
    speaks = [{"direction": "out", "peer": "db", "port": 3306, "protocol": "mysql"}]
    for more, words in (
        ({"dst_port_id": dst}, "has no destination"),
        ({"rules": None}, "none to enforce"),
        ({"rules": RULES | {"speaks": speaks}}, "reads no request"),
        ({"rules": document([rule("in", "nobody")])}, "'nobody' is not in"),
        ({"flow": "tcp"}, "every frame"),
        ({"direction": "egress"}, "every frame"),
        ({"offload": True}, "only to a redirect"),
    ):
        sent = body(src, None, **terms | more)
        assert words in demo.refused(400, "POST", "/flowtaps", sent)
    made = [book.isolate(src) for _ in range(limits.SOURCE_ISOLATIONS)]
    assert "isolations" in demo.cannot_tap(409, src, None, **terms)
    change = {"flowtap": {"action": "redirect", "dst_port_id": dst}}
    assert "cannot become" in demo.refused(400, "PUT", path(made[0]), change)


def test_a_create_does_not_wait_for_another_monitors(lab, demo):
    busy, free = demo.monitor(), demo.monitor()
    first, second = demo.ports(2)
    demo.tap(first, None, **busy.aim)
    with lab.database() as database:
        database.begin()
        held = "SELECT * FROM flowtap_locks WHERE name = %s FOR UPDATE"
        assert database.cursor().execute(held, [busy.id]) == 1
        reply = demo.send(
            "POST", "/flowtaps", body(second, None, **free.aim), timeout=30
        )
        assert reply.status_code == 201
        database.rollback()
