"""No single frame or change of rules makes much work."""

import gzip
import random

import pytest

from flowtap.monitor.gate import lanes
from flowtap.monitor.gate.body import Body
from flowtap.monitor.gate.errors import Unanalysable
from flowtap.monitor.gate.packet import ACK, SYN
from flowtap.monitor.gate.stream import MAX_AHEAD
from flowtap.monitor.judge import MAX_BODY
from tests.unit.gate.test_ports import Bench, tcp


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


def test_a_filled_hole_fills_the_batch(monkeypatch):
    monkeypatch.setattr(lanes, "Inlet", lambda interface: None)
    lane = lanes.Lane("none")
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
