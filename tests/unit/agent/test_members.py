import collections
import dataclasses
import random
import uuid

import pytest

from flowtap.model.contract import Action, Delivery, Status, Terms
from flowtap.model.monitor import MemberSelection, Mode
from flowtap.sync import (
    Candidate,
    Channel,
    Contract,
    Member,
    Monitor,
    Node,
    Readiness,
    Source,
)
from flowtap_agent.compile import routes
from flowtap_agent.compile.compiler import Compiler
from flowtap_agent.compile.features.member_probes import Check
from flowtap_agent.compile.members import BUCKETS, Pool
from flowtap_agent.compile.topology import Bridge, Settings, SwitchPort, Topology
from flowtap_agent.health import members

NODES = {n: Node(f"node{n}", f"192.0.2.{n}") for n in (1, 2, 3)}
MAC = "fa:16:3e:00:00:01"
REDIRECT = Terms(action=Action.REDIRECT, delivery=Delivery.VLAN)
ALL_ALIVE = {"m1": True, "m2": True, "m3": True}


def source(
    selection=MemberSelection.LOCAL, prefer=None, pending=(), name="vm", has_rules=False
):
    """On node 1, with the member mN on node N, through channel N."""
    channels = tuple(
        Channel(
            n,
            f"m{n}",
            MAC,
            node,
            7,
            Readiness.PENDING if n in pending else Readiness.READY,
        )
        for n, node in NODES.items()
    )
    candidates = tuple(Candidate(f"m{n}", n, 1) for n in NODES)
    contract = Contract("c", 1, 0, REDIRECT, prefer)
    monitor = Monitor("ids", Mode.INLINE, selection, candidates, (contract,), has_rules)
    return Source(name, 1, MAC, 1450, True, NODES[1], (), channels, (), (monitor,))


def topology(alive, late=()):
    probes = [p for n in (2, 3) for p in routes.probes(source(), NODES[n].address)]
    ports = tuple(
        SwitchPort(name, n, n, name, 1450) for n, name in enumerate(["vm", "m1"], 5)
    )
    settings = Settings(NODES[1].host, NODES[1].address)
    crosses = dict.fromkeys(probes, True)
    return Topology(settings, Bridge(ports, 2), crosses, alive, late=frozenset(late))


def finding(watched, alive):
    report = Compiler().compile({"vm": watched}, topology(alive)).reports["vm"]
    return report.contracts[0]


SPREAD = MemberSelection.CONNECTIONS


@pytest.mark.parametrize(
    ("watched", "verdicts", "status", "using", "settling"),
    [
        (source(), {}, Status.ACTIVE, (1,), False),
        (source(prefer="m3"), {}, Status.ACTIVE, (3,), False),
        (source(prefer="m3"), {"m3": False}, Status.ACTIVE, (1,), False),
        (source(prefer="m3", pending=[3]), {}, Status.ACTIVE, (1,), True),
        (source(pending=[1]), {"m2": False}, Status.ACTIVE, (3,), True),
        (source(), {"m1": False, "m3": False}, Status.ACTIVE, (2,), False),
        (source(), {"m1": None, "m3": False}, Status.ACTIVE, (2,), True),
        (source(), dict.fromkeys(ALL_ALIVE, False), Status.DOWN, (), False),
        (source(pending=NODES), {}, Status.BUILD, (), True),
        (source(SPREAD), {}, Status.ACTIVE, (1, 2, 3), False),
        (source(SPREAD), {"m2": False}, Status.ACTIVE, (1, 3), False),
        (source(SPREAD, prefer="m2"), {}, Status.ACTIVE, (2,), False),
    ],
)
def test_the_choice_of_members(watched, verdicts, status, using, settling):
    alive = {k: v for k, v in (ALL_ALIVE | verdicts).items() if v is not None}
    found = finding(watched, alive)
    assert (found.status, found.using, found.settling) == (status, using, settling)


@pytest.mark.parametrize(
    ("watched", "dead", "late", "using", "probed_often"),
    [
        (source(), "", "", (1,), "m1"),
        (source(), "m3", "m1", (2,), "m1 m2"),
        (source(), "", "m1 m2", (3,), "m1 m3"),
        (source(prefer="m3"), "", "m3", (1,), "m1 m3"),
        (source(SPREAD), "", "m2", (1, 3), "m1 m2 m3"),
        (source(SPREAD, prefer="m2"), "", "", (2,), "m2"),
        (source(SPREAD, prefer="m2"), "", "m2", (1, 3), "m1 m2 m3"),
        (source(), "", "m1 m2 m3", (1,), "m1"),
        (source(), "m2 m3", "m1", (1,), ""),
        (source(pending=[2, 3]), "", "m1", (1,), ""),
        (source(has_rules=True), "", "m1", (1,), ""),
    ],
)
def test_a_late_member_is_passed_over_only_where_that_does_no_harm(
    watched, dead, late, using, probed_often
):
    now = topology(ALL_ALIVE | dict.fromkeys(dead.split(), False), late.split())
    program = Compiler().compile({"vm": watched}, now)
    (found,) = program.reports["vm"].contracts
    assert (found.status, found.using) == (Status.ACTIVE, using)
    used = {id for team in program.teams for id in team.used}
    assert used == set(probed_often.split())


def test_a_monitor_without_members_leaves_it_to_the_failure_mode():
    (monitor,) = source().monitors
    monitors = (dataclasses.replace(monitor, candidates=()),)
    found = finding(dataclasses.replace(source(), channels=(), monitors=monitors), {})
    assert found.detail == "No member of the monitor is usable. Frames are dropped."


@pytest.mark.parametrize(
    ("alive", "return_port_id", "status"),
    [
        ({"m1": True}, None, Status.ACTIVE),
        ({"m1": False}, None, Status.DOWN),
        ({}, None, Status.BUILD),
        ({"m1": True}, "elsewhere", Status.DOWN),
    ],
)
def test_a_member_without_sources_is_probed(alive, return_port_id, status):
    member = Member(Mode.INLINE, return_port_id)
    own = Source("m1", 1, MAC, 1450, False, NODES[1], (), (), (), member=member)
    program = Compiler().compile({"m1": own}, topology(alive))
    assert program.reports["m1"].member.status is status
    assert set(program.checks) == (set() if return_port_id else {"m1"})


def test_an_incremental_compile_equals_a_fresh_one():
    rng, compiler = random.Random(1), Compiler()
    for _ in range(30):
        pending = rng.sample(list(NODES), rng.randint(0, 1))
        selection = rng.choice(list(MemberSelection))
        sources = {"vm": source(selection, rng.choice([None, "m2"]), pending)}
        alive = {name: rng.random() < 0.8 for name in ALL_ALIVE}
        now = topology(alive, rng.sample(list(ALL_ALIVE), rng.randint(0, 2)))
        program = compiler.compile(sources, now)
        assert program == Compiler().compile(sources, now)
        assert len({flow.slot for flow in program.flows}) == len(program.flows)


def owners(weights):
    pool = Pool(tuple(sorted(weights.items())))
    return [pool.weights[index][0] for index in pool.buckets()]


@pytest.mark.parametrize("seed", range(10))
def test_buckets_follow_the_weights_and_move_only_when_they_must(seed):
    rng = random.Random(seed)
    ids = [str(uuid.UUID(int=rng.getrandbits(128))) for _ in range(4)]
    weights = {id: rng.randint(1, 3) for id in ids[:3]}
    before = owners(weights)
    for id, count in collections.Counter(before).items():
        fair = BUCKETS * weights[id] / sum(weights.values())
        assert count == pytest.approx(fair, rel=0.15)
    for changed, id in (
        (weights | {ids[3]: 2}, ids[3]),
        (weights | {ids[0]: 9}, ids[0]),
    ):
        moves = {(a, b) for a, b in zip(before, owners(changed), strict=True) if a != b}
        assert {new for _, new in moves} == {id}


class Wire:
    """Runs rounds against a member that answers or not."""

    def __init__(self):
        self.health = members.Health(misses=4)
        self.health.watch({"m": Check(1, ())})

    def run(self, answers, echo=True):
        """The verdict after each round."""
        verdicts = ""
        for answer in answers:
            (probe, _), (own, _) = self.health.next_round()
            verdicts += {True: "U", False: "D", None: "?"}[self.health.alive.get("m")]
            for frame, arrives in ((probe, answer == "+"), (own, echo)):
                if arrives:
                    self.health.answered(frame)
        return verdicts


def test_a_member_dies_after_its_misses_and_rises_slowly():
    assert Wire().run("+----+++++++") == "?UUUUDDDDDDU"
    assert Wire().run("+---+---+---") == "?UUUUUUUUUUU"
    assert Wire().run("-----++") == "????DDU"


def test_a_stalled_switch_blames_no_member():
    wire = Wire()
    wire.run("+")
    assert set(wire.run("-" * 20, echo=False)) == {"U"}


def test_a_flapping_member_stays_out_until_it_is_steady():
    wire = Wire()
    verdicts = wire.run(("+" * 12 + "-" * 5) * 30)
    assert verdicts.count("DU") == 2
    assert wire.run("+" * (members.FORGIVEN + 30)).endswith("U")
    assert wire.run("-----" + "+" * (members.RISE + 2)).endswith("DU")
