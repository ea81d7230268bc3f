"""Suricata as a reader of copies, with the operator's rule files."""

import contextlib
import datetime
import json
import os
import signal
import socket
import stat
import struct
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import yaml

from flowtap import files
from flowtap.monitor.engines import connections, suricata_alerts, suricata_config
from flowtap.monitor.engines.base import Engine, Record, Site
from flowtap.monitor.errors import MonitorError
from flowtap.monitor.host import commands
from flowtap.monitor.host.program import Pulse
from flowtap.monitor.logs.tenures import Clue

# The longest that Suricata, as shipped, keeps a silent flow, with room to spare.
_FLOW_TIMEOUT_SECONDS = 3600.0
_FTP_SESSIONS = 10_000
# How long it may answer before it counts as working, if its rings cannot be seen.
_RING_SECONDS = 5


def require_files(options: Any) -> None:
    named = [("suricata_rules", name) for name in options.suricata_rules]
    for option, name in [("suricata_config", options.suricata_config), *named]:
        if not Path(name).is_absolute():
            raise MonitorError(f"[engine] {option}: {name} must be an absolute path")
        _join_owners(Path(name))
        if not Path(name).is_file():
            raise MonitorError(f"[engine] {option}: there is no file {name}")


def _join_owners(file: Path) -> None:
    """RPMs let only Suricata's own group read, and the engine may not override that."""
    for path in (*reversed(file.parents), file):
        if path.exists():
            found = path.stat()
            if found.st_uid != os.geteuid() and not found.st_mode & stat.S_IROTH:
                os.setgroups(list({*os.getgroups(), found.st_gid}))


class Suricata(Engine):
    name = "suricata"
    reopens = (suricata_config.LOG,)
    #: Whether frames wait for its verdict.
    holds = False

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.program = commands.find(self.options.program or self.name)
        self.lanes = suricata_config.lanes(site, self.holds)
        self.buffer_frames = suricata_config.buffer_frames(site)
        self._ftp_tags: dict[int, int | None] = {}
        self._rings = 0
        self._rings_due: float | None = None
        require_files(self.options)

    def prepare(self) -> list[str]:
        (self.directory / suricata_config.SOCKET).unlink(missing_ok=True)
        path = self.directory / "suricata.yaml"
        settings = suricata_config.overlay(self.site, self.holds)
        self._rings = sum(capture["threads"] for capture in settings["af-packet"])
        self._rings_due = None
        text = yaml.safe_dump(settings, sort_keys=False, version=(1, 1))
        files.replace(path, text)
        return [
            *(self.program, "-c", str(path), "-l", str(self.directory)),
            # By default Suricata skips a rule that it cannot read, and runs without it.
            *("--af-packet", "--init-errors-fatal"),
        ]

    @contextlib.contextmanager
    def _commands(self) -> Iterator[Callable[..., Any]]:
        """Yields ``call(command, **arguments)``. Failures are `OSError`."""
        with socket.socket(socket.AF_UNIX) as link, link.makefile("rb") as replies:
            link.settimeout(1)
            directory = os.open(self.directory, os.O_PATH)
            try:
                link.connect(f"/proc/self/fd/{directory}/{suricata_config.SOCKET}")
            finally:
                os.close(directory)

            def exchange(message: dict[str, Any]) -> Any:
                link.sendall(json.dumps(message).encode() + b"\n")
                reply = json.loads(replies.readline() or "{}")
                if reply.get("return") != "OK":
                    raise OSError(f"Suricata answered {message} with {reply}")
                return reply.get("message")

            exchange({"version": "0.2"})
            self._require_rings(link)
            yield lambda name, **given: exchange({"command": name, "arguments": given})

    def _require_rings(self, link: socket.socket) -> None:
        """It answers a moment before its threads capture, and frames would be lost."""
        now = time.monotonic()
        if self._rings_due is None:
            self._rings_due = now + _RING_SECONDS
        if now < self._rings_due:
            peer = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4)
            maps = Path(f"/proc/{struct.unpack('i', peer)[0]}/maps").read_bytes()
            if maps.count(b"socket:[") < self._rings:
                raise OSError("Suricata does not capture yet")
            self._rings_due = 0.0

    def pulse(self) -> Pulse | None:
        lanes = dict.fromkeys(lane for _, lane in self.lanes.routes)
        try:
            with self._commands() as call:
                stats = [call("iface-stat", iface=self.site.device(n)) for n in lanes]
        except (OSError, ValueError):
            return None
        packets, drops = (sum(s[key] for s in stats) for key in ("pkts", "drop"))
        return Pulse(time.monotonic(), packets, drops, self.ruleless())

    def reopen(self, pid: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGHUP)

    def clue(self, log: str, record: Record) -> Clue | None:
        tags = record.get("vlan") or [None]
        # A record that has waited may be from before a reload.
        is_data = record.get("in_iface") in self.site.wiring.far_ends("data")
        if not is_data or (self.site.tagged and not tags[0]):
            return None
        self._keep_ftp_apart(record, tags[0])
        flow, ether = record.get("flow", {}), record.get("ether", {})
        written = _seconds(record["timestamp"])
        first = _seconds(flow["start"]) if "start" in flow else written
        # When Suricata removes a silent flow, it stamps the flow's last records with
        # that time.
        late = "start" not in flow and "timeout" in record.get("pkt_src", "")
        return Clue(
            tags[0] if self.site.tagged else None,
            first,
            last=_seconds(flow["end"]) if "end" in flow else first,
            vague=_FLOW_TIMEOUT_SECONDS if late else 0,
            macs=[
                mac
                for value in ether.values()
                for mac in (value if isinstance(value, list) else [value])
            ],
            addresses=[record[key] for key in ("src_ip", "dest_ip") if key in record],
        )

    def connection(self, log: str, record: Record) -> connections.Connection | None:
        return connections.of_suricata(record)

    def alert(self, log: str, record: Record) -> Record | None:
        if record.get("event_type") != "alert":
            return None
        when = _seconds(record["timestamp"])
        return {"ts": when, **suricata_alerts.read(record, self.holds)}

    def _keep_ftp_apart(self, record: Record, tag: int | None) -> None:
        """Suricata pairs a transfer with any FTP session between the same addresses."""
        if record.get("event_type") == "ftp":
            self._ftp_tags.pop(record["flow_id"], None)
            self._ftp_tags[record["flow_id"]] = tag
            if len(self._ftp_tags) > _FTP_SESSIONS:
                del self._ftp_tags[next(iter(self._ftp_tags))]
        if "parent_id" in record and self._ftp_tags.get(record["parent_id"]) != tag:
            del record["parent_id"]
            record.pop("ftp_data", None)
            for file in (record.get("fileinfo", {}), *record.get("files", ())):
                file.pop("filename", None)


def _seconds(text: str) -> float:
    return datetime.datetime.fromisoformat(text).timestamp()
