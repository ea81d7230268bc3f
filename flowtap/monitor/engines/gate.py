"""The gate, which enforces the rules on every inline member: alone, or with Zeek."""

import math
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flowtap import files
from flowtap.model.rules import Capability, inspecting
from flowtap.monitor.engines import connections
from flowtap.monitor.engines.base import Answer, Engine, Record, Site
from flowtap.monitor.engines.zeek import HOLDERS, SCRIPTS, Zeek
from flowtap.monitor.errors import MonitorError
from flowtap.monitor.gate import crew
from flowtap.monitor.gate.errors import GateError
from flowtap.monitor.gate.inspectors.base import spec
from flowtap.monitor.host.program import Pulse
from flowtap.monitor.host.steering import Lanes
from flowtap.monitor.logs import ALERTS, REQUESTS
from flowtap.monitor.logs.tenures import Clue

_LANE = "gate"


class Gate(Engine):
    name = "gate"
    # The gate needs the last of these to start Zeek without the others.
    privileges = (*Engine.privileges, "bpf", "perfmon", "setpcap")
    # The gate does not count the frames that it drops for their tag.
    counts_every_frame = False
    reopens = (ALERTS, REQUESTS)
    lanes = Lanes([("", _LANE)], probes=_LANE, returns=True, takes_offloads=True)

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.inherits = [site.keys]
        try:
            names = [spec(text).name for text in self.options.inspector]
        except GateError as error:
            raise MonitorError(f"[engine] inspector: {error}") from None
        self.capabilities = [*Capability, *map(inspecting, names)]

    def log_directories(self) -> list[Path]:
        now = crew.directories(self.directory, self.options.zeek_workers)
        return sorted({self.directory, *now, *self.directory.glob("worker-*")})

    def prepare(self) -> list[str]:
        (self.directory / "status.json").unlink(missing_ok=True)
        memory = self.options.memory_limit_mb
        return [
            *(sys.executable, "-m", "flowtap.monitor.gate"),
            *("--interface", self.site.device(_LANE)),
            *("--directory", str(self.directory)),
            f"--workers={self.options.zeek_workers}",
            f"--stall-seconds={math.ceil(self.options.hang_timeout)}",
            # The gate's own bound on memory must be reached before the cgroup's, which
            # would kill it.
            *([f"--max-buffer-mib={memory // 4}"] if memory else []),
            f"--keys=/proc/self/fd/{self.site.keys}",
            *(f"--inspector={text}" for text in self.options.inspector),
            *self._zeek_arguments(),
        ]

    def _zeek_arguments(self) -> list[str]:
        return ["--no-zeek"]

    def ended(self) -> None:
        # The flow cache outlives the gate, and would pass its known flows for some
        # seconds more.
        self.site.wiring.remove_filters(_LANE)

    def assign(self, answer: Answer) -> None:
        super().assign(answer)
        files.save(self.directory / "assignments.json", answer)

    def pulse(self) -> Pulse | None:
        if not (found := self.status()):
            return None
        beat, status = found
        return Pulse(beat, status["packets"], status["drops"], status["loaded"])

    def clue(self, log: str, record: Record) -> Clue | None:
        if log not in self.reopens:
            return super().clue(log, record)
        record["_path"] = log
        when = record["ts"]
        return Clue(record["vlan"], when, when, port_id=record["port_id"])

    def alert(self, log: str, record: Record) -> Record | None:
        return record if log == ALERTS else super().alert(log, record)


class LoneGate(Gate):
    """No engine logs the connections, so the gate's observations make the links."""

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._by_tag: Mapping[int, Mapping[str, Any]] = {}

    def assign(self, answer: Answer) -> None:
        super().assign(answer)
        self._by_tag = {one["vlan_id"]: one for one in self.assignments}

    def connection(self, log: str, record: Record) -> connections.Connection | None:
        if log != REQUESTS or not (assignment := self._by_tag.get(record["vlan"])):
            return None
        return connections.of_gate(record, assignment)


class GatedZeek(Gate, Zeek):
    """The gate starts Zeek and watches it, and both log to one directory."""

    name = Zeek.name

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        if self.options.zeek_scripts:
            # Zeek reads no HTTP/2, so the gate refuses it where scripts must see all.
            self.capabilities = [c for c in self.capabilities if c != Capability.GRPC]

    def prepare(self) -> list[str]:
        for home in self.log_directories()[1:]:
            home.mkdir(exist_ok=True)
            (home / HOLDERS).unlink(missing_ok=True)
            (home / HOLDERS).symlink_to(f"../{HOLDERS}")
        return super().prepare()

    def _zeek_arguments(self) -> list[str]:
        # Nothing tells whether an operator's script drops, or needs every frame.
        copy = [] if self.options.zeek_scripts else [str(SCRIPTS / "copy.zeek")]
        scripts = (f"--script={script}" for script in (*self.scripts(), *copy))
        return ["--zeek", self.program, *scripts]
