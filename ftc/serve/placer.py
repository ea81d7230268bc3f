"""Place each monitor's traffic by load, for the policies of every project at once.

The hash ring gives a monitor to one worker. The placement itself is in the contracts
and each member's capacity in its load, so another worker can take over at any time.
"""

import dataclasses
import logging
import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from flowtap.client.api import Client
from ftc.cloud import moves, pools
from ftc.errors import FtcError
from ftc.language.values import printable
from ftc.placement import slices
from ftc.placement.decide import decide
from ftc.placement.history import History
from ftc.placement.model import Decision, Member, Move, PlacedPort
from ftc.placement.pool import Pool, members_of
from ftc.serve.peers import Peers

LOG = logging.getLogger(__name__)

_MONITORS_AT_ONCE = 4


class Timing(NamedTuple):
    interval: float
    settle: float
    calm: float
    resync: float


class Placer:
    def __init__(self, client: Client, peers: Peers, timing: Timing) -> None:
        self._client = client
        self._peers = peers
        self._timing = timing
        self._threads = ThreadPoolExecutor(_MONITORS_AT_ONCE)
        self._monitors: dict[str, _Monitor] = {}
        self._passes: dict[str, Future[None]] = {}

    def run(self) -> None:
        while True:
            try:
                self._start_passes()
            except FtcError as error:
                LOG.warning("Placement: %s", error)
            except Exception:
                LOG.exception("Placement failed")
            time.sleep(self._timing.interval)

    def _start_passes(self) -> None:
        self._passes = {id: p for id, p in self._passes.items() if not p.done()}
        self._monitors = {
            id: self._monitors.get(id) or _Monitor(self._client, id, self._timing)
            for id in pools.placed_monitors(self._client.connection)
            if self._peers.is_mine(id)
        }
        for id in self._monitors.keys() - self._passes.keys():
            self._passes[id] = self._threads.submit(self._pass, id, self._monitors[id])

    def _pass(self, id: str, monitor: "_Monitor") -> None:
        try:
            # While the ring changes, two workers may each think that it is theirs.
            with self._peers.turn(f"monitor {id}") as ours:
                if ours:
                    monitor.place()
        except FtcError as error:
            LOG.warning("Monitor %s: %s", id, error)
        except Exception:
            LOG.exception("Could not place monitor %s", id)


class _Monitor:
    def __init__(self, client: Client, id: str, timing: Timing) -> None:
        self._client = client
        self._id = id
        self._timing = timing
        self._history = History(timing.calm)
        self._ports: list[PlacedPort] = []
        self._read_at = -math.inf
        # The moves that failed, and when. Another way is sought meanwhile.
        self._failures: dict[str, tuple[Move, float]] = {}
        self._noted: set[tuple[str, str]] = set()

    def place(self) -> None:
        # The contracts are many, so they are read only now and then, and to act.
        if time.monotonic() < self._read_at + self._timing.resync:
            members = members_of(pools.members(self._client.connection, self._id))
            if not self._decide(members).moves:
                return
        pool = pools.fetch(self._client.connection, self._id)
        # A contract without an owner was placed by hand, if at all.
        self._ports = pool.ports(lambda stored: bool(stored.contract.owner))
        self._read_at = time.monotonic()
        if todo := self._decide(members_of(pool.members)).moves:
            self._read_at = -math.inf
            self._carry_out(pool, todo)

    def _decide(self, members: list[Member]) -> Decision:
        now = time.time()
        self._failures = {
            port: (move, at)
            for port, (move, at) in self._failures.items()
            if now < at + self._timing.calm
        }
        members = self._history.observe(members, self._ports, now)
        ports = [port for each in self._ports if (port := self._after_failure(each))]
        decision = decide(members, ports, now, self._timing.settle)
        # By cause, since the figures before it change with every report.
        noted = {(id, note.rpartition(": ")[2]) for id, note in decision.notes.items()}
        for id, _ in noted - self._noted:
            LOG.warning("Monitor %s: %s", self._id, printable(decision.notes[id]))
        self._noted = noted
        return decision

    def _after_failure(self, port: PlacedPort) -> PlacedPort | None:
        if port.id not in self._failures or port.torn:
            return port
        move, at = self._failures[port.id]
        if move.after.slices and not port.layout.slices:
            return dataclasses.replace(port, hashes=())  # Its quota may be used up.
        return port if time.time() >= at + self._timing.settle else None

    def _carry_out(self, pool: Pool, todo: list[Move]) -> None:
        labels = {member.id: member.label for member in members_of(pool.members)}
        failed = moves.carry_out(self._client, pool, todo)
        for move in todo:
            port = move.port_id
            if port in failed:
                self._failures[port] = move, time.time()
                LOG.warning(
                    "Monitor %s: port %s stays: %s", self._id, port, failed[port]
                )
            else:
                how = f"{slices.describe(move.after, labels)}, as {move.reason}"
                LOG.info("Monitor %s: port %s to %s", self._id, port, printable(how))
