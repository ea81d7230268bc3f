"""No single frame or change of rules makes much work."""

import gzip
import json
import random

import pytest

from flowtap.monitor.gate import assignments, lanes, ports
from flowtap.monitor.gate.batch import Batch
from flowtap.monitor.gate.errors import Unanalysable
from flowtap.monitor.gate.judge import MAX_BODY
from flowtap.monitor.gate.packet import ACK, SYN
from flowtap.monitor.gate.protocols.http.body import Body
from flowtap.monitor.gate.stream import MAX_AHEAD
from tests.unit.gate.test_ports import Bench, document, tcp


@pytest.mark.parametrize("mode", ["enforce", "audit"])
def test_little_may_wait_behind_a_hole(mode):
    bench, scale = Bench(mode=mode), b"\1\3\3\7"
    assert bench.passes(tcp(100, SYN, options=scale))
    assert bench.passes(tcp(500, SYN | ACK, ack=101, inbound=True, options=scale))
    assert bench.passes(tcp(501, ACK, ack=101, inbound=True))
    assert bench.passes(tcp(100 + MAX_AHEAD, ACK, b"a"))
    assert not bench.send(tcp(101 + MAX_AHEAD, ACK, b"a"))
    assert bench.passes(tcp(102 + MAX_AHEAD, ACK))
    assert bench.passes(tcp(101, ACK, b"G"))
    assert bench.passes(tcp(101 + MAX_AHEAD, ACK, b"a"))
    assert bench.ports.alerts.take() == []


def test_a_filled_hole_fills_the_batch():
    lane = lanes.Lane(inlet=None)
    assert not lane.full
    lane.batch.shown += [bytes(60_000)] * 2
    assert lane.full


@pytest.mark.parametrize("noise", [0, 200_000])
def test_a_bomb_is_given_up_early(noise):
    body, pieces = Body(b"gzip", b"a/b", False), []
    body._take = lambda data: pieces.append(len(data))
    with pytest.raises(Unanalysable, match="bomb"):
        body.add(gzip.compress(random.Random(0).randbytes(noise) + bytes(8 << 20)))
    assert sum(pieces) < noise + 2 * MAX_BODY


def test_connections_meet_new_rules_a_few_at_a_time_or_when_they_send(monkeypatch):
    monkeypatch.setattr(ports, "REVIEWS", 4)
    bench = Bench()
    assert all(bench.open(port=n) for n in range(1, 11))
    assert bench.open(tag=2)
    connections = list(bench.table.connections.values())
    bench.load(connections=[])
    assert sum(one.denied for one in connections) == 3
    assert all(one.denied for one in bench.ports.by_tag[2].table.connections.values())
    assert not connections[0].denied
    assert not bench.passes(tcp(101, ACK, b"G", port=1))
    for denied in (8, 10):
        bench.ports.review(Batch(0))
        assert sum(one.denied for one in connections) == denied


def test_ports_are_read_a_few_at_a_time_and_keep_their_rules(monkeypatch, tmp_path):
    monkeypatch.setattr(assignments, "ITEMS", 20)
    path = tmp_path / "assignments.json"
    file = assignments.AssignmentsFile(path)

    def turns(digest, *names, **more):
        entries = [
            {"vlan_id": tag, "port_id": name, "project_id": "p", "digest": digest}
            | {"rules": [document(resolvers=["10.0.0.9"] * 15 * (tag == 1), **more)]}
            for tag, name in enumerate(names, 1)
        ]
        path.write_text(json.dumps({"assignments": entries}))
        return [
            {one.port_id: one.digest for one in found.values()}
            for found in iter(file.changed, None)
        ]

    assert turns("1", "a", "b") == [{"b": "1"}, {"a": "1", "b": "1"}]
    assert turns("22", "a", "b") == [{"a": "1", "b": "22"}, {"a": "22", "b": "22"}]
    assert turns("333", "c", "b") == [{"b": "333"}, {"b": "333", "c": "333"}]
    monkeypatch.undo()
    assert turns("4444", "c", "d", mode="wrong") == [{"c": "333"}]
