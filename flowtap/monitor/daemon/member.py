"""The running member: keep its programs at work, from their start to their end."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from oslo_config import cfg

from flowtap.monitor.daemon import berths, setup
from flowtap.monitor.daemon.calls import Calls
from flowtap.monitor.daemon.chores import Chore, Complaints
from flowtap.monitor.daemon.keyring import Keyring
from flowtap.monitor.daemon.links import Links
from flowtap.monitor.daemon.membership import Membership
from flowtap.monitor.daemon.outbox import Outbox
from flowtap.monitor.daemon.registrar import Monitor
from flowtap.monitor.daemon.reporter import Reporter
from flowtap.monitor.daemon.station import Station
from flowtap.monitor.daemon.succession import Succession
from flowtap.monitor.engines.base import Answer, Site
from flowtap.monitor.errors import MonitorError
from flowtap.monitor.host.wiring import Wiring

_TICK_SECONDS = 0.2
_PARTING_SECONDS = 3

_Duty = tuple[Complaints, Callable[[], object]]


class InterfaceLost(MonitorError):
    """The registrar can give another, for which everything must be wired anew."""


class _Stopped(Exception):
    pass


class Daemon:
    def __init__(
        self,
        conf: cfg.ConfigOpts,
        membership: Membership,
        monitor: Monitor,
        wiring: Wiring,
        succession: Succession | None,
        undo: contextlib.ExitStack,
    ) -> None:
        state = Path(conf.member.state_directory).absolute()
        directory = Path(conf.member.key_directory)
        self._keyring = Keyring(membership.registrar.barbican, directory)
        keys = self._keyring.descriptor
        home = berths.homes(state)[wiring.berth]
        site = Site(conf.engine, home, monitor.inline, monitor.tagged, wiring, keys)
        if not succession:
            setup.end_leftovers(state, conf.engine.stop_timeout)
            wiring.clear_other_berth()
        outbox, links = Outbox(state / "alerts.json"), Links()
        self._conf = conf
        self._state = state
        self._site = site
        self._membership = membership
        self._outbox = outbox
        self._succession = succession
        self._assigned: Answer | None = None
        self._fatal: MonitorError | None = None
        self._stations = stations = setup.stations(
            conf, site, state, membership, outbox, links, undo
        )
        interval = conf.member.report_interval
        self._reporter = Reporter(
            site, state, stations, membership, interval, self._give_up
        )
        self._calls = Calls(
            membership,
            monitor,
            self._reporter,
            outbox,
            links,
            self._give_up,
            Path(conf.logs.directory),
        )

    def _give_up(self, error: MonitorError) -> None:
        """From any thread. `run` raises the error."""
        self._fatal = error

    def run(self, stop: threading.Event) -> None:
        self._assign()
        fetching = Chore("fetch keys", self._fetch_keys, _TICK_SECONDS)
        care: list[_Duty] = [
            (Complaints("give the engine its assignments"), self._assign),
            *(
                (
                    Complaints(f"supervise {station.engine.name}"),
                    functools.partial(self._supervise, station),
                )
                for station in self._stations
            ),
        ]
        try:
            with contextlib.suppress(_Stopped):
                self._take_frames(stop, care)
                self._serve(stop, care)
        finally:
            fetching.stop(0)
            self._stop_programs()

    def _take_frames(self, stop: threading.Event, care: Sequence[_Duty]) -> None:
        if not self._succession:
            self._site.wiring.open()
            return
        follow = Complaints("follow the old daemon"), self._membership.load
        self._succession.run(
            functools.partial(self._work, stop, [follow, *care]),
            self._site,
            self._membership,
            self._reporter,
            self._keyring,
        )

    def _serve(self, stop: threading.Event, care: Sequence[_Duty]) -> None:
        """The state directory is now this daemon's alone."""
        self._outbox.open()
        sorting = Chore("sort the logs", self._sort, _TICK_SECONDS)
        self._calls.start()
        duties = [
            *care,
            (Complaints("measure the load"), self._reporter.measure),
            (Complaints("write the status"), self._reporter.write_status),
        ]
        if self._membership.registrar.gives_interface:
            duties.append((Complaints("find the interface"), self._check_interface))
        try:
            self._work(stop, duties, lambda: False)
        finally:
            Complaints("take leave").attempt(self._leave)
            self._stop_programs()
            sorting.stop(self._conf.engine.stop_timeout)
            Complaints("sort the last records").attempt(self._finish_logs)
            self._calls.stop(_PARTING_SECONDS)
            self._reporter.remove_status()

    def _work(
        self, stop: threading.Event, duties: Sequence[_Duty], until: Callable[[], bool]
    ) -> None:
        while not until():
            if stop.wait(_TICK_SECONDS):
                raise _Stopped
            for complaints, duty in duties:
                complaints.attempt(duty)
            if self._fatal:
                raise self._fatal

    def _check_interface(self) -> None:
        if not self._site.wiring.has_interface():
            self._give_up(
                InterfaceLost(
                    f"{self._conf.member.interface} has been removed, perhaps because "
                    "another member of the monitor has joined on this node"
                )
            )

    def _leave(self) -> None:
        """Unless a successor has the frames by now."""
        if berths.in_use(self._state) == self._site.wiring.berth:
            self._membership.leave()

    def _stop_programs(self) -> None:
        for station in reversed(self._stations):
            station.supervisor.stop(self._conf.engine.stop_timeout)

    def _fetch_keys(self) -> None:
        self._keyring.refresh(self._membership.answer["assignments"])

    def _sort(self) -> bool:
        """Whether more is ready to be sorted."""
        return sum(station.sorter.step() for station in self._stations) > 0

    def _finish_logs(self) -> None:
        """A record whose project is yet to be confirmed waits for the next run."""
        ended = time.time()
        for station in self._stations:
            station.sorter.engine_ended()
        while self._sort():
            pass
        latest = ended + _PARTING_SECONDS + self._membership.registrar.poll_interval
        while time.time() < latest:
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
            if not self._site.tagged:
                self._site.wiring.count_addresses(
                    ip for each in answer["assignments"] for ip in each["ip_addresses"]
                )
            self._assigned = answer

    def _supervise(self, station: Station) -> None:
        try:
            station.supervisor.step()
        except MonitorError as error:
            self._give_up(error)
        station.rotate()
