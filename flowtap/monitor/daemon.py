"""The running member: its engine, its logs, and its dealings with Neutron."""

import contextlib
import logging
import socket
import threading
import time
import zlib
from pathlib import Path
from typing import Any

from oslo_config import cfg

from flowtap.client.api import Client
from flowtap.monitor import detour, process, stored
from flowtap.monitor.cgroup import Cgroup
from flowtap.monitor.chores import Chore, Complaints
from flowtap.monitor.config import MEGABYTE
from flowtap.monitor.confinement import Confinement
from flowtap.monitor.engines.base import Answer, Engine, Site
from flowtap.monitor.engines.suricata import Suricata
from flowtap.monitor.engines.suricata_inline import InlineSuricata
from flowtap.monitor.engines.zeek import GatedZeek, PassiveZeek
from flowtap.monitor.errors import MonitorError
from flowtap.monitor.links import Links
from flowtap.monitor.load import Meter, Totals
from flowtap.monitor.logs.archive import Archive, Bounds
from flowtap.monitor.logs.sorter import Sorter
from flowtap.monitor.membership import Membership, Monitor, is_refusal
from flowtap.monitor.outbox import Alert, Outbox
from flowtap.monitor.supervisor import Supervisor
from flowtap.monitor.wiring import Wiring

LOG = logging.getLogger(__name__)

_TICK_SECONDS = 0.2
_PARTING_SECONDS = 3
# Where a configuration that came as user data is kept too.
_USER_DATA = ("/var/lib/cloud", "/run/cloud-init", "/mnt/config")


class Daemon:
    def __init__(
        self,
        conf: cfg.ConfigOpts,
        client: Client,
        membership: Membership,
        monitor: Monitor,
        wiring: Wiring,
        undo: contextlib.ExitStack,
    ) -> None:
        self._conf = conf
        self._client = client
        self._membership = membership
        self._monitor = monitor
        self._wiring = wiring
        self._state = Path(conf.member.state_directory).absolute()
        self._engine = self._choose_engine()
        self._outbox = Outbox(self._state / "alerts.json")
        self._links = Links()
        lock = self._state / "engine.lock"
        process.end_leftovers(lock, conf.engine.stop_timeout)
        self._sorter = self._make_sorter()
        confinement = self._confine(undo)
        undo.callback(wiring.remove)
        wiring.build(self._engine.lanes, monitor.tagged, confinement.network)
        self._detour = None
        if detour.LANE in self._engine.lanes.own:
            ends = wiring.far_end(detour.LANE), wiring.near_end("data")
            self._detour = detour.Detour(*ends)
        self._supervisor = Supervisor(
            self._engine, confinement, lock, wiring.delivered, self._sorter.engine_ended
        )
        self._assigned: Answer | None = None
        self._meter = Meter(self._totals(), self._engine.buffer_frames)
        self._measured_at = time.monotonic()
        self._figures = {"cpu": 0.0, **self._meter.rates(self._totals(), ())}
        self._report: dict[str, Any] | None = None
        self._reported: object = None
        self._status: dict[str, Any] = {}
        self._fatal: MonitorError | None = None

    def _choose_engine(self) -> Engine:
        options, inline = self._conf.engine, self._monitor.inline
        directory = self._state / options.name
        directory.mkdir(exist_ok=True)
        wiring = self._wiring
        site = Site(
            options, directory, inline, self._monitor.tagged, wiring.mtu, wiring.far_end
        )
        if options.name == Suricata.name:
            return InlineSuricata(site, wiring) if inline else Suricata(site)
        return GatedZeek(site) if inline else PassiveZeek(site)

    def _make_sorter(self) -> Sorter:
        logs = self._conf.logs
        sizes = logs.max_file_mb, logs.max_project_mb, logs.max_total_mb
        return Sorter(
            self._engine,
            self._state,
            Archive(Path(logs.directory), Bounds(*(mb * MEGABYTE for mb in sizes))),
            self._outbox,
            lambda: self._membership.tenures,
            logs.max_backlog_mb * MEGABYTE,
            self._links if self._conf.member.link_interval else None,
        )

    def _confine(self, undo: contextlib.ExitStack) -> Confinement:
        conf, options = self._conf, self._conf.engine
        cgroup = Cgroup(
            f"flowtap-engine-{zlib.crc32(bytes(self._state)):08x}",
            options.cpu_limit,
            (options.memory_limit_mb or 0) * MEGABYTE,
        )
        undo.callback(cgroup.remove)
        secrets = [*conf.config_file]
        for directory in conf.config_dirs:
            secrets += Path(directory).glob("*.conf")
        logs = [Path(conf.logs.directory, name) for name in ("projects", "operator")]
        hidden = [Path(path).resolve() for path in (*secrets, *_USER_DATA, *logs)]
        return Confinement(cgroup, options.isolate, hidden)

    def run(self, stop: threading.Event) -> None:
        self._assign()
        sorting = Chore("sort the logs", self._sorter.step, _TICK_SECONDS)
        calls = [
            Chore("get the assignments", self._poll, self._conf.member.poll_interval),
            Chore("report", self._send_report, _TICK_SECONDS),
            Chore("post alerts", self._send_alerts, 0.5),
        ]
        if interval := self._conf.member.link_interval:
            calls.append(Chore("report links", self._send_links, max(interval, 1)))
        duties = [
            (Complaints("give the engine its assignments"), self._assign),
            (Complaints("supervise the engine"), self._supervise),
            (Complaints("measure the load"), self._measure),
            (Complaints("write the status"), self._write_status),
        ]
        try:
            while not stop.wait(_TICK_SECONDS):
                for complaints, duty in duties:
                    complaints.attempt(duty)
                if self._fatal:
                    raise self._fatal
        finally:
            self._supervisor.stop(self._conf.engine.stop_timeout)
            sorting.stop(self._conf.engine.stop_timeout)
            Complaints("sort the last records").attempt(self._finish_logs)
            # In a thread of its own, so that a silent Neutron does not hold up the end.
            last = threading.Thread(
                target=Complaints("report the last links").attempt,
                args=(self._send_links,),
                daemon=True,
            )
            last.start()
            last.join(_PARTING_SECONDS)
            for chore in calls:
                chore.stop(_PARTING_SECONDS)
            (self._state / "status.json").unlink(missing_ok=True)

    def _finish_logs(self) -> None:
        """What still waits for Neutron after this is sorted after the next start."""
        ended = time.time()
        self._sorter.engine_ended()
        while self._sorter.step():
            pass
        while time.time() < ended + _PARTING_SECONDS + self._conf.member.poll_interval:
            if not self._membership.registered:
                return
            polled = self._membership.tenures.confirmed >= ended
            if not self._sorter.step() and polled and self._outbox.is_empty():
                return
            time.sleep(0.05)

    def _assign(self) -> None:
        if (answer := self._membership.answer) is not self._assigned:
            self._engine.assign(answer)
            if not self._monitor.tagged:
                self._wiring.count_addresses(
                    ip for each in answer["assignments"] for ip in each["ip_addresses"]
                )
            self._assigned = answer

    def _supervise(self) -> None:
        try:
            self._supervisor.step()
        except MonitorError as error:
            self._fatal = error
        if self._supervisor.pid and self._sorter.rotate():
            self._engine.reopen(self._supervisor.pid)

    def _totals(self) -> Totals:
        pulse, wiring = self._supervisor.pulse, self._wiring
        return Totals(
            offered=wiring.offered(),
            at=time.monotonic(),
            missed=wiring.missed(),
            spilled=wiring.spilled() + (self._detour.lost() if self._detour else 0),
            engine=(pulse.packets, pulse.drops) if pulse else None,
            run=self._supervisor.starts,
        )

    def _measure(self) -> None:
        now, pulse = time.monotonic(), self._supervisor.pulse
        due = now - self._measured_at >= self._conf.member.report_interval
        if due:
            self._measured_at = now
            assignments = self._membership.answer["assignments"]
            try:
                rates = self._meter.rates(self._totals(), assignments)
            except MonitorError:
                # Or the member would be blind for good, and still seem to be well.
                if not self._wiring.is_whole():
                    self._fatal = MonitorError(
                        "the daemon's nftables table was removed, perhaps by a "
                        "firewall's 'flush ruleset'; start again"
                    )
                raise
            self._figures = {"cpu": round(self._supervisor.cpu(), 3), **rates}
        held = {
            "loaded": list(pulse.loaded) if pulse else [],
            "refused": list(pulse.refused) if pulse else [],
        }
        # A contract waits for this, so a change does not wait for the next report.
        if due or self._report is None or self._report | held != self._report:
            self._report = {
                "engine": self._engine.name,
                "capabilities": sorted(map(str, self._engine.capabilities)),
                **held,
                **self._figures,
            }

    def _write_status(self) -> None:
        membership = self._membership
        status = {
            "member_id": membership.member_id,
            "registered": membership.registered and not membership.deleted,
            "engine_pid": self._supervisor.pid,
            "engine_starts": self._supervisor.starts,
            "cgroups": list(map(str, self._supervisor.cgroups)),
            "report": self._report,
        }
        if status != self._status:
            stored.save(self._state / "status.json", status)
            self._status = status

    def _poll(self) -> None:
        membership = self._membership
        if not membership.registered:
            # A new member draws traffic at once, so not before its engine works.
            if not (membership.member_id or self._supervisor.pulse):
                return
            self._register()
        membership.poll()

    def _register(self) -> None:
        options, membership = self._conf.member, self._membership
        try:
            monitor = membership.find_monitor()
            if monitor != self._monitor:
                membership.forget()
                raise MonitorError(
                    f"monitor {options.monitor} has changed; start again"
                )
            name = options.name or socket.gethostname()
            membership.register(monitor, name, options.weight)
        except Exception as error:
            # One that has served goes on serving, whatever Neutron says.
            if is_refusal(error) and not membership.member_id:
                self._fatal = MonitorError(f"cannot register: {error}")
            raise

    def _send_report(self) -> None:
        if (
            self._membership.registered
            and (report := self._report) is not self._reported
        ):
            try:
                self._membership.report(report or {})
            except Exception:
                time.sleep(1)
                raise
            self._reported = report

    def _send_alerts(self) -> bool:
        ids = {"monitor_id": self._monitor.id, "member_id": self._membership.member_id}

        def post(alerts: list[Alert]) -> None:
            self._client.create_alerts([alert | ids for alert in alerts])

        return self._membership.registered and self._outbox.send(post)

    def _send_links(self) -> None:
        membership = self._membership
        if membership.registered and (member_id := membership.member_id):
            self._links.send(
                lambda some: self._client.report_links(
                    self._monitor.id, member_id, some
                ),
                {
                    (each["vlan_id"], each["port_id"], each["project_id"])
                    for each in membership.answer["assignments"]
                },
            )
