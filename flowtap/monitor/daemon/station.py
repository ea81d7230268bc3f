"""One program that frames are steered to, with its supervision, logs and load."""

import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from flowtap.monitor.daemon.sorter import Sorter
from flowtap.monitor.engines.base import Engine
from flowtap.monitor.host import detour
from flowtap.monitor.host.confinement import Confinement
from flowtap.monitor.host.load import LoadMeter, Totals
from flowtap.monitor.host.steering import Counts
from flowtap.monitor.host.supervisor import Supervisor


class Station:
    """Its lanes must have been built."""

    def __init__(
        self, engine: Engine, confinement: Confinement, lock: Path, sorter: Sorter
    ) -> None:
        self.engine = engine
        self.sorter = sorter
        self._wiring = wiring = engine.site.wiring
        self._detour = None
        if detour.LANE in engine.lanes.own:
            ends = wiring.far_end(detour.LANE), wiring.near_end("data")
            self._detour = detour.Detour(*ends)
        self.supervisor = Supervisor(
            engine,
            confinement,
            lock,
            lambda: wiring.delivered(engine.lanes),
            sorter.engine_ended,
        )
        self._meter = LoadMeter(self._totals(wiring.offered()), engine.buffer_frames)

    def rotate(self) -> None:
        if self.supervisor.pid and self.sorter.rotate():
            self.engine.reopen(self.supervisor.pid)

    def figures(
        self, offered: Counts, assignments: Iterable[Mapping[str, Any]]
    ) -> dict[str, Any]:
        """Those of a report, for the time since the last call."""
        rates = self._meter.rates(self._totals(offered), assignments)
        return {"cpu": round(self.supervisor.cpu(), 3), **rates}

    def _totals(self, offered: Counts) -> Totals:
        pulse = self.supervisor.pulse
        detoured = self._detour.lost() if self._detour else 0
        return Totals(
            offered=offered,
            at=time.monotonic(),
            missed=self._wiring.missed(),
            spilled=self._wiring.spilled(self.engine.lanes) + detoured,
            engine=(pulse.packets, pulse.drops) if pulse else None,
            run=self.supervisor.starts,
            handed_on=self._wiring.returned(self.engine.exits),
        )
