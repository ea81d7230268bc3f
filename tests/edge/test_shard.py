"""How a shard follows the server's answers, judged by what its wire then passes."""

import pytest

from flowtap.edge.shard import Identity, Shard
from flowtap.edge.wire import Wire
from flowtap.edge_sync import Answer, Subnet
from flowtap.model.contract import FailureMode
from flowtap.model.edge import shard_of
from flowtap.model.rules import Mode
from tests.harness.edge_wire import SUBNETS, XDP_DROP, frame, group, rule

WEB, MAIL = rule("0.0.0.0/0", 6, 80), rule("0.0.0.0/0", 6, 25)
A, B = "203.0.113.1", "203.0.113.2"


class Scene:
    def __init__(self):
        self.wire = Wire(4096)
        self.shard = Shard(Identity("", "one", 30, announces=True), self.wire)

    def answer(self, session="s", shards=("one",), after=None, **more):
        call = self.shard.call()
        call.after = call.after if after is None else after
        head = "e", session, Mode.ENFORCE, FailureMode.OPEN, list(shards)
        self.shard.hear(call, Answer(*head, **more))
        return call

    def load(self, *groups, **more):
        self.answer(groups=groups, subnets=SUBNETS, cursor="", **more)

    def open_ports(self, address):
        judge = self.wire.program.judge
        return [
            p for p in (25, 80) if judge(frame("192.0.2.1", address, 6, p)) != XDP_DROP
        ]


@pytest.fixture
def scene():
    made = Scene()
    yield made
    made.wire.close()


def test_nothing_is_dropped_until_all_rules_are_there(scene):
    scene.answer(groups=[group(A, WEB)], subnets=SUBNETS, cursor=A)
    assert scene.open_ports(B) == [25, 80]
    assert scene.answer(groups=[group(B, MAIL)], gone=[A], cursor="").after == A
    assert (scene.open_ports(A), scene.open_ports(B)) == ([], [25])
    assert scene.shard.call().report.mode is Mode.ENFORCE


@pytest.mark.parametrize("again", [{"after": ""}, {"session": "new"}])
def test_a_pass_removes_what_it_does_not_name(scene, again):
    wide = "203.0.114.0/24"
    scene.load(group(A, WEB), group(B, WEB), group(wide, MAIL))
    scene.answer(groups=[group(A, WEB)], subnets=SUBNETS, cursor=A, **again)
    assert (scene.open_ports(B), scene.open_ports("203.0.114.9")) == ([80], [25])
    scene.answer(again.get("session", "s"), after=A, cursor="")
    assert [scene.open_ports(ip) for ip in (A, B, "203.0.114.9")] == [[80], [], []]


def test_passes_that_change_nothing_take_no_room(scene):
    many = [rule(f"10.{n // 250}.{n % 250}.1") for n in range(5000)]
    groups = group(A, *many), group("203.0.114.0/24", *many)
    scene.load(*groups)
    tables = scene.shard.wall.tables
    for _ in range(40):
        scene.load(*groups, after="")
    assert scene.shard.wall.tables is tables


def test_the_tables_are_rebuilt_whole_and_no_larger_than_needed(scene):
    scene.load(group(A, WEB), group("203.0.114.0/24", MAIL))
    many, sizes = [rule(f"10.{n // 250}.{n % 250}.1") for n in range(20000)], {}
    for turn in range(30):
        scene.answer(groups=[group(B, *many[turn:], (WEB, MAIL)[turn % 2])])
        found = [scene.open_ports(ip) for ip in (A, B, "203.0.114.9")]
        assert found == [[80], [(80, 25)[turn % 2]], [25]]
        sizes[scene.shard.wall.tables.seed] = scene.shard.wall.tables.nbytes
    assert len(sizes) > 3
    assert max(sizes.values()) < 2 << 20


def test_a_new_subnet_is_guarded_only_once_its_addresses_are_known(scene):
    scene.load()
    scene.answer(subnets=[*SUBNETS, Subnet("new", "198.18.7.0/24")])
    assert scene.open_ports("198.18.7.1") == [25, 80]
    assert scene.answer(groups=[group("198.18.7.1", WEB)]).subnet_ids == ["new"]
    assert [scene.open_ports(f"198.18.7.{n}") for n in (1, 2)] == [[80], []]


def test_it_announces_its_own_projects_and_stands_in_for_the_rest(scene):
    shards = ["one", "two"]
    projects = {shard_of(name, shards): name for name in map(str, range(20))}
    scene.load(
        group(A, project=projects["one"]),
        group(B, project=projects["two"]),
        shards=shards,
    )
    whole = {each.cidr for each in SUBNETS}
    assert set(scene.shard.routes()) == {f"{A}/32", *whole}
    scene.answer(shards=["one"])
    assert set(scene.shard.routes()) == {f"{A}/32", f"{B}/32", *whole}
    scene.answer(shards=["two"])
    assert scene.shard.routes() == []
