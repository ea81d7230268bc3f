"""What a roster says without evaluating is what evaluating says."""

import random

import pytest

from ftc import policy
from ftc.compile import plan, verdict
from ftc.language import schema
from ftc.language.diagnostics import PolicyError
from ftc.scope import Scope
from ftc.stored import likeness
from ftc.stored.roster import Roster
from tests.unit.ftc import store
from tests.unit.ftc.samples import POLICIES, port

TAGS = "flowtap:port_tags"
BASE = f"""
    web(p) :- {TAGS}(p, "web")
    db(p) :- {TAGS}(p, "db")
    ids(p) :- {TAGS}(p, "ids")
"""
SERVICES = [
    f"service(tag, p) :- {TAGS}(p, tag)",
    'service("web", p) :- web(p), not db(p)  service("db", p) :- db(p)',
    'service("web", p) :- web(p)  service("db", "10.0.0.9")  service("db", "p3")',
    'service("web", p) :- neutronv2:ports(id=p, status="ACTIVE"), not db(p)'
    '  service("db", "10.0.0.0/28")',
    'service("web", p) :- web(p)  service("db", a) :- db(p), neutronv2:fixed_ips(p, a)',
]
GUARDS = [
    'execute[flowtap:isolate("web")]  may_connect("web", "db", "tcp", 3306)',
    'execute[flowtap:protect("web", "guard")]  may_connect("db", "web", "http", 80)',
]


def tap(body, destination="i"):
    return f'execute[flowtap:tap(p, {destination}, "tcp", "forward")] :- {body}'


OTHERS = [
    tap("web(p), ids(i)"),
    tap("neutronv2:ports(id=p), ids(i), not ids(p)"),
    tap('neutronv2:ports(id=p, device_owner="compute:nova"), not db(p)', '"p0"'),
    tap('neutronv2:fixed_ips(p, _, "other"), ids(i)'),
    tap("db(p), ids(i), neutronv2:floating_ips(port_id=p)"),
    tap('db(p), ids(i), neutronv2:ports(id=p, name=n), lt(n, "p5")'),
    tap("db(p), ids(i), db(q), not equal(p, q)"),
    tap("db(p), ids(i), db(q), not same(p, q)") + "  same(p, p) :- db(p)",
    tap("db(p), ids(i), not stray(1)")
    + f"  stray(1) :- neutronv2:ports(id=q), not tagged(q)  tagged(q) :- {TAGS}(q, _)",
    'error("both") :- web(p), db(p)',
    "warning(p) :- db(p), not web(p)",
]


def random_port(rng, name):
    row = port(name, owner=rng.choice(["compute:nova"] * 15 + ["network:dhcp"]))
    row = (*row[:6], rng.choice(["ACTIVE"] * 5 + ["DOWN"]), *row[7:])
    number = int(name[1:]) + 1 if rng.random() < 0.95 else 9
    subnet = rng.choice(["subnet"] * 5 + ["other"])
    tags = rng.choice([[], ["web"], ["web"], ["db"], ["db"], ["ids"], ["spare"]])
    tags = tags if rng.random() < 0.97 else ["web", "db"]
    return {
        schema.PORTS: [row],
        schema.FIXED_IPS: [(name, f"10.0.0.{number}", subnet)] * (rng.random() < 0.95),
        TAGS: [(name, tag) for tag in tags],
    }


def facts_of(ports):
    floating = ("f", "r", "shop", "out", "10.0.0.3", "192.0.2.3", "p2", "ACTIVE")
    return store.cloud({}) | {
        "neutronv2:floating_ips": [floating],
        schema.NAME_SERVERS: [("other", "192.0.2.53")],
        **{
            table: [row for own in ports.values() for row in own[table]]
            for table in (schema.PORTS, schema.FIXED_IPS, TAGS)
        },
    }


def evaluated(program, facts):
    """A roster, and all else that a policy's status shows."""
    try:
        said = verdict.decide(program, facts, {"store": "store"})
        changes = plan.make(said, [], facts, Scope("shop"))
    except (PolicyError, plan.ViolationError):
        return None, None
    arguments = facts, said, changes.create, changes.refused, 1000
    remarks = sorted(changes.refused), said.absent, said.warnings
    return Roster(likeness.of(program), *arguments), remarks


def content(roster):
    return {id: some for id, some in roster.wanted.items() if some}, roster.sets


def test_whatever_it_follows_is_what_evaluation_gives():
    rng, replicas = random.Random(19), 0
    for _ in range(120):
        parts = [BASE, *rng.sample(OTHERS, rng.randrange(3))]
        if rng.random() < 0.6:
            parts += rng.choice(SERVICES), rng.choice(GUARDS)
        program = policy.from_text("\n".join(parts), "store")
        ports = {f"p{n}": random_port(rng, f"p{n}") for n in range(0, 12, 2)}
        roster, remarks = evaluated(program, facts_of(ports))
        for _ in range(20):
            name = f"p{rng.randrange(16)}"
            before = ports.pop(name, None)
            if rng.random() < 0.8:
                ports[name] = random_port(rng, name)
            truth, true_remarks = evaluated(program, facts_of(ports))
            if roster and roster.follow(name, ports.get(name, {})):
                assert truth, parts
                assert content(roster) == content(truth), (parts, before, ports)
                assert remarks == true_remarks, (parts, before, ports)
                replicas += not before and bool(roster.wanted.get(name))
            else:
                roster, remarks = truth, true_remarks
    assert replicas > 50


def test_a_replica_of_the_store_needs_no_evaluation_from_its_creation_to_its_boot():
    program = policy.from_text(store.TEXT, "store")
    roster, _ = evaluated(program, store.cloud())
    row = port("more")
    own = {
        schema.PORTS: [(*row[:6], "DOWN", "", "")],
        schema.FIXED_IPS: [("more", "10.0.0.99", "subnet")],
    }
    for step in ({}, {TAGS: [("more", "shipping")]}, {schema.PORTS: [row]}):
        own |= step
        assert roster.follow("more", own)
    grown = store.cloud(store.ADDRESSES | {"more": "10.0.0.99"}, {"more": "shipping"})
    assert content(roster) == content(evaluated(program, grown)[0])
    assert "10.0.0.99" in roster.sets["shipping"]
    assert not roster.follow("more", own | {TAGS: []})


@pytest.mark.parametrize(
    "text",
    [
        tap("nova:servers(id=s), neutronv2:ports(id=p, device_id=s)", '"ids"'),
        BASE + "service(p, q) :- web(p), db(q)  execute[flowtap:isolate(p)] :- web(p)",
        BASE + tap(f"web(p), {TAGS}(p, i), ids(i)"),
    ],
)
def test_some_policies_have_no_replicas(text):
    assert likeness.of(policy.from_text(text, "store")) is None


def test_a_limit_is_left_to_evaluation():
    program = policy.from_text((POLICIES / "dvd-store.dl").read_text(), "store")
    roster, _ = evaluated(program, store.cloud())
    followed = [
        roster.follow(
            f"r{n}",
            {
                schema.PORTS: [port(f"r{n}")],
                schema.FIXED_IPS: [(f"r{n}", f"10.0.1.{n}", "subnet")],
                TAGS: [(f"r{n}", "shipping")],
            },
        )
        for n in range(128)
    ]
    assert followed == [True] * 127 + [False]


@pytest.mark.parametrize(
    ("rule", "name", "tags"),
    [(OTHERS[4], "p2", ["db"]), (OTHERS[8], "p6", None)],
    ids=["one that another table names", "the last of its kind"],
)
def test_a_port_like_no_other_is_left_to_evaluation(rule, name, tags):
    def own(name, tags):
        rows = [(name, tag) for tag in tags]
        return {schema.PORTS: [port(name)], schema.FIXED_IPS: [], TAGS: rows}

    program = policy.from_text(BASE + rule, "store")
    ports = {"p0": own("p0", ["ids"]), "p4": own("p4", ["db"]), "p6": own("p6", [])}
    roster, _ = evaluated(program, facts_of(ports))
    assert roster.follow("p8", own("p8", ["db"]))
    assert not roster.follow(name, own(name, tags) if tags else {})
