"""Generations, readiness and status, as ports move and nodes answer."""

import random
from dataclasses import replace

import pytest

from flowtap import sync
from flowtap.model.contract import Action, Delivery, Status, Terms
from flowtap.server.core.settle import hear, release_vlan, settle, share
from flowtap.server.core.watch import Channel, Contract, Watch
from flowtap.server.core.world import Host, NeutronPort, World
from flowtap.sync import Finding, Readiness, SourceReport

REDIRECT = Terms(action=Action.REDIRECT, delivery=Delivery.VLAN)
FORWARD = Terms()
HOSTS = ("host-a", "host-b", "host-c")
A, B, C = HOSTS


class Scene:
    """The port "src" on host A, and the destinations "near" on A, "far" on B."""

    def __init__(self):
        places = {"src": A, "near": A, "far": B, "third": C}
        self.ports = {
            id: NeutronPort(id, "p", id, 1450, host=h) for id, h in places.items()
        }
        self.hosts = {name: Host(f"address of {name}", True) for name in HOSTS}
        self.watch = Watch("src", 0, "", None, (), {}, (), {})
        self.numbers = iter(range(1, 10**6))

    def settle(self, **changes):
        world = World(self.ports, self.hosts)
        self.watch = settle(replace(self.watch, **changes), world)
        assert settle(self.watch, world) == self.watch

    def put(self, number, dst, terms=FORWARD, up=True):
        channels = {c.dst_port_id: c for c in self.watch.channels}
        channel = channels.get(dst) or Channel(next(self.numbers), dst)
        if terms.delivery is Delivery.VLAN and not channel.vlan_id:
            channel = replace(channel, vlan_id=channel.number, since=None)
        contracts = {c.number: c for c in self.watch.contracts}
        contracts[number] = Contract(str(number), number, dst, terms, up)
        self.settle(
            contracts=tuple(contracts.values()),
            channels=tuple({**channels, dst: channel}.values()),
        )

    def drop(self, number):
        others = (c for c in self.watch.contracts if c.number != number)
        self.settle(contracts=tuple(others))

    def port(self, id, **changes):
        self.ports[id] = replace(self.ports[id], **changes)
        self.settle()

    def host(self, name, **changes):
        self.hosts[name] = replace(self.hosts[name], **changes)
        self.settle()

    def pull(self, host):
        contracts = (
            sync.Contract(c.id, c.number, self.watch.progress[c.id].channel, c.terms)
            for c in self.watch.contracts
            if c.admin_state_up
        )
        if host in self.watch.reports:
            return share(self.watch.source, contracts, host)
        return None

    def answer(self, host, status=Status.ACTIVE, detail=""):
        source = self.pull(host)
        local = [c for c in source.channels if c.node and c.node.host == host]
        return SourceReport(
            "src",
            source.generation,
            tuple(Finding(c.number, status, detail) for c in source.contracts),
            tuple(Finding(c.number, status, detail) for c in local),
        )

    def hear(self, host, report):
        self.watch = hear(self.watch, host, report)
        self.settle()

    def confirm(self, *hosts, **finding):
        for host in hosts:
            self.hear(host, self.answer(host, **finding))

    def status(self, number=1):
        progress = self.watch.progress[str(number)]
        return f"{progress.status}: {progress.status_detail}"

    def channel(self, number=1):
        used = self.watch.progress[str(number)].channel
        return next(c for c in self.watch.source.channels if c.number == used)


@pytest.fixture
def scene():
    return Scene()


@pytest.fixture
def active(scene):
    scene.put(1, "far", REDIRECT)
    scene.confirm(B, A)
    assert scene.status() == "ACTIVE: "
    return scene


@pytest.mark.parametrize(("dst", "host", "rise"), [("near", A, 0), ("far", B, 1)])
def test_readiness_is_news_only_to_another_host(scene, dst, host, rise):
    scene.put(1, dst)
    assert scene.channel().readiness is Readiness.PENDING
    scene.confirm(host)
    assert scene.channel().readiness is Readiness.READY
    assert scene.watch.generation == 1 + rise


def test_a_siblings_vlan_id_unsettles_the_channel_but_not_the_contract(scene):
    scene.put(1, "far")
    scene.confirm(B, A)
    scene.put(2, "far", Terms(delivery=Delivery.VLAN))
    assert scene.channel().readiness is Readiness.PENDING
    assert (scene.status(1), scene.status(2)[:5]) == ("ACTIVE: ", "BUILD")
    assert [p.vlan_id for p in scene.watch.progress.values()] == [None, 1]


@pytest.mark.parametrize(
    ("port", "change", "expected"),
    [
        ("src", {"host": None}, "DOWN: The source port is not bound"),
        ("far", {"host": None}, "DOWN: The destination port is not bound"),
        ("far", {"host": None, "obstacle": "is odd"}, "ERROR: The destination port is"),
        ("src", {"host": C}, "BUILD: Waiting for the source"),
        ("far", {"host": C}, "BUILD"),
        ("src", {"mac": "other"}, "BUILD"),
        ("src", {"port_security": False}, "BUILD"),
        ("src", {"mtu": 9000}, "ERROR: The destination's network has an MTU"),
        ("far", {"in_trunk": True}, "ERROR: The destination is the parent"),
        ("src", {"standby": (C,)}, "ACTIVE"),
    ],
)
def test_status_follows_the_ports(active, port, change, expected):
    active.port(port, **change)
    assert active.status().startswith(expected)


@pytest.mark.parametrize("host", [A, B])
def test_silence_changes_status_and_nothing_else(active, host):
    before = active.watch
    active.host(host, silent=True)
    assert active.status().startswith("DOWN") and "unconfirmed" in active.status()
    assert active.watch.source == before.source
    active.host(host, silent=False)
    assert active.watch == before


def test_an_agent_that_regains_the_extension_must_confirm_again(active):
    active.host(B, has_extension=False)
    assert active.status().startswith("ERROR")
    assert active.channel().readiness is Readiness.UNUSABLE
    active.host(B, has_extension=True)
    assert active.status().startswith("BUILD")


def test_the_worst_finding_counts_but_not_a_standbys(active):
    active.port("src", standby=(C,))
    active.confirm(C, status=Status.ERROR)
    assert active.status() == "ACTIVE: "
    active.confirm(B, status=Status.DOWN, detail="Unplugged.")
    active.confirm(A, status=Status.DOWN, detail="No monitor.")
    assert active.status() == "DOWN: Unplugged."
    assert active.channel().readiness is Readiness.UNUSABLE
    active.confirm(A, status=Status.ERROR, detail="Broken.")
    assert active.status() == "ERROR: Broken."


@pytest.mark.parametrize(
    ("terms", "status"), [(FORWARD, "ACTIVE"), (REDIRECT, "ERROR")]
)
def test_losing_large_frames(scene, terms, status):
    scene.put(1, "far", terms)
    scene.confirm(B, detail="Too big.")
    scene.confirm(A)
    assert scene.status() == f"{status}: Too big."


def test_late_future_and_foreign_reports_are_ignored(active):
    before = active.watch
    bad = active.answer(A, Status.ERROR)
    active.hear(A, replace(bad, generation=bad.generation - 1))
    active.hear(A, replace(bad, generation=bad.generation + 1))
    active.hear(C, bad)
    assert active.watch == before


@pytest.mark.parametrize("verdict", [Status.ACTIVE, Status.DOWN])
def test_a_redirect_holds_its_channel_until_the_new_one_answers(active, verdict):
    active.put(1, "near", REDIRECT)
    active.put(1, "third", REDIRECT)
    assert active.channel().port_id == "far"
    active.confirm(C, status=verdict)
    assert active.channel().port_id == "third"


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        (FORWARD, REDIRECT, Status.ACTIVE),
        (REDIRECT, FORWARD, Status.ACTIVE),
        (REDIRECT, REDIRECT, Status.DOWN),
    ],
)
def test_nothing_else_holds_a_channel(scene, old, new, verdict):
    scene.put(1, "far", old)
    scene.confirm(B, status=verdict)
    scene.put(1, "third", new)
    assert scene.channel().port_id == "third"


def test_an_unused_channel_stays_until_the_source_stops_sending(active):
    early = active.answer(A)
    active.drop(1)
    active.hear(A, early)
    active.confirm(B)
    assert active.pull(B).channels
    active.confirm(A)
    assert (active.watch.source, active.watch.reports) == (None, {})
    generation = active.watch.generation
    active.put(1, "far")
    assert active.watch.generation == generation + 1


def test_an_unbound_source_gives_up_its_channel_at_once(active):
    active.port("src", host=None)
    active.drop(1)
    assert active.watch.channels == ()


def test_a_held_channel_keeps_its_vlan_id(active):
    active.put(1, "third", REDIRECT)
    for dst in ("far", "third"):
        assert release_vlan(active.watch, dst) == active.watch


def test_an_upgrade_does_not_unsettle_the_contracts_that_are_stored(active):
    assert active.watch.progress["1"].fingerprint == (
        "7975b2d2957994b197636107b1ff349461832c8737dbfc3bf4ee63421ed99a6c"
    )


def stir(scene, dice, delayed):
    dst, host = dice.choice(["near", "far", "third"]), dice.choice(HOSTS)
    match dice.randrange(8):
        case 0 | 1:
            terms = replace(dice.choice([FORWARD, REDIRECT]), order=dice.randint(1, 2))
            scene.put(dice.randint(1, 3), dst, terms, dice.random() < 0.8)
        case 2:
            scene.drop(dice.randint(1, 3))
        case 3:
            scene.port(dst, host=dice.choice([*HOSTS, None]))
        case 4:
            standby = tuple({dice.choice(HOSTS)} - {host})
            scene.port("src", host=dice.choice([host, None]), standby=standby)
        case 5 if scene.pull(host):
            verdict = dice.choice([Status.ACTIVE, Status.DOWN])
            delayed.append((host, scene.answer(host, verdict)))
        case 6 if delayed:
            scene.hear(*delayed.pop(dice.randrange(len(delayed))))
        case 7:
            scene.host(host, address=str(dice.random()))


def foreign_news(source, host):
    """What a host is told, less the readiness that it found out itself."""
    return source and replace(
        source,
        channels=tuple(
            replace(c, readiness=None) if c.node and c.node.host == host else c
            for c in source.channels
        ),
    )


@pytest.mark.parametrize("seed", range(15))
def test_any_history_is_announced_and_converges(scene, seed):
    dice, delayed, told = random.Random(seed), [], {}
    for _ in range(100):
        stir(scene, dice, delayed)
        assert scene.watch.generation >= max(told, default=0)
        now = [foreign_news(scene.pull(host), host) for host in HOSTS]
        assert told.setdefault(scene.watch.generation, now) == now
        assert not any("host-" in scene.status(c.number) for c in scene.watch.contracts)

    for id in scene.ports:
        scene.port(id, host=dice.choice(HOSTS), standby=())
    for host in HOSTS * 3:
        if scene.pull(host):
            scene.confirm(host)
    for contract in scene.watch.contracts:
        expected = "ACTIVE" if contract.admin_state_up else "DOWN"
        assert scene.status(contract.number).startswith(expected)
        assert scene.channel(contract.number).port_id == contract.dst_port_id
    wanted = {contract.dst_port_id for contract in scene.watch.contracts}
    assert {channel.dst_port_id for channel in scene.watch.channels} == wanted
