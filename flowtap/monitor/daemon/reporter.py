"""Make the member's report for its registrar, and its status file."""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from flowtap import files
from flowtap.monitor.daemon.membership import Membership
from flowtap.monitor.daemon.station import Station
from flowtap.monitor.engines import choice
from flowtap.monitor.engines.base import Site
from flowtap.monitor.errors import MonitorError

STATUS = "status.json"


class Reporter:
    def __init__(
        self,
        site: Site,
        state: Path,
        stations: Sequence[Station],
        membership: Membership,
        interval: float,
        give_up: Callable[[MonitorError], None],
    ) -> None:
        #: A new object whenever the registrar is to be told.
        self.report: dict[str, Any] | None = None
        self._site = site
        self._status_path = state / STATUS
        self._engine_name = choice.name(site)
        self._stations = stations
        self._membership = membership
        self._interval = interval
        self._give_up = give_up
        self._measured_at = time.monotonic()
        self._figures = self._load()
        self._status: dict[str, Any] = {}

    def _load(self) -> dict[str, Any]:
        """Every program is offered the same frames, and the one worst off counts."""
        offered = self._site.wiring.offered()
        assignments = self._membership.answer["assignments"]
        each = [station.figures(offered, assignments) for station in self._stations]
        return each[0] | {
            name: max(figures[name] for figures in each)
            for name in ("cpu", "drops_per_second")
        }

    def _loaded(self) -> list[Any]:
        """What the gate enforces, unless a program in the frames' path is down."""
        holders = (each for each in self._stations if each.engine.lanes.returns)
        pulse = self._stations[-1].supervisor.pulse
        is_open = all(each.supervisor.pulse for each in holders)
        return list(pulse.loaded) if pulse and is_open else []

    def readiness(self) -> dict[str, Any]:
        return {
            "loaded": self._loaded(),
            "running": all(station.supervisor.pulse for station in self._stations),
        }

    def measure(self) -> None:
        now = time.monotonic()
        due = now - self._measured_at >= self._interval
        if due:
            self._measured_at = now
            try:
                self._figures = self._load()
            except MonitorError:
                # Without its table the member gets no frames, yet would report health.
                if not self._site.wiring.is_whole():
                    self._give_up(
                        MonitorError(
                            "the daemon's nftables table was removed, perhaps by a "
                            "firewall's 'flush ruleset'; start again"
                        )
                    )
                raise
        urgent = self.readiness()
        # Contracts wait for these, so a change does not wait for the next report.
        if due or self.report is None or self.report | urgent != self.report:
            capabilities = self._stations[-1].engine.capabilities
            self.report = {
                "engine": self._engine_name,
                "capabilities": sorted(map(str, capabilities)),
                "interval": self._interval,
                **urgent,
                **self._figures,
            }

    def write_status(self) -> None:
        membership = self._membership
        supervisors = [station.supervisor for station in self._stations]
        status = {
            "member_id": membership.member_id,
            "registered": membership.registered and not membership.deleted,
            "daemon_pid": os.getpid(),
            "engine_pid": supervisors[0].pid,
            "engine_starts": supervisors[0].starts,
            "cgroups": [str(group) for each in supervisors for group in each.cgroups],
            "report": self.report,
        }
        if self._site.inline:
            gate = supervisors[-1]
            status |= {"gate_pid": gate.pid, "gate_starts": gate.starts}
        if status != self._status:
            files.save(self._status_path, status)
            self._status = status

    def remove_status(self) -> None:
        self._status_path.unlink(missing_ok=True)
