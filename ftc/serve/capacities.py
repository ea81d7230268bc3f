"""Remember a monitor's members' capacities in a file, where their load has none.

Without this, a small member would look as large as any once it had been relieved.
"""

import dataclasses
import json
import logging
import os
from pathlib import Path

from flowtap.model import capacity
from ftc.placement.model import Member

LOG = logging.getLogger(__name__)


class Capacities:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._reported_at: dict[str, float] = {}
        self._known: dict[str, dict[str, float | None]] = {}
        try:
            for id_, known in json.loads(path.read_text()).items():
                self._known[id_] = {
                    n: float(known[n]) for n in ("capacity", "capacity_at")
                }
        except FileNotFoundError:
            pass
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            LOG.warning(
                "Cannot read %s, so capacities are learnt anew: %r", path, error
            )

    def fill_in(self, members: list[Member]) -> list[Member]:
        known = {
            m.id: each for m in members if (each := self._learn(m)).get("capacity")
        }
        self._reported_at = {m.id: m.load.reported_at for m in members if m.load}
        # An empty list may be a failed one, which must not cost the memory.
        if members and known != self._known:
            self._known = known
            self._save()
        return [
            dataclasses.replace(
                m, load=dataclasses.replace(m.load, capacity=known[m.id]["capacity"])
            )
            if m.load and m.load.capacity is None and m.id in known
            else m
            for m in members
        ]

    def _learn(self, member: Member) -> dict[str, float | None]:
        before, load = self._known.get(member.id, {}), member.load
        if load is None or load.reported_at == self._reported_at.get(member.id):
            return before
        report = {
            "cpu": load.cpu,
            "packets_per_second": load.offered,
            "drops_per_second": load.drops,
        }
        return capacity.learn(before, report, load.reported_at)

    def _save(self) -> None:
        scratch = self._path.with_suffix(".new")
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            scratch.write_text(json.dumps(self._known))
            os.replace(scratch, self._path)
        except OSError as error:
            LOG.warning("Cannot write %s: %s", self._path, error.strerror)
