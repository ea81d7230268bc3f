"""The time and memory for ten million rules, from the server's JSON to the kernel."""

import contextlib
import time

from flowtap.collector import collector_paused
from flowtap.edge.wire import Wire
from tests.bench.edge import cloud
from tests.bench.figures import FEWEST_ROUNDS, Figure
from tests.harness.edge_wire import group, rule

_RULES = 10_000_000


def _timed(shard, *pages):
    began = time.perf_counter()
    for page in pages:
        with collector_paused():
            cloud.hear(shard, page)
    return time.perf_counter() - began


def measure(rounds):
    pages = list(cloud.Cloud(_RULES).pages())
    many = [rule(f"11.0.{n // 250}.{n % 250}") for n in range(50_000)]
    loads, changes, rebuilds = [], [], []
    for _ in range(min(rounds, FEWEST_ROUNDS)):
        with contextlib.closing(Wire(1 << 16)) as wire:
            shard = cloud.new_shard(wire)
            loads.append(_timed(shard, *pages))
            tables, size = shard.wall.tables, shard.wall.tables.nbytes / 1e6
            assert len(tables.live()) * cloud.EACH == _RULES
            changes.append(
                _timed(shard, cloud.answer(groups=[group("10.0.0.1", many[0])]))
            )
            rules = group("10.0.0.1", *many)
            while shard.wall.tables is tables:
                rules.rules = rules.rules[24:]
                taken = _timed(shard, cloud.answer(groups=[rules]))
            rebuilds.append(taken)
    yield Figure("Ten million rules, loaded", "s", loads, most=10)
    yield Figure("Their tables", "MB", [size], most=200, is_count=True)
    yield Figure("One address changed", "s", changes, most=1)
    yield Figure("A change that finds the tables full", "s", rebuilds, most=1)
