"""``ftc suggest``: reading logs, generalising, comparing and drawing."""

import gzip
import itertools
import json
import random
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from flowtap.model.rules import Protocol
from ftc import policy
from ftc.compile.rules import requests
from ftc.compile.rules.requests import Request
from ftc.drawing import layout
from ftc.language.program import Table
from ftc.suggest import generalise, graph
from ftc.suggest.logs import End, Seen
from ftc.suggest.usage import Usage
from ftc.suggest.writer import Suggestion
from tests.unit.ftc import store

NAMES = [first + last for first in ("ann", "bob", "cy", "di") for last in "wxyz"]
UUID = "0b9e54c1-73f0-4c55-8f0d-6a8f0f9f2b11"
SERVICES = "service(tag, port) :- flowtap:port_tags(port, tag)\n"


def seen(client, server, port=80, request=None, at="in", **more):
    """An observation at the server, or with ``at="out"`` at the client."""
    own, peer = (server, client) if at == "in" else (client, server)
    record = {"ts": 1, "port_id": own, "service": own, "direction": at}
    record |= {"peer_address": store.ADDRESSES.get(peer, peer), "transport": "tcp"}
    record |= {"peer": peer if peer in store.ADDRESSES else None, "port": port}
    if request:
        keys = "protocol", "action", "target"
        record |= dict(zip(keys, request.split(" ", 2), strict=True))
    return json.dumps(record | more) + "\n"


def permissions(text):
    facts = policy.from_text(text, "p").facts
    tables = (Table("p", name) for name in ("may_connect", "may_request"))
    return {row for table in tables for row, _ in facts.get(table, ())}


def suggest(ftc, log, *more, text=SERVICES):
    files = {"log": log, "now.dl": text}
    words = "suggest", "log", "--policy", "now.dl", *more
    result = ftc(*words, files=files, facts=store.cloud())
    assert result.status == 0, result.err
    return result


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["/users/7"], ["/users/{id}"]),
        (["/u/1/dvds/0b9e54c1-73f0-4c55-8f0d-6a8f0f9f2b11"], ["/u/{id}/dvds/{id2}"]),
        (["/img/9f86d081884c.png", "/img/logo.png"], ["/img/logo.png", "/img/{id}"]),
        ([f"/v2/{UUID}/servers", f"/{UUID}"], ["/v2/{id}/servers", f"/{UUID}"]),
        (
            ["/mugs/blue-mug/", "/mugs/big-cup/", "/mugs/a-b/", "/mugs/x/"],
            ["/mugs/{id}/"],
        ),
        (["/users/reset-password", "/users/change-email"], None),
        (["/auth/sign-in", "/auth/sign-out", "/auth/sign-up"], None),
        (["/p/7-blue-mug", "/o/ORD-1042"], ["/p/{id}", "/o/{id}"]),
        (["/c/cus_9s6XKzkNRiz8i3", "/u/ann@example.org"], ["/c/{id}", "/u/{id}"]),
        (
            ["/css/base.5af66c1b1797.css", "/js/main.8f3a2b1c.chunk.js"],
            ["/css/{id}", "/js/{id}"],
        ),
        (["/assets/index-BxK3j9aZ.js"], ["/assets/{id}"]),
        (["/js/jquery-3.7.1.min.js", "/js/date-calendar.js", "/i/logo@2x.png"], None),
        (["/tags/C#", "/a/50%/b", "/q/*"], ["/tags/{id}", "/a/{id}/b", "/q/{id}"]),
        (["/a" + "/long" * 60], ["/a" + "/long" * 14 + "/**"]),
        (["/v1/x", "/api/2/x", "/404", "/oauth2/token", "/x/feedface", "/x/"], None),
        ([f"/users/{name}" for name in NAMES[:5]], None),
        ([f"/users/{name}" for name in NAMES], ["/users/{id}"]),
        ([f"/{name}" for name in NAMES], None),
        ([f"/api/v1/{name}" for name in NAMES], None),
        (
            ["/users/admin/reset", *(f"/users/{name}/profile" for name in NAMES)],
            ["/users/admin/reset", "/users/{id}/profile"],
        ),
        ([f"/u/{name}/dvd/x{name}" for name in NAMES], ["/u/{id}/dvd/{id2}"]),
        (
            [f"/u/{name}/dvd/{n % 3}" for n, name in enumerate(NAMES)],
            ["/u/{id}/dvd/{id2}"],
        ),
    ],
)
def test_ids_are_generalised_and_operations_are_not(paths, expected):
    found = generalise.patterns(Request(Protocol.HTTP, "get", path) for path in paths)
    assert {pattern.target for pattern in found.values()} == set(expected or paths)


@pytest.mark.parametrize(
    ("protocol", "name", "expected"),
    [
        ("amqp", "amq.gen-JzTY20BRgKO", "amq.gen-*"),
        ("amqp", "amq.gen-", "amq.gen-*"),
        ("amqp", "reply_9f86d081884c7d659a2f", "reply_*"),
        ("amqp", f"celeryev.{UUID}", "celeryev.*"),
        ("amqp", f"{UUID}.reply.celery.pidbox", "*.reply.celery.pidbox"),
        ("amqp", "celery@web-1.example.org.celery.pidbox", "celery@*.celery.pidbox"),
        ("amqp", "mail@7f3a9c.dq2", "mail@*.dq2"),
        ("amqp", UUID, "*-*-*-*-*"),
        ("amqp", "orders.anonymous.Zx-9_kQ1TfOa", "orders.anonymous.*"),
        ("amqp", "amq.rabbitmq.reply-to.g1h2AA==.x/y", "amq.rabbitmq.reply-to.*"),
        ("amqp", "worker.31337.results", "worker.*.results"),
        ("amqp", 'a "b" it\'s\n', "a*b*it*s*"),
        *(("amqp", name, name) for name in ("orders-2", "celeryev", "s3.v2", "12345")),
        ("mysql", "shop.events_2027_01_31", "shop.events_*"),
        ("mysql", "shop.log_20270131_old", "shop.log_*_old"),
        ("mysql", "shop.sales_2027q1", "shop.sales_*"),
        ("mysql", "shop.tmp_k3x9", "shop.tmp_*"),
        ("mysql", f"shop.import_{UUID.replace('-', '_')}", "shop.import_*"),
        ("mysql", "tenant_10442.users", "tenant_*.users"),
        *(
            ("mysql", f"shop.{name}", f"shop.{name}")
            for name in ("oauth2_token", "tmp_users", "sha256_sums", "2027", "a b")
        ),
    ],
)
def test_only_the_generated_part_of_a_name_is_generalised(protocol, name, expected):
    [pattern] = generalise.patterns(
        [Request(Protocol(protocol), "delete", name)]
    ).values()
    assert pattern.target == expected


HOSTILE = st.lists(
    st.sampled_from([*"/*{}\"'\\\n#%. )a", "**", "\u2028", "\0", "\udc80", "</svg>"]),
    max_size=6,
).map("".join)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(Protocol), st.sampled_from(["get", "delete", "*"]), HOSTILE, HOSTILE
)
@example(Protocol.HTTP, "get", "**", "a")
@example(Protocol.HTTP, "get", 'x") may_connect("a", "b", "*", "*") p("', "a")
def test_observed_text_stays_text(protocol, verb, target, name):
    request = Request(protocol, verb, "/" * (protocol == "http") + target)
    ends = End("10.0.0.1", f"c{name}"), End(None, "s", "port")
    traffic = {Seen("in", *ends, "tcp", 80, *request): 1}
    text = Suggestion(Usage(traffic, None, apart=True), None).text("guard")
    assert len(permissions(text)) <= 2
    for row in permissions(text):
        assert row[:2] == (f"c{name}", "s")
        if row[2:] not in ((protocol, 80), ("tcp", 80)):
            assert any(rule.matches(request) for rule in requests.read(row[2]))
    link = graph.Link(name, target, graph.Standing.VIOLATION, target, (name,))
    drawn = ElementTree.fromstring(graph.svg(graph.Graph([], [link], name)).encode())
    tags = {element.tag.partition("}")[2] for element in drawn.iter()}
    assert tags == {"svg", "title", "rect", "text", "g", "path"}


def test_strangers(ftc):
    log = [seen(f"203.0.113.{n}", "shipping") for n in range(20)]
    log += [seen("192.0.2.1", "shipping", 22), seen("192.0.2.1", "shipping")]
    log += [seen("shipping", "169.254.169.254", at="out")]
    log += [seen("shipping", "10.0.0.2", 53, at="out", transport="udp")]
    few = {
        ("192.0.2.1", "shipping", "tcp", 22),
        ("192.0.2.1", "shipping", "tcp", 80),
        ("shipping", "169.254.169.254", "tcp", 80),
    }
    out = suggest(ftc, "".join(log)).out
    assert permissions(out) == {("anyone", "shipping", "tcp", 80), *few}
    assert 'service("anyone", "0.0.0.0/0")' in out
    assert len(store.decide(out).contracts) == len(store.PARTS)
    # One server must not open the way to all that a catch-all stands for.
    out = suggest(ftc, "".join(log), text=SERVICES + 'service("all", "0.0.0.0/0")').out
    assert permissions(out) == {
        *(("all", "shipping", "tcp", port) for port in (22, 80)),
        ("shipping", "169.254.169.254", "tcp", 80),
    }


def test_a_policys_services_and_integrity_rules_are_kept(ftc):
    log = seen("dvd-update", "shipping", request="http GET /status/7")
    log += seen("shipping", "database", 3306, violation="connection")
    result = suggest(ftc, log, text=store.TEXT)
    assert "1 rule, marked FORBIDDEN" in result.err and "edit" not in result.err
    new, old = (
        {c.src_port_id: json.loads(c.rules) for c in store.decide(text).contracts}
        for text in (result.out, store.TEXT)
    )
    assert {port for port in old if new[port] != old[port]} == {
        *("dvd-update", "shipping", "database")
    }
    assert new["dvd-update"]["integrity"] == old["dvd-update"]["integrity"]
    assert permissions(result.out) - permissions(store.TEXT) == {
        ("dvd-update", "shipping", "GET /status/{id}"),
        ("shipping", "database", "tcp", 3306),
    }


def test_comparison(ftc):
    charge = "contract-update", "user-update", 80, "http POST /charges"
    log = "".join(
        [
            *(seen(*charge, at=end, count=5) for end in ("in", "out")),
            seen(*charge, at="out", violation="integrity"),
            seen("shipping", "database", 3306, at="out", violation="connection"),
            seen("user-create", "database", 3306, "mysql select store.users"),
            seen("dvd-update", "shipping", request="http GET /a/1"),
        ]
    )
    text = store.TEXT + 'may_request("dvd-update", "shipping", "* /**")'
    found = suggest(
        ftc, log, "--compare", "-f", "json", "--svg", "g.svg", text=text
    ).json
    assert [f["rule"] for f in found["missing"]] == [
        'may_connect("shipping", "database", "tcp", 3306)',
        'may_request("user-create", "database", "SELECT store.users")',
    ]
    legitimate = {f["rule"].split(", ")[2]: f for f in found["legitimate"]}
    assert legitimate['"POST /charges")']["times"] == 6
    assert legitimate['"* /**")']["enough"] == ["GET /a/{id}"]
    assert len(found["legitimate"]) == 5
    assert len(found["excess"]) == len(permissions(text)) - 5
    assert [(f["client"], f["times"]) for f in found["violated"]] == [(charge[0], 1)]
    marked = ElementTree.parse("g.svg").iterfind(
        ".//*[@class='flowtap-link flowtap-violation']"
    )
    assert {link.get("data-client") for link in marked} == {
        *("shipping", "user-create", "contract-update")
    }
    out = suggest(ftc, log, "--compare", text=text).out
    assert out.endswith("5 legitimate, 2 missing, 20 excess, 1 violated.\n")
    assert '"POST /users")  # now.dl:34:1\n' in out


ZEEK = (
    "#separator \\x09\n"
    "#fields\tid.orig_h\tid.orig_p\tid.resp_h\tid.resp_p\ttrans_depth\tmethod\turi\n"
    "10.0.0.14\t40000\t10.0.0.16\t80\t1\tGET\t/caf\\xc3\\xa9?x=1\n"
    "10.0.0.14\t40000\t10.0.0.16\t80\t2\t-\t-\n"
)


@pytest.mark.parametrize(
    "log", [ZEEK, seen("dvd-update", "shipping", request="http GET /caf\xe9")]
)
@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        lambda text: text.rstrip().encode("utf-16"),
        lambda text: gzip.compress(text.encode()) * 2,
        lambda text: (text + text.splitlines()[-1][:20]).encode(),
    ],
)
def test_logs_as_they_are_saved(ftc, log, save):
    assert permissions(suggest(ftc, save(log)).out) == {
        ("dvd-update", "shipping", "http", 80),
        ("dvd-update", "shipping", "GET /caf\xe9"),
    }


def test_an_engines_log_beside_the_observations(ftc):
    request = "dvd-update", "shipping", 80, "http GET /caf\xe9"
    log = ZEEK + seen(*request, violation="request")
    assert "# seen once; FORBIDDEN" in suggest(ftc, log).out.splitlines()[-1]
    result = ftc("suggest", "log")
    assert "give --policy" in result.err
    assert len(store.decide(result.out).contracts) == 1


def test_a_directory_of_rotated_logs(ftc):
    Path("logs/old").mkdir(parents=True)
    one, two = (seen("dvd-update", "shipping", port).encode() for port in (1, 2))
    files = {
        "logs/flowtap_requests.log": one + b'{"ts": 1, "port_i',
        "logs/old/flowtap_requests.log.1.gz": gzip.compress(two),
        "logs/dns.log": b"not read",
    }
    result = ftc("suggest", "logs", "--monitor", "m1", "-o", "new.dl", files=files)
    assert "flowtap_requests.log:2: invalid JSON" in result.err
    [contract] = store.decide(Path("new.dl").read_text()).contracts
    assert [c["port"] for c in json.loads(contract.rules)["connections"]] == [1, 2]


@pytest.mark.parametrize(
    ("log", "words"),
    [
        (b"", "hold no connection"),
        (b"10.0.0.1\t80\n", "log:1: this is neither"),
        (b"\x1f\x8bnonsense and more of it", "cannot read log"),
        (seen("shipping", "queue", "eighty"), "log:1: 'eighty' is not a port"),
        (seen("shipping", "queue", peer_address=7), "log:1: 7 is not text"),
        (
            '{"event_type": "http", "src_ip": "", "dest_ip": "", "http": {"url": "/"}}',
            "extended: yes",
        ),
        ('{"id.orig_h": "10.0.0.1", "query": "x"}', "a log of another kind"),
    ],
)
def test_bad_logs_change_nothing(ftc, log, words):
    result = ftc("suggest", "log", "-o", "p.dl", files={"log": log, "p.dl": "old"})
    assert result.status == 1 and words in result.err
    assert Path("p.dl").read_text() == "old"


@pytest.mark.parametrize(("count", "label"), [(6, layout.Size(50, 14)), (100, None)])
def test_boxes_are_clear_of_each_other_and_of_arrows(count, label):
    chance = random.Random(count)
    boxes = {str(n): layout.Size(chance.randint(40, 150), 28) for n in range(count)}
    arrows = [
        layout.Arrow(*chance.sample(sorted(boxes), 2), label, bundle=1)
        for _ in range(2 * count)
    ]
    placed = layout.arrange(boxes, arrows)

    def within(point, name, margin=(0, 0)):
        sides = zip(point, placed.centres[name], boxes[name], margin, strict=True)
        return all(abs(a - b) < (size + m) / 2 - 0.01 for a, b, size, m in sides)

    for one, other in itertools.combinations(boxes, 2):
        assert not within(placed.centres[one], other, boxes[one])
    for arrow, route in zip(arrows, placed.routes, strict=True):
        assert within(route.points[0], arrow.tail, (1, 0))
        assert within(route.points[-1], arrow.head, (1, 0))
        for a, b in itertools.pairwise(route.points):
            middle = (a.x + b.x) / 2, (a.y + b.y) / 2
            assert not any(within(middle, name) for name in boxes)
