"""Zeek: alone for a passive monitor, and behind the gate for an inline one."""

import math
import sys
from pathlib import Path
from typing import Any

from flowtap.model.rules import Capability
from flowtap.monitor import detour, stored
from flowtap.monitor.config import MEGABYTE
from flowtap.monitor.engines import connections
from flowtap.monitor.engines.base import Answer, Engine, Pulse, Record, Site
from flowtap.monitor.gate import crew
from flowtap.monitor.logs import ALERTS
from flowtap.monitor.steering import Lanes
from flowtap.monitor.tenures import Clue

_SCRIPTS = Path(__file__).with_name("scripts")
_BYPASS = _SCRIPTS / "bypass.zeek"
# With the header that it has in the capture buffer.
_LEAST_FRAME_BYTES = 128
_HOLDERS = "holders.tsv"
_GATE_LOGS = (ALERTS, "flowtap_requests")


class _Zeek(Engine):
    name = "zeek"
    # Its look-ups would tell a name server whom the projects talk to.
    environment = {"ZEEK_DNS_FAKE": "1"}

    def _scripts(self) -> list[str]:
        last = [
            "open.zeek",
            "apart.zeek",
            *(["tunnels.zeek"] if self.site.tagged else []),
        ]
        return [
            str(_SCRIPTS / "defaults.zeek"),
            *self.options.zeek_scripts,
            *(str(_SCRIPTS / name) for name in last),
        ]

    def assign(self, answer: Answer) -> None:
        super().assign(answer)
        holders = {a["vlan_id"]: a["port_id"] for a in self.assignments if a["vlan_id"]}
        rows = "".join(f"{tag}\t{port_id}\n" for tag, port_id in holders.items())
        stored.replace(self.directory / _HOLDERS, f"#fields\tvlan\tport_id\n{rows}")

    def _status(self) -> tuple[int, Any] | None:
        path = self.directory / "status.json"
        status = stored.load(path)
        return (path.stat().st_mtime_ns, status) if status else None

    def clue(self, log: str, record: Record) -> Clue | None:
        macs, start = record.pop("_macs", ()), record.pop("_start", None)
        for name in ("vlan", "community_id"):
            if (value := record.pop(f"_{name}", None)) is not None:
                record[name] = value
        record["_path"] = log
        vlan = record.get("vlan", record.get("id.ctx.vlan"))
        addresses = [record[k] for k in ("id.orig_h", "id.resp_h") if k in record]
        if vlan is None and (self.site.tagged or not (start or addresses)):
            return None
        last = record.get("ts")
        if not isinstance(last, int | float):
            last = start
        if last is None:
            return None
        return Clue(
            vlan if self.site.tagged else None,
            first=start or last,
            last=last + (record.get("duration", 0) if log == "conn" else 0),
            macs=macs,
            addresses=addresses,
            port_id=record.get("port_id") if log in _GATE_LOGS else None,
        )

    def connection(self, log: str, record: Record) -> connections.Connection | None:
        return connections.of_zeek(log, record)

    def alert(self, log: str, record: Record) -> Record | None:
        return record if log == ALERTS else None


class PassiveZeek(_Zeek):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.buffer_frames = self.options.buffer_mb * MEGABYTE // _LEAST_FRAME_BYTES
        if site.tagged:
            self.lanes = Lanes(detour.ROUTES, own=[detour.LANE])

    def prepare(self) -> list[str]:
        (self.directory / "status.json").unlink(missing_ok=True)
        longest = self.site.mtu + 64
        return [
            *(self.program, "-b", "-i", f"af_packet::{self.site.device('data')}"),
            *self._scripts(),
            str(_SCRIPTS / "capture.zeek"),
            f"AF_Packet::buffer_size={self.options.buffer_mb * MEGABYTE}",
            f"AF_Packet::block_size={max(2**14, 2 ** (longest + 256).bit_length())}",
        ]

    def pulse(self) -> Pulse | None:
        if not (found := self._status()):
            return None
        beat, status = found
        return Pulse(beat, status["packets"], status["drops"], self.ruleless())


class GatedZeek(_Zeek):
    capabilities = tuple(Capability)
    # The gate watches Zeek itself, and does not count what it will not pass.
    counts_every_frame = False
    reopens = _GATE_LOGS
    lanes = Lanes(probes="data")

    def log_directories(self) -> list[Path]:
        now = crew.directories(self.directory, self.options.zeek_workers)
        return sorted({self.directory, *now, *self.directory.glob("worker-*")})

    def prepare(self) -> list[str]:
        (self.directory / "status.json").unlink(missing_ok=True)
        for home in self.log_directories()[1:]:
            home.mkdir(exist_ok=True)
            (home / _HOLDERS).unlink(missing_ok=True)
            (home / _HOLDERS).symlink_to(f"../{_HOLDERS}")
        memory = self.options.memory_limit_mb
        return [
            *(sys.executable, "-m", "flowtap.monitor.gate"),
            *("--interface", self.site.device("data")),
            *("--directory", str(self.directory)),
            *("--zeek", self.program),
            f"--workers={self.options.zeek_workers}",
            f"--stall-seconds={math.ceil(self.options.hang_timeout)}",
            # Its bound on state is of no use if the kernel's is reached first.
            *([f"--max-buffer-mib={memory // 4}"] if memory else []),
            *(f"--script={script}" for script in self._scripts()),
            # Nothing tells whether an operator's script needs every frame.
            *([] if self.options.zeek_scripts else [f"--script={_BYPASS}"]),
        ]

    def assign(self, answer: Answer) -> None:
        super().assign(answer)
        stored.save(self.directory / "assignments.json", answer)

    def pulse(self) -> Pulse | None:
        if not (found := self._status()):
            return None
        beat, status = found
        return Pulse(beat, status["packets"], status["drops"], status["loaded"])
