"""The running member: its engine, its logs, and its dealings with Neutron."""

import contextlib
import functools
import logging
import socket
import threading
import time
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from oslo_config import cfg

from flowtap.client.api import Client
from flowtap.monitor.config import MEGABYTE
from flowtap.monitor.daemon.chores import Chore, Complaints
from flowtap.monitor.daemon.links import Links
from flowtap.monitor.daemon.membership import Membership, Monitor, is_refusal
from flowtap.monitor.daemon.outbox import Alert, Outbox
from flowtap.monitor.daemon.sorter import Sorter
from flowtap.monitor.daemon.station import Station
from flowtap.monitor.engines import choice
from flowtap.monitor.engines.base import Answer, Engine, Site
from flowtap.monitor.errors import MonitorError
from flowtap.monitor.host import files, process
from flowtap.monitor.host.cgroup import Cgroup
from flowtap.monitor.host.confinement import Confinement
from flowtap.monitor.host.wiring import Wiring
from flowtap.monitor.logs.archive import Archive, Bounds

LOG = logging.getLogger(__name__)

_TICK_SECONDS = 0.2
_PARTING_SECONDS = 3
# The names of the first program and the second, for their locks and cgroups.
_ROLES = ("engine", "gate")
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
        self._outbox = Outbox(self._state / "alerts.json")
        self._links = Links()
        site = Site(conf.engine, self._state, monitor.inline, monitor.tagged, wiring)
        self._engine_name = choice.name(site)
        self._stations = self._set_up(choice.engines(site, self._engine_name), undo)
        self._assigned: Answer | None = None
        self._measured_at = time.monotonic()
        self._figures = self._load()
        self._report: dict[str, Any] | None = None
        self._reported: object = None
        self._status: dict[str, Any] = {}
        self._fatal: MonitorError | None = None

    def _set_up(
        self, engines: Sequence[Engine], undo: contextlib.ExitStack
    ) -> list[Station]:
        locks = [self._state / f"{role}.lock" for role in _ROLES]
        for lock in locks:
            process.end_leftovers(lock, self._conf.engine.stop_timeout)
        sorters = self._make_sorters(engines)
        confinements = [
            self._confine(role, [e.directory for e in engines if e is not engine], undo)
            for role, engine in zip(_ROLES, engines, strict=False)
        ]
        undo.callback(self._wiring.remove)
        self._wiring.build(
            [(e.lanes, c.network) for e, c in zip(engines, confinements, strict=True)],
            self._monitor.tagged,
        )
        return list(map(Station, engines, confinements, locks, sorters))

    def _make_sorters(self, engines: Sequence[Engine]) -> list[Sorter]:
        logs = self._conf.logs
        sizes = logs.max_file_mb, logs.max_project_mb, logs.max_total_mb
        archive = Archive(Path(logs.directory), Bounds(*(n * MEGABYTE for n in sizes)))
        return [
            Sorter(
                engine,
                self._state,
                archive,
                self._outbox,
                lambda: self._membership.tenures,
                logs.max_backlog_mb * MEGABYTE / len(engines),
                self._links if self._conf.member.link_interval else None,
            )
            for engine in engines
        ]

    def _confine(
        self, role: str, others: Sequence[Path], undo: contextlib.ExitStack
    ) -> Confinement:
        """Each has its own limits, so that Suricata cannot starve the gate."""
        conf, options = self._conf, self._conf.engine
        cgroup = Cgroup(
            f"flowtap-{role}-{zlib.crc32(bytes(self._state)):08x}",
            options.cpu_limit,
            options.memory_limit_mb * MEGABYTE,
        )
        undo.callback(cgroup.remove)
        secrets = [*conf.config_file]
        for directory in conf.config_dirs:
            secrets += Path(directory).glob("*.conf")
        logs = [Path(conf.logs.directory, name) for name in ("projects", "operator")]
        hidden = [Path(path).resolve() for path in (*secrets, *_USER_DATA, *logs)]
        hidden += others
        return Confinement(cgroup, options.isolate, hidden)

    def run(self, stop: threading.Event) -> None:
        self._assign()
        sorting = Chore("sort the logs", self._sort, _TICK_SECONDS)
        calls = [
            Chore("get the assignments", self._poll, self._conf.member.poll_interval),
            Chore("report", self._send_report, _TICK_SECONDS),
            Chore("post alerts", self._send_alerts, 0.5),
        ]
        if interval := self._conf.member.link_interval:
            calls.append(Chore("report links", self._send_links, max(interval, 1)))
        duties: list[tuple[Complaints, Callable[[], object]]] = [
            (Complaints("give the engine its assignments"), self._assign),
            *(
                (
                    Complaints(f"supervise {station.engine.name}"),
                    functools.partial(self._supervise, station),
                )
                for station in self._stations
            ),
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
            for station in reversed(self._stations):
                station.supervisor.stop(self._conf.engine.stop_timeout)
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

    def _sort(self) -> bool:
        """Whether more is ready to be sorted."""
        return sum(station.sorter.step() for station in self._stations) > 0

    def _finish_logs(self) -> None:
        """What still waits for Neutron after this is sorted after the next start."""
        ended = time.time()
        for station in self._stations:
            station.sorter.engine_ended()
        while self._sort():
            pass
        while time.time() < ended + _PARTING_SECONDS + self._conf.member.poll_interval:
            if not self._membership.registered:
                return
            polled = self._membership.tenures.confirmed >= ended
            if not self._sort() and polled and self._outbox.is_empty():
                return
            time.sleep(0.05)

    def _assign(self) -> None:
        if (answer := self._membership.answer) is not self._assigned:
            for station in self._stations:
                station.engine.assign(answer)
            if not self._monitor.tagged:
                self._wiring.count_addresses(
                    ip for each in answer["assignments"] for ip in each["ip_addresses"]
                )
            self._assigned = answer

    def _supervise(self, station: Station) -> None:
        try:
            station.supervisor.step()
        except MonitorError as error:
            self._fatal = error
        station.rotate()

    def _load(self) -> dict[str, Any]:
        """Every program is offered the same frames, and the one worst off counts."""
        offered = self._wiring.offered()
        assignments = self._membership.answer["assignments"]
        each = [station.figures(offered, assignments) for station in self._stations]
        return each[0] | {
            name: max(figures[name] for figures in each)
            for name in ("cpu", "drops_per_second")
        }

    def _loaded(self) -> list[Any]:
        """The gate's word, while no program that frames wait for is missing."""
        holders = (each for each in self._stations if each.engine.lanes.returns)
        pulse = self._stations[-1].supervisor.pulse
        is_open = all(each.supervisor.pulse for each in holders)
        return list(pulse.loaded) if pulse and is_open else []

    def _measure(self) -> None:
        now = time.monotonic()
        due = now - self._measured_at >= self._conf.member.report_interval
        if due:
            self._measured_at = now
            try:
                self._figures = self._load()
            except MonitorError:
                # Or the member would be blind for good, and still seem to be well.
                if not self._wiring.is_whole():
                    self._fatal = MonitorError(
                        "the daemon's nftables table was removed, perhaps by a "
                        "firewall's 'flush ruleset'; start again"
                    )
                raise
        urgent = {
            "loaded": self._loaded(),
            "running": all(station.supervisor.pulse for station in self._stations),
        }
        # Contracts wait for these, so a change does not wait for the next report.
        if due or self._report is None or self._report | urgent != self._report:
            capabilities = self._stations[-1].engine.capabilities
            self._report = {
                "engine": self._engine_name,
                "capabilities": sorted(map(str, capabilities)),
                "interval": self._conf.member.report_interval,
                **urgent,
                **self._figures,
            }

    def _write_status(self) -> None:
        membership = self._membership
        supervisors = [station.supervisor for station in self._stations]
        status = {
            "member_id": membership.member_id,
            "registered": membership.registered and not membership.deleted,
            "engine_pid": supervisors[0].pid,
            "engine_starts": supervisors[0].starts,
            "cgroups": [str(group) for each in supervisors for group in each.cgroups],
            "report": self._report,
        }
        if self._monitor.inline:
            gate = supervisors[-1]
            status |= {"gate_pid": gate.pid, "gate_starts": gate.starts}
        if status != self._status:
            files.save(self._state / "status.json", status)
            self._status = status

    def _poll(self) -> None:
        membership = self._membership
        if not membership.registered:
            # A new member draws traffic at once, so not before its engine works.
            works = all(station.supervisor.pulse for station in self._stations)
            if not (membership.member_id or works):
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
