import dataclasses
import json
import random

import pytest
from os_ken.ofproto import ofproto_parser, ofproto_protocol, ofproto_v1_3

from flowtap.model.contract import SENDING, Action, Delivery, Direction, Status, Terms
from flowtap.sync import (
    Addressing,
    Book,
    Channel,
    Contract,
    Isolation,
    Node,
    Readiness,
    Source,
)
from flowtap_agent.compile import routes, statuses
from flowtap_agent.compile.compiler import Compiler
from flowtap_agent.compile.features.broadcast import RESUBMITS
from flowtap_agent.compile.flows import Clone
from flowtap_agent.compile.pipeline import COOKIE, INGRESS, Table
from flowtap_agent.compile.topology import (
    Bridge,
    Firewall,
    Settings,
    SwitchPort,
    Topology,
)
from flowtap_agent.switch import wire

HERE, THERE = Node("here", "192.0.2.1"), Node("there", "192.0.2.2")
MAC = "fa:16:3e:00:00:01"
FILTERS = [
    "",
    "tcp; tp_dst = 80",
    "arp",
    "udp; conn_hash = 0-15",
    "nw_dst = 10.0.0.0/8",
]


def topology(ports, crosses=True, vlan=None, **settings):
    plugged = [
        SwitchPort(name, 10 + n, vlan or 1 + n, name, 1450)
        for n, name in enumerate(ports)
    ]
    probes = routes.probes(source("any"), THERE.address)
    return Topology(
        Settings(HERE.host, HERE.address, uplinks={None: "patch-tun"}, **settings),
        Bridge((SwitchPort("patch-tun", 1, None), *plugged), tunnel=2),
        {} if crosses is None else dict.fromkeys(probes, crosses),
    )


def source(port_id, *terms, number=1, node=THERE, readiness=Readiness.READY):
    """A local source, whose contracts all have the destination "monitor"."""
    channel = Channel(number, "monitor", MAC, node, number, readiness)
    contracts = tuple(
        Contract(f"{port_id}-{n}", number * 2000 + n, number, each)
        for n, each in enumerate(terms)
    )
    return Source(port_id, 1, MAC, 1450, True, HERE, (), (channel,), contracts)


def isolated(port_id, number, connections, action=Action.ISOLATE):
    rules = json.dumps({"version": 1, "service": "own", "connections": connections})
    contract = Contract(port_id, number * 2000 + 1000, 0, Terms(action=action))
    place = Addressing(
        ((MAC, "10.0.0.1"), (MAC, "fd00::1")), ("10.0.0.0/16",), ("10.0.0.254",)
    )
    return dataclasses.replace(
        Source(port_id, 1, MAC, 1450, True, HERE, (), (), ()),
        isolations=(Isolation(contract, rules, "book"),),
        addressing=place,
    )


def random_book(rng):
    texts = [
        "10.0.0.2",
        "10.0.0.0/24",
        "10.0.0.0/16",
        "0.0.0.0/0",
        "192.0.2.9",
        "fd00::2",
    ]
    rng.shuffle(texts)
    sets = {
        name: tuple(texts[n : n + rng.randint(0, 2)])
        for name, n in zip("xyz", (0, 2, 4), strict=True)
    }
    return {"book": Book("book", rng.randrange(10**6), sets)}


def random_source(rng, port_id, number):
    watched = random_watched(rng, port_id, number)
    if rng.random() < 0.5:
        return watched
    connections = [
        {"direction": rng.choice(["in", "out"]), "peer": rng.choice([*"xyz", None])}
        | rng.choice([{}, {"protocol": "icmp"}, {"protocol": "tcp", "port": [80, 99]}])
        for _ in range(rng.randint(0, 3))
    ]
    own = isolated(
        port_id, number, connections, rng.choice([Action.ISOLATE, Action.QUARANTINE])
    )
    return dataclasses.replace(
        watched, isolations=own.isolations, addressing=own.addressing
    )


def random_watched(rng, port_id, number):
    action = rng.choice(SENDING)
    delivery = (
        Delivery.VLAN if action is Action.REDIRECT else rng.choice(list(Delivery))
    )
    terms = [
        Terms(
            rng.choice(FILTERS),
            tuple(rng.sample(FILTERS[1:], rng.randint(0, 1))),
            action,
            rng.choice(list(Direction)),
            delivery=delivery,
            max_kbps=rng.choice([None, 100]) if action is Action.FORWARD else None,
        )
        for _ in range(rng.randint(1, 3))
    ]
    return source(port_id, *terms, number=number, node=rng.choice([HERE, THERE, None]))


@pytest.mark.parametrize("firewall", Firewall)
def test_an_incremental_compile_equals_a_fresh_one(firewall):
    rng = random.Random(firewall.value)
    compiler, sources, names = Compiler(), {}, ["a", "b", "c", "monitor"]
    now = books = None
    for _ in range(80):
        name = rng.choice(names)
        earlier = [sources[name]] if name in sources and rng.random() < 0.3 else []
        sources[name] = random_source(rng, name, 1 + names.index(name))
        if name == "monitor":
            # A provider's contract on a destination changes its senders' flows.
            action = rng.choice(SENDING)
            terms = Terms(action=action, delivery=Delivery.VLAN, provider=True)
            sources[name], earlier = source(name, terms, number=9), []
        if rng.random() < 0.3:
            del sources[name]
        if now is None or rng.random() < 0.3:
            plugged = [port for port in names if rng.random() < 0.9]
            crosses = rng.choice([True, True, False])
            now = topology(plugged, crosses, firewall=firewall, dvr=True)
        if books is None or rng.random() < 0.3:
            books = random_book(rng)
        program = compiler.compile(sources, now, earlier, books)
        assert program == Compiler().compile(sources, now, earlier, books)
        assert len({flow.slot for flow in program.flows}) == len(program.flows)


def test_a_change_recompiles_only_its_own_source():
    compiler, now = Compiler(), topology(["a", "b"])
    sources = {"a": source("a", Terms()), "b": source("b", Terms(), number=2)}
    before = compiler.compile(sources, now).sections
    sources["b"] = source("b", Terms(), Terms("arp"), number=2)
    after = compiler.compile(sources, now).sections
    assert {key for key in after if after[key] is not before[key]} == {"b"}
    assert before["b"] < after["b"]


def test_the_order_of_contracts_does_not_matter():
    terms = [Terms(text, snaplen=size) for text in FILTERS for size in (None, 100)]
    one = source("a", *terms)
    other = dataclasses.replace(one, contracts=one.contracts[::-1])
    flows = [Compiler().compile({"a": s}, topology(["a"])).flows for s in (one, other)]
    assert flows[0] == flows[1]


@pytest.mark.parametrize(
    ("ports", "crosses", "where", "status", "detail"),
    [
        (["a"], True, {}, Status.ACTIVE, ""),
        ([], True, {}, Status.DOWN, "source port is not plugged"),
        (["a"], None, {}, Status.BUILD, "Probing"),
        (["a"], False, {}, Status.DOWN, "Frames are dropped"),
        (["a"], True, {"readiness": Readiness.PENDING}, Status.BUILD, "Waiting"),
        (["a"], True, {"node": None}, Status.DOWN, "deleted or not bound"),
        (["a"], True, {"node": HERE}, Status.DOWN, "destination port is not plugged"),
        (["a"], True, {"node": Node("there")}, Status.ERROR, "local_ip"),
        (
            ["a"],
            True,
            {"node": Node("there", "2001:db8::1")},
            Status.ERROR,
            "IP versions",
        ),
    ],
)
def test_findings(ports, crosses, where, status, detail):
    watched = source(
        "a", Terms(action=Action.REDIRECT, delivery=Delivery.VLAN), **where
    )
    program = Compiler().compile({"a": watched}, topology(ports, crosses))
    (finding,) = program.reports["a"].contracts
    assert finding.status is status
    assert detail in finding.detail


@pytest.mark.parametrize(("count", "batches"), [(RESUBMITS // 7, 0), (1000, 3)])
def test_a_broadcast_reaches_any_number_of_ports_in_batches(count, batches):
    names = [f"p{n}" for n in range(count)]
    sources = {name: source(name, Terms(), number=n) for n, name in enumerate(names, 1)}
    program = Compiler().compile(sources, topology(names, vlan=1))
    assert {r.contracts[0].status for r in program.reports.values()} == {Status.ACTIVE}
    flows = program.sections[1]
    assert sum(flow.table == Table.BATCH for flow in flows) == batches
    copies = [a for flow in flows for a in flow.actions if isinstance(a, Clone)]
    assert len(set(copies)) == len(copies) == count


def test_a_new_address_changes_only_its_own_set():
    compiler, now = Compiler(), topology(["a"])
    sets = {f"s{n}": (f"10.0.{n // 250}.{n % 250}",) for n in range(1000)}
    clients = [
        {"direction": "in", "peer": s, "protocol": "tcp", "port": 80} for s in sets
    ]
    sources = {"a": isolated("a", 1, clients)}
    before = compiler.compile(sources, now, books={"book": Book("book", 1, sets)})
    assert len(before.flows) < 2 * len(sets) + 300
    grown = Book("book", 2, sets | {"s7": (*sets["s7"], "10.0.9.9")})
    after = compiler.compile(sources, now, books={"book": grown})
    changed = [k for k in after.sections if after.sections[k] is not before.sections[k]]
    assert len(changed) == len(after.flows ^ before.flows) == 1


def test_an_isolation_is_not_active_without_its_book():
    program = Compiler().compile({"a": isolated("a", 1, [])}, topology(["a"]))
    assert program.reports["a"].contracts[0].status is Status.BUILD


@pytest.mark.parametrize("provider", [False, True])
def test_a_quarantine_sets_aside_no_redirect_of_the_operators(provider):
    redirect = Terms(action=Action.REDIRECT, delivery=Delivery.VLAN, provider=provider)
    shut = isolated("a", 2, [], Action.QUARANTINE)
    both = dataclasses.replace(source("a", redirect), isolations=shut.isolations)
    books = {"book": Book("book", 1, {})}
    report = Compiler().compile({"a": both}, topology(["a"]), books=books).reports["a"]
    assert [f.detail for f in report.contracts] == [
        statuses.QUARANTINED * (not provider),
        "",
    ]


@pytest.mark.parametrize("firewall", Firewall)
def test_neutron_can_parse_our_flows_when_it_dumps_its_tables(firewall):
    rng = random.Random(1)
    sources = {name: random_source(rng, name, n) for n, name in enumerate("abcd", 1)}
    now = topology(
        [*sources, "monitor"], firewall=firewall, dvr=True, egress_direct=True
    )
    protocol = ofproto_protocol.ProtocolDesc(ofproto_v1_3.OFP_VERSION)
    encoder = wire.Encoder(150)
    for flow in Compiler().compile(sources, now, (), random_book(rng)).flows:
        message = wire.flow_mod(encoder.add(flow, None, False))
        parsed = ofproto_parser.msg(protocol, *ofproto_parser.header(message), message)
        assert parsed.table_id == flow.table + (50 if flow.table >= 100 else 0)
        assert {name for name, _ in parsed.match.items()} == {t[0] for t in flow.match}


def test_deleting_a_flow_does_not_make_the_switch_visit_all_of_ours():
    """With a whole cookie it does, and 30,000 deletions stall it for minutes."""
    protocol = ofproto_protocol.ProtocolDesc(ofproto_v1_3.OFP_VERSION)
    flow, *_ = Compiler().compile({"a": source("a", Terms())}, topology(["a"])).flows
    message = wire.flow_mod(wire.Encoder(100).delete(flow))
    parsed = ofproto_parser.msg(protocol, *ofproto_parser.header(message), message)
    assert parsed.command == ofproto_v1_3.OFPFC_DELETE_STRICT
    assert (parsed.cookie, parsed.cookie_mask) == (COOKIE, 2**64 - 2)


@pytest.mark.parametrize(
    ("terms", "directions"),
    [
        (Terms("tcp; tp_dst = 80"), {None}),
        (Terms("tcp; tp_dst = 80", replies=False), {None}),
        (Terms("tcp; tp_dst = 80", direction=Direction.INGRESS), {0, 1}),
        (Terms("tcp; tp_dst = 80", direction=Direction.EGRESS, replies=False), {0}),
    ],
)
def test_directions_that_take_the_same_frames_share_their_flows(terms, directions):
    flows = Compiler().compile({"a": source("a", terms)}, topology(["a"])).flows
    field, _, bit = INGRESS.equals(1)
    assert directions == {
        bool(value & bit) if mask & bit else None
        for flow in flows
        for name, value, mask in flow.match
        if flow.table == Table.CLASSIFY and name == field
    }
