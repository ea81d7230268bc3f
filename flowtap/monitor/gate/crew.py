"""Run several gates on one interface, each for a share of the tags.

They act as one: a probe passes each in turn, their statuses are added up, and when one
ends, all do.
"""

import json
import logging
import multiprocessing
import os
import signal
import socket
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from pathlib import Path
from typing import NamedTuple

from flowtap.monitor.gate.errors import GateError
from flowtap.monitor.gate.records import Record, Records

LOG = logging.getLogger(__name__)

_TICK = 0.1


class Seat(NamedTuple):
    """A worker's place among `of`."""

    directory: Path
    number: int = 0
    of: int = 1
    #: Probes come from the worker before and go to the next, or else the interface.
    before: socket.socket | None = None
    after: socket.socket | None = None

    def serves(self, tag: int) -> bool:
        return tag % self.of == self.number


def directories(top: Path, workers: int) -> list[Path]:
    """Where each worker logs."""
    return [top / f"worker-{n + 1}" for n in range(workers)] if workers > 1 else [top]


def run(top: Path, workers: int, work: Callable[[Seat], None]) -> None:
    """`work` must return soon after SIGTERM."""
    records, homes = Records(top), directories(top, workers)
    pairs = [socket.socketpair(type=socket.SOCK_DGRAM) for _ in homes[1:]]
    befores, afters = [None, *(p[0] for p in pairs)], [*(p[1] for p in pairs), None]
    processes = []
    for number, home in enumerate(homes):
        home.mkdir(exist_ok=True)
        (home / "status.json").unlink(missing_ok=True)
        seat = Seat(home, number, workers, befores[number], afters[number])
        fork = multiprocessing.get_context("fork")
        processes.append(fork.Process(target=_sit, args=(work, seat), name=home.name))
        processes[-1].start()
    stopping: list[int] = []
    for each in (signal.SIGTERM, signal.SIGINT):
        signal.signal(each, lambda number, _: stopping.append(number))
    try:
        stamps = [0] * workers
        while not (wait([p.sentinel for p in processes], _TICK) or stopping):
            # A status that stands still is how a worker's hang shows.
            latest = [_stamp(home) for home in homes]
            if all(
                new not in (0, old) for new, old in zip(latest, stamps, strict=True)
            ):
                stamps = latest
                records.status(_total(homes))
    finally:
        for process in processes:
            process.terminate()
        for process in processes:
            process.join()
    if not stopping:
        first = max(processes, key=lambda process: bool(process.exitcode))
        raise GateError(f"{first.name} ended with status {first.exitcode}")


def _sit(work: Callable[[Seat], None], seat: Seat) -> None:
    def follow_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=follow_parent, daemon=True).start()
    try:
        work(seat)
    except (GateError, OSError) as error:
        LOG.error("%s: %s", seat.directory.name, error)
        raise SystemExit(1) from None


def _stamp(home: Path) -> int:
    try:
        return (home / "status.json").stat().st_mtime_ns
    except FileNotFoundError:
        return 0


def _total(homes: Sequence[Path]) -> Record:
    parts = [json.loads((home / "status.json").read_bytes()) for home in homes]
    loaded = [one for part in parts for one in part["loaded"]]
    ports = Counter[str]()
    for part in parts:
        ports.update(part["ports"])
    return {
        "loaded": sorted(loaded, key=lambda one: one["vlan_id"]),
        **{key: sum(p[key] for p in parts) for key in ("packets", "bytes", "drops")},
        "ports": ports,
    }
