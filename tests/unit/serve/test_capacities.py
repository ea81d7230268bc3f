"""A member's capacity outlives the worker that saw it busy."""

import pytest

from ftc.placement.model import Load, Member
from ftc.serve.capacities import Capacities

BUSY = Member("a", "node1", Load(100, cpu=1, offered=150, drops=50))
IDLE = Member("a", "node1", Load(200, cpu=0.1, offered=0))


def test_a_restart_keeps_it(tmp_path):
    Capacities(tmp_path / "new" / "m.json").fill_in([BUSY])
    (member,) = Capacities(tmp_path / "new" / "m.json").fill_in([IDLE])
    assert member.load.capacity == 100


@pytest.mark.parametrize("text", ["", "[]", '{"a": 1}', '{"a": {"capacity": "x"}}'])
def test_a_damaged_file_is_replaced(tmp_path, caplog, text):
    (path := tmp_path / "m.json").write_text(text)
    capacities = Capacities(path)
    assert "learnt anew" in caplog.text
    assert capacities.fill_in([IDLE]) == [IDLE]
    capacities.fill_in([BUSY])
    assert Capacities(path).fill_in([IDLE])[0].load.capacity == 100
