"""Candidates, assignments, status and health, as members come, fail and go."""

import itertools
import random
from dataclasses import replace

import pytest

from flowtap import sync
from flowtap.model.contract import Action, Delivery, Status, Terms
from flowtap.model.monitor import Health, MemberSelection, Mode
from flowtap.server.core import offers
from flowtap.server.core.health import health
from flowtap.server.core.settle import hear, settle
from flowtap.server.core.watch import Channel, Contract, Rules, Watch, refusal
from flowtap.server.core.world import Host, Member, NeutronPort, Roster, World
from flowtap.sync import Finding, Readiness, SourceReport

REDIRECT = Terms(action=Action.REDIRECT, delivery=Delivery.VLAN)
HTTP, NEWER = Rules("1", ("http",)), Rules("2", ("http",))
SQL = Rules("3", ("mysql",))
HOSTS = "abcde"


class Scene:
    """The port "src" on host a. Member "Xb" is monitor X's, and is on host b."""

    def __init__(self):
        self.ports = {"src": NeutronPort("src", "p", "mac", 1450, host="a")}
        self.hosts = {name: Host(name, True) for name in HOSTS}
        self.members = {}
        self.selection = MemberSelection.LOCAL
        self.watch = Watch("src", 0, "", None, (), {}, (), {})
        self.numbers = itertools.count(1)

    @property
    def world(self):
        monitors = {
            id: Roster(
                *(id, "p", Mode.INLINE, self.selection, Delivery.VLAN, True),
                {name: m for name, m in self.members.items() if name[0] == id},
            )
            for id in "XY"
        }
        return World(self.ports, self.hosts, monitors)

    def settle(self, **changes):
        watch, world = replace(self.watch, **changes), self.world
        while lacking := next(offers.unseated(watch, world), None):
            channels = {channel.dst_port_id: channel for channel in watch.channels}
            for member in lacking[2]:
                number = next(self.numbers)
                channels[member.id] = Channel(
                    number, member.id, vlan_id=number, member_id=member.id
                )
            watch = replace(watch, channels=tuple(channels.values()))
        self.watch = settle(watch, world)
        assert settle(self.watch, world) == self.watch
        assert not any(offers.unseated(self.watch, world))

    def outlook(self):
        channels = self.watch.channels
        ends = ["src", *(channel.dst_port_id for channel in channels)]
        seats = offers.seats(channels)
        return offers.outlook("src", ends, self.watch.offers, seats, self.world)

    def member(self, *ids, **changes):
        for id in ids:
            port = self.ports.setdefault(id, NeutronPort(id, "p", id, 1450, host=id[1]))
            self.members[id] = replace(
                self.members.get(id, Member(id, port)), **changes
            )
        self.settle()

    def put(self, number=1, monitor_id="X", **more):
        contract = Contract(
            str(number), number, None, REDIRECT, monitor_id=monitor_id, **more
        )
        contracts = {c.number: c for c in self.watch.contracts} | {number: contract}
        self.settle(contracts=tuple(contracts.values()))

    def offered(self, monitor_id="X"):
        """The readiness of each candidate."""
        readiness = {c.number: c.readiness for c in self.watch.source.channels}
        return {
            candidate.member_id: readiness[candidate.channel]
            for offer in self.watch.offers
            if offer.monitor.id == monitor_id
            for candidate in offer.monitor.candidates
        }

    def channel(self, member_id):
        return next(c for c in self.watch.channels if c.member_id == member_id)

    def used(self, contract):
        progress = self.watch.progress[contract.id]
        offered = self.offered(progress.monitor_id)
        ready = [id for id in offered if offered[id] is Readiness.READY]
        return sorted(ready, key=lambda id: id != progress.member_id)[:1]

    def confirm(self, hosts, detail="", settling=False, forgetful=False):
        for host in hosts:
            contracts = []
            for contract in () if forgetful else self.watch.contracts:
                using = tuple(self.channel(id).number for id in self.used(contract))
                status = Status.ACTIVE if using else Status.DOWN
                contracts.append(Finding(contract.number, status, "", using, settling))
            channels = [c for c in self.watch.channels if c.host == host]
            report = SourceReport(
                "src",
                self.watch.generation,
                tuple(contracts),
                tuple(Finding(c.number, Status.ACTIVE, detail) for c in channels),
            )
            self.watch = hear(self.watch, host, report)
            self.settle()

    def load(self, *member_ids):
        for id in member_ids:
            channel = self.channel(id)
            loaded = {(channel.vlan_id, "src"): channel.assignment.digest}
            self.watch = offers.take_loaded(self.watch, id, loaded)
        self.settle()

    def status(self, number=1):
        progress = self.watch.progress[str(number)]
        return f"{progress.status}: {progress.status_detail}"


@pytest.fixture
def scene():
    return Scene()


@pytest.fixture
def active(scene):
    scene.member("Xb")
    scene.put()
    scene.confirm("ba")
    assert scene.status() == "ACTIVE: "
    return scene


@pytest.fixture
def ruled(scene):
    scene.member("Xa", "Xb", "Yc", capabilities=("http",))
    scene.put(rules=HTTP)
    scene.load("Xa", "Xb")
    scene.confirm("baa")
    assert scene.status() == "ACTIVE: "
    return scene


def test_a_gate_on_the_sources_own_node_is_pending_until_it_knows_the_tag(scene):
    scene.member("Xa", capabilities=())
    scene.put()
    scene.confirm("a")
    scene.settle(**vars(offers.take_loaded(scene.watch, "Xa", {(99, "src"): "x"})))
    assert scene.offered() == {"Xa": Readiness.PENDING}
    generation = scene.watch.generation
    scene.load("Xa")
    assert scene.offered() == {"Xa": Readiness.READY}
    assert scene.watch.generation > generation


def test_nodes_hear_whether_a_port_has_rules(ruled):
    for rules in (None, HTTP):
        generation = ruled.watch.generation
        ruled.put(rules=rules)
        assert [offer.has_rules for offer in ruled.watch.offers] == [bool(rules)]
        assert ruled.watch.generation > generation


def test_new_rules_and_a_restart_are_no_news_to_nodes(ruled):
    before = ruled.watch.source
    ruled.put(rules=NEWER)
    ruled.load("Xb")
    assert "load the rules" in ruled.status()
    ruled.load("Xa")
    assert ruled.status() == "ACTIVE: "
    ruled.settle(**vars(offers.take_loaded(ruled.watch, "Xa", {})))
    assert "load the rules" in ruled.status()
    assert ruled.watch.source == before


def test_rules_that_the_engine_cannot_hold_are_an_error_until_they_change(ruled):
    (channel,) = (c for c in ruled.watch.channels if c.member_id == "Xa")
    said = {(channel.vlan_id, "src"): refusal(channel.assignment.digest)}
    ruled.settle(**vars(offers.take_loaded(ruled.watch, "Xa", said)))
    assert ruled.status().startswith("ERROR: This port's rules are too many")
    ruled.put(rules=NEWER)
    ruled.load("Xa")
    assert ruled.status() == "ACTIVE: "


def test_rules_that_no_member_can_enforce_are_an_error_and_reach_none(ruled):
    ruled.put(2, rules=SQL)
    assert ruled.offered() == {}
    assert ruled.channel("Xa").assignment.rules == (HTTP.digest,)
    assert ruled.status().startswith("ERROR") and "are dropped" in ruled.status()
    ruled.put(2, rules=SQL, admin_state_up=False)
    assert ruled.offered().keys() == {"Xa", "Xb"}


def test_a_port_with_rules_is_kept_whole(ruled):
    ruled.put(2, member_id="Xb")
    ruled.put(3, member_id="Xa")
    assert {p.member_id for p in ruled.watch.progress.values()} == {"Xb"}
    ruled.put(1)
    assert [p.member_id for p in ruled.watch.progress.values()] == [None, "Xb", "Xa"]


def test_a_member_that_loses_large_frames_or_will_not_answer_is_unusable(active):
    active.confirm("b", detail="Too big.")
    active.member("Xc", "Xa")
    active.member("Xa", down=True)
    active.hosts["c"] = replace(active.hosts["c"], silent=True)
    active.settle()
    assert set(active.offered().values()) == {Readiness.UNUSABLE}


def test_only_a_new_contract_waits_for_all_members(scene):
    scene.member("Xa")
    scene.put()
    scene.confirm("aa", settling=True)
    assert scene.status().startswith("BUILD")
    scene.confirm("a")
    scene.member("Xb")
    scene.confirm("a", settling=True)
    assert scene.status() == "ACTIVE: "


def test_a_contract_left_out_of_a_report_is_an_error(active):
    active.confirm("a", forgetful=True)
    assert active.status().startswith("ERROR") and "left this out" in active.status()


@pytest.mark.parametrize("deleted", [False, True])
def test_the_last_member_leaves_only_for_its_successor(active, deleted):
    active.member("Xc")
    active.member("Xb", drained=True)
    if deleted:
        del active.members["Xb"]
        active.settle()
    assert active.offered().keys() == {"Xb", "Xc"}
    active.confirm("c")
    assert active.offered().keys() == {"Xc"}
    assert active.channel("Xb").assignment
    active.confirm("a")
    assert [channel.member_id for channel in active.watch.channels] == ["Xc"]
    active.member("Xc", drained=True)
    assert active.offered() == {}


def test_frames_move_once_when_the_preference_changes(scene):
    scene.member(*(f"X{host}" for host in HOSTS))
    scene.put()
    old, new = scene.members.keys() - scene.offered().keys()
    scene.put(member_id=old)
    scene.confirm(HOSTS * 2)
    scene.put(member_id=new)
    scene.confirm("a")
    assert scene.used(scene.watch.contracts[0]) == [old]
    scene.confirm(new[1])
    assert scene.used(scene.watch.contracts[0]) == [new]
    assert old not in scene.offered()
    assert scene.watch.progress["1"].vlan_id != scene.channel(new).vlan_id
    scene.confirm("a")
    assert scene.watch.progress["1"].vlan_id == scene.channel(new).vlan_id


def test_rules_stay_at_both_monitors_until_the_frames_have_moved(ruled):
    ruled.put(2)
    ruled.put(3, "Y")
    ruled.load("Yc")
    ruled.confirm("ca")
    ruled.put(1, "Y", rules=HTTP)
    ruled.confirm("ca")
    assert ruled.watch.progress["1"].monitor_id == "X"
    ruled.load("Yc")
    assert ruled.watch.progress["1"].monitor_id == "Y"
    assert ruled.channel("Xa").assignment.rules == (HTTP.digest,)
    ruled.confirm("a")
    assert ruled.channel("Xa").assignment.rules == ()


def test_a_member_that_is_nothing_to_a_source_leaves_it_alone(scene):
    scene.member(*(f"X{host}" for host in HOSTS))
    scene.put()
    before = scene.outlook()
    for id, member in scene.members.items():
        scene.members[id] = replace(member, down=True)
        assert (scene.outlook() != before) == (id in scene.offered())
        scene.members[id] = member


@pytest.mark.parametrize(
    ("port", "host", "finding", "expected", "words"),
    [
        ({}, {}, Status.ACTIVE, Health.UP, ""),
        ({}, {}, Status.BUILD, Health.UNKNOWN, ""),
        ({}, {}, Status.ERROR, Health.DOWN, ""),
        ({}, {}, None, Health.UNKNOWN, "Waiting"),
        ({"standby": ("b",)}, {}, None, Health.UNKNOWN, "Waiting"),
        ({"host": None}, {}, Status.ACTIVE, Health.DOWN, "not bound"),
        ({"host": "b"}, {}, Status.ACTIVE, Health.DOWN, "different nodes"),
        ({}, {"silent": True}, Status.ACTIVE, Health.DOWN, "stopped reporting"),
        ({}, {"has_extension": False}, Status.ACTIVE, Health.DOWN, "extension"),
    ],
)
def test_health(scene, port, host, finding, expected, words):
    scene.ports["arm"] = replace(scene.ports["src"], id="arm")
    scene.settle(member=sync.Member(Mode.INLINE, "arm"))
    report = SourceReport("src", 1, (), (), finding and Finding(0, finding))
    scene.ports["src"] = replace(scene.ports["src"], **port)
    scene.hosts["a"] = replace(scene.hosts["a"], **host)
    scene.settle(**vars(hear(scene.watch, "a", report)))
    found, detail = health(scene.watch, scene.world, "")
    assert found is expected and words in detail


def disturb(scene, dice):
    """Change the world, and do not settle."""
    id, host = dice.choice("XY") + dice.choice(HOSTS), dice.choice(HOSTS)
    port = scene.ports.setdefault(id, NeutronPort(id, "p", id, 1450, host=id[1]))
    match dice.randrange(8):
        case 0:
            scene.members.pop(id, None)
        case 1:
            standby = tuple({dice.choice(HOSTS)} - {host})
            where = {"host": dice.choice([host, host, None]), "standby": standby}
            scene.ports["src"] = replace(scene.ports["src"], **where)
        case 2:
            scene.hosts[host] = Host(host, True, silent=dice.random() < 0.3)
        case 3:
            scene.selection = dice.choice(list(MemberSelection))
        case _:
            scene.members[id] = Member(
                id,
                port,
                weight=dice.randint(1, 3),
                drained=dice.random() < 0.2,
                down=dice.random() < 0.2,
                capabilities=dice.choice([None, ("http",), ("http", "mysql")]),
            )


def stir(scene, dice):
    match dice.randrange(6):
        case 0 | 1:
            before, outlook = scene.watch, scene.outlook()
            disturb(scene, dice)
            noticed = scene.outlook() != outlook
            scene.settle()
            assert noticed or scene.watch == before
        case 2:
            monitor_id = dice.choice("XXY")
            scene.put(
                dice.randint(1, 2),
                monitor_id,
                member_id=dice.choice([None, monitor_id + dice.choice(HOSTS)]),
                rules=dice.choice([None, None, HTTP, NEWER, SQL]),
                admin_state_up=dice.random() < 0.9,
            )
        case 3:
            scene.load(*(c.member_id for c in scene.watch.channels if c.assignment))
        case _:
            scene.confirm(dice.sample(HOSTS, 2))


@pytest.mark.parametrize("seed", range(6))
def test_any_history_is_noticed_announced_safe_and_converges(scene, seed):
    dice, told = random.Random(seed), {}
    scene.put()
    for _ in range(80):
        stir(scene, dice)
        watch = scene.watch
        now = [
            watch.source,
            [offer.monitor for offer in watch.offers],
            {
                c.id: (watch.progress[c.id].monitor_id, watch.progress[c.id].member_id)
                for c in watch.contracts
                if c.admin_state_up
            },
        ]
        assert told.setdefault(watch.generation, now) == now
        for contract in watch.contracts:
            assert not any(id in scene.status(contract.number) for id in scene.members)
            if contract.rules and contract.admin_state_up:
                for id in scene.offered(contract.monitor_id).keys() & scene.members:
                    assert contract.rules.digest in scene.channel(id).assignment.rules

    scene.hosts = {name: Host(name, True) for name in HOSTS}
    scene.ports["src"] = replace(scene.ports["src"], host="a", standby=())
    well = {"drained": False, "down": False, "capabilities": ("http", "mysql")}
    scene.member("Xa", "Ya", *scene.members, **well)
    for _ in range(4):
        scene.load(*(c.member_id for c in scene.watch.channels if c.assignment))
        scene.confirm(HOSTS)
    for contract in scene.watch.contracts:
        expected = "ACTIVE" if contract.admin_state_up else "DOWN"
        assert scene.status(contract.number).startswith(expected)
    wanted = {contract.monitor_id for contract in scene.watch.contracts}
    assert {offer.monitor.id for offer in scene.watch.offers} == wanted
    offered = {id for monitor_id in wanted for id in scene.offered(monitor_id)}
    assert (
        {c.member_id for c in scene.watch.channels} == offered <= scene.members.keys()
    )
