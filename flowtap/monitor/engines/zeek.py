"""Zeek's scripts and logs, and Zeek by itself on a passive monitor."""

from pathlib import Path

from flowtap import files
from flowtap.monitor.config import MEGABYTE
from flowtap.monitor.engines import connections, zeek_notices
from flowtap.monitor.engines.base import Answer, Engine, Record, Site
from flowtap.monitor.host import commands, detour
from flowtap.monitor.host.program import Pulse
from flowtap.monitor.host.steering import Lanes
from flowtap.monitor.logs.tenures import Clue

SCRIPTS = Path(__file__).with_name("scripts")
HOLDERS = "holders.tsv"
# With the header that it has in the capture buffer.
_LEAST_FRAME_BYTES = 128


class Zeek(Engine):
    name = "zeek"
    # Its look-ups would tell a name server whom the projects talk to.
    environment = {"ZEEK_DNS_FAKE": "1"}

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.program = commands.find(self.options.program or Zeek.name)

    def scripts(self) -> list[str]:
        last = [
            "open.zeek",
            "apart.zeek",
            "counts.zeek",
            *(["tunnels.zeek"] if self.site.tagged else []),
        ]
        return [
            str(SCRIPTS / "defaults.zeek"),
            *self.options.zeek_scripts,
            *(str(SCRIPTS / name) for name in last),
        ]

    def assign(self, answer: Answer) -> None:
        super().assign(answer)
        rows = [
            f"{each['vlan_id']}\t{each['port_id']}\t{each['project_id']}\n"
            for each in self.assignments
            if each["vlan_id"]
        ]
        header = "#fields\tvlan\tport_id\tproject_id\n"
        files.replace(self.directory / HOLDERS, "".join([header, *rows]))

    def clue(self, log: str, record: Record) -> Clue | None:
        macs, start = record.pop("_macs", ()), record.pop("_start", None)
        for name in ("vlan", "community_id"):
            if (value := record.pop(f"_{name}", None)) is not None:
                record[name] = value
        record["_path"] = log
        vlan = record.get("vlan", record.get("id.ctx.vlan"))
        hosts = ("src", "dst") if log == zeek_notices.LOG else ()
        ends = ("id.orig_h", "id.resp_h", *hosts)
        addresses = [record[key] for key in ends if key in record]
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
        )

    def connection(self, log: str, record: Record) -> connections.Connection | None:
        return connections.of_zeek(log, record)

    def alert(self, log: str, record: Record) -> Record | None:
        return zeek_notices.read(record) if log == zeek_notices.LOG else None


class PassiveZeek(Zeek):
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
            *self.scripts(),
            str(SCRIPTS / "capture.zeek"),
            f"AF_Packet::buffer_size={self.options.buffer_mb * MEGABYTE}",
            f"AF_Packet::block_size={max(2**14, 2 ** (longest + 256).bit_length())}",
        ]

    def pulse(self) -> Pulse | None:
        if not (found := self.status()):
            return None
        beat, status = found
        return Pulse(beat, status["packets"], status["drops"], self.ruleless())
