"""Keep the switch true to the contracts, whether or not the server is there."""

import contextlib
import threading
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any

from oslo_log import log as logging

from flowtap.collector import collector_paused
from flowtap.model.contract import Status
from flowtap.sync import Contract, Source, SourceReport
from flowtap_agent.backend import Backend
from flowtap_agent.compile import statuses
from flowtap_agent.compile.compiler import Compiler, Program
from flowtap_agent.compile.features.lookups import PRESENCE
from flowtap_agent.compile.flows import SwitchFlow
from flowtap_agent.compile.topology import Bridge, Settings, SwitchPort, Topology
from flowtap_agent.health.exports import Exports
from flowtap_agent.health.probing import Probing
from flowtap_agent.lookups.relay import Relay
from flowtap_agent.schedule import Chore
from flowtap_agent.sightings.log import Sightings
from flowtap_agent.switch import precedence
from flowtap_agent.switch.connection import Connector, Refused, Switch, SwitchError
from flowtap_agent.switch.counters import Ledger
from flowtap_agent.switch.ovsdb import Ovsdb
from flowtap_agent.switch.reconciler import Reconciler
from flowtap_agent.switch.revalidation import Reports, Revalidation, Run
from flowtap_agent.switch.tunnel_port import TunnelPort
from flowtap_agent.sync.state import State
from flowtap_agent.sync.waking import take

LOG = logging.getLogger(__name__)

_SURVEY_SECONDS = 5
_REFRESH_SECONDS = 300
# A switch that has been at one request for this long is hung.
_STALL_SECONDS = 15
_RECONNECT_SECONDS = 0.1

_SILENT = (Status.DOWN, "Open vSwitch on the port's node is not answering.")
_FAILED = (
    Status.ERROR,
    "The port's node could not install the contract. Its agent's log has the cause.",
)


class Enforcer:
    def __init__(
        self,
        connector: Connector,
        ovsdb: Ovsdb,
        backend: Backend,
        settings: Settings,
        options: Any,
        state: State,
        probing: Probing,
        sightings: Sightings,
        relay: Relay,
        run: Run,
    ) -> None:
        self.ledger = Ledger()
        self.reconciler = Reconciler(self.ledger)
        self.on_change: Callable[[], None] = lambda: None
        self.on_captures: Callable[[Mapping[int, Contract]], None] = lambda _: None
        self.revalidation = Revalidation(
            run, not settings.kernel, connector.nudge, lambda: self.on_change()
        )
        self._connector = connector
        self._bridge_name = ovsdb.name
        self._backend = backend
        self._settings = settings
        self._state = state
        self._probing = probing
        self._sightings = sightings
        self._relay = relay
        self._compiler = Compiler()
        self._tunnel_port = TunnelPort(ovsdb, settings, options.udp_port)
        self._exports = Exports(ovsdb, settings, options)

        self._rounds = Chore(options.probe_interval)
        self._counting = Chore(options.stats_interval)
        self._refresh = Chore(_REFRESH_SECONDS)
        self._rival_survey = Chore(_SURVEY_SECONDS)
        self._presence = Chore(PRESENCE.seconds / 3)

        self._lock = threading.Lock()
        self._woken = threading.Event()
        # What the switch's flows were last made from, and of.
        self._applied: Mapping[str, Source] = {}
        self._topology = Topology(settings, Bridge())
        self._program = Program()
        # What stands in the way of the contracts.
        self._rivals: list[str] = []
        self._trouble: tuple[Status, str] | None = None
        self._last_answer = time.monotonic()

    def wake(self) -> None:
        self._woken.set()

    def ports_changed(self) -> None:
        self._backend.ports_changed()
        self.wake()

    def members_probed(self, alive: Mapping[str, bool]) -> None:
        if alive != self._topology.alive:
            self.wake()

    def books(self) -> Mapping[str, int]:
        """The revisions that are in force."""
        return self.revalidation.reports.books

    def offered(self, flows: Collection[SwitchFlow]) -> Mapping[SwitchFlow, int]:
        switch = self._connector.latest
        return self.reconciler.offered(switch, flows) if switch else {}

    def reports(self) -> Mapping[str, SourceReport]:
        trouble = self._trouble
        if time.monotonic() - self._last_answer > _STALL_SECONDS:
            trouble = _SILENT
        if trouble is None:
            reports = self.revalidation.reports.sources
            if self._rivals:
                return {id: statuses.outranked(each) for id, each in reports.items()}
            return reports
        sources, _ = self._state.sources()
        return {
            port_id: statuses.failure(source, self._settings.host, *trouble)
            for port_id, source in sources.items()
        }

    def converge(self) -> None:
        """Apply what is known now, before returning."""
        self._backend.ports_changed()
        self._attempt(self._apply if self._state.complete else self._backend.hold)

    def has_in_place(
        self, port_id: str, is_unchanged: Callable[[SwitchPort], bool]
    ) -> bool:
        """Whether the switch's flows already suit this port as it is now."""
        with self._lock:
            known = self._topology.bridge.by_id.get(port_id)
            if known is None or self._trouble or not is_unchanged(known):
                return False
            return self._state.source(port_id) == self._applied.get(port_id)

    def run(self) -> None:
        while True:
            silent = self._trouble is _SILENT
            seconds = _RECONNECT_SECONDS if silent else self._rounds.seconds_left
            woken = take(self._woken, seconds)
            if not self._state.complete:
                self._last_answer = time.monotonic()
                self._rounds.take_turn()
                if woken:
                    self._compile_ahead()
                continue
            if woken or self._trouble:
                self._attempt(self._apply)
            if self._rounds.take_turn() and not self._trouble:
                self._attempt(self._round)

    def _compile_ahead(self) -> None:
        """Use the wait for the rest of the first pull. `_apply` reports any failure."""
        with self._lock, contextlib.suppress(Exception), collector_paused():
            if self._state.sources()[0]:
                bridge, sources, _ = self._backend.read()
                topology = Topology(self._settings, bridge)
                self._compiler.compile(sources, topology, (), self._state.books)

    def _attempt(self, work: Callable[[Switch], None]) -> None:
        """A failure becomes the contracts' status, and `run` tries again."""
        with self._lock:
            before = self._trouble
            try:
                work(self._connector.connect())
            except Exception as error:
                silent = isinstance(error, SwitchError) and not isinstance(
                    error, Refused
                )
                self._trouble = _SILENT if silent else _FAILED
                if self._trouble is not before:
                    LOG.error(
                        "FlowTap cannot program %s: %s",
                        self._bridge_name,
                        error,
                        exc_info=not silent,
                    )
            else:
                self._trouble = None
            finally:
                self._last_answer = time.monotonic()
                self.on_change()

    def _apply(self, switch: Switch) -> None:
        if self.reconciler.is_current(switch):
            self._program_switch(switch)
            return
        self._backend.take_over(switch)
        with collector_paused():
            self._program_switch(switch)

    def _program_switch(self, switch: Switch) -> None:
        if self._tunnel_port.fit(self._state.sources()[0]):
            self._backend.ports_changed()
        bridge, sources, earlier = self._backend.read()
        books, exits = self._state.books, self._exports.fit(sources.values())

        def compile_now() -> Program:
            verdicts = self._probing.tunnels.crosses, self._probing.members.alive
            late = self._probing.lateness.late
            self._topology = Topology(self._settings, bridge, *verdicts, exits, late)
            return self._compiler.compile(sources, self._topology, earlier, books)

        program = compile_now()
        self._probing.listen_for(program)
        if program.checks and not self.reconciler.rewrites and switch.count_flows():
            # The last agent's flows avoid the dead members. We wait for the probes, so
            # that ours do too.
            self._probing.await_members(program)
            program = compile_now()

        rewriting = not self.reconciler.is_current(switch)
        if not rewriting:
            self._backend.before_flows(program)
        self.on_captures(program.captures)
        with self._relay.writing(program.askers, sources) as leased:
            refused = self.reconciler.apply(switch, program.sections | leased)
        if rewriting:
            self._refresh.put_off()
        self._exports.prune()
        self._sightings.follow(program.judging, anew=rewriting)
        # If the switch refused a section that all sources share, all of them have
        # failed.
        for port_id in sources if refused - program.reports.keys() else refused:
            source, host = sources[str(port_id)], self._settings.host
            program.reports[source.port_id] = statuses.failure(source, host, *_FAILED)
        if not self._backend.after_flows(switch, program, refused, rewriting):
            self.ports_changed()
            return
        if program.is_heard and not self._program.is_heard:
            # A connection that begins after ACTIVE must not go unseen.
            self._probing.await_connection()
        self._program, self._applied = program, sources
        reports = Reports(program.reports, program.books)
        self.revalidation.offer(reports, self.reconciler.commits)
        self._probing.follow(program, bridge.tunnel)

    def _check_precedence(self, switch: Switch) -> None:
        is_used = any(report.contracts for report in self._program.reports.values())
        rivals = precedence.rivals(switch, self._settings) if is_used else []
        if rivals and rivals != self._rivals:
            LOG.error(
                "These flows in %s outrank FlowTap's: %s",
                self._bridge_name,
                "; ".join(rivals),
            )
        self._rivals = rivals

    def _round(self, switch: Switch) -> None:
        self._probing.probe_tunnels()
        self._exports.probe()
        intact = self.reconciler.audit(switch)
        if (
            self._backend.tend(self._program)
            or not intact
            or self._state.has_expired()
            or self._relay.is_due
            or self._probing.tunnels.crosses != self._topology.crosses
            or self._exports.exits() != self._topology.exits
        ):
            self._apply(switch)
        if self._presence.take_turn():
            self.reconciler.renew(switch, PRESENCE)
        self._relay.survey(switch)
        if self._refresh.take_turn():
            self.reconciler.refresh(switch)
        self._counting.run_sparingly(lambda: self.reconciler.read_counters(switch))
        self._rival_survey.run_sparingly(lambda: self._check_precedence(switch))
