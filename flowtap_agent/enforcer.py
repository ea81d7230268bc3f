"""Keep the switch true to the contracts, whether or not the server is there."""

import contextlib
import dataclasses
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from oslo_log import log as logging

from flowtap.collector import collector_paused
from flowtap.model.contract import Status
from flowtap.sync import Source, SourceReport
from flowtap_agent.compile import statuses
from flowtap_agent.compile.compiler import Compiler, Program
from flowtap_agent.compile.features import hold
from flowtap_agent.compile.topology import Bridge, Firewall, Settings, Topology
from flowtap_agent.health.probing import Probing
from flowtap_agent.ovs.backend import Fittings
from flowtap_agent.ovs.mute import Mute
from flowtap_agent.ovs.no_flood import NoFlood
from flowtap_agent.schedule import Chore
from flowtap_agent.switch import precedence
from flowtap_agent.switch.connection import Connector, Refused, Switch, SwitchError
from flowtap_agent.switch.counters import Ledger
from flowtap_agent.switch.ovsdb import Ovsdb
from flowtap_agent.switch.reconciler import Reconciler
from flowtap_agent.switch.revalidation import Revalidation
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
        settings: Settings,
        options: Any,
        state: State,
        probing: Probing,
    ) -> None:
        self.ledger = Ledger()
        self.reconciler = Reconciler(self.ledger)
        self.mute = Mute()
        self.on_change: Callable[[], None] = lambda: None
        self.revalidation = Revalidation(connector.nudge, lambda: self.on_change())
        self._connector = connector
        self._ovsdb = ovsdb
        self._settings = settings
        self._state = state
        self._probing = probing
        self._compiler = Compiler()
        self._no_flood = NoFlood(ovsdb)
        self._fittings = Fittings(ovsdb, settings, options.udp_port)

        self._rounds = Chore(options.probe_interval)
        self._counting = Chore(options.stats_interval)
        self._refresh = Chore(_REFRESH_SECONDS)
        self._flag_survey = Chore(_SURVEY_SECONDS)
        self._rival_survey = Chore(_SURVEY_SECONDS)

        self._lock = threading.Lock()
        self._woken = threading.Event()
        self._ports_changed = True
        # What the switch's flows were last made from, and of.
        self._applied: dict[str, Source] = {}
        self._topology = Topology(settings, Bridge())
        self._program = Program()
        # What stands in the way of the contracts.
        self._rivals: list[str] = []
        self._trouble: tuple[Status, str] | None = None
        self._last_answer = time.monotonic()

    def wake(self) -> None:
        self._woken.set()

    def ports_changed(self) -> None:
        self._ports_changed = True
        self.wake()

    def members_probed(self, alive: Mapping[str, bool]) -> None:
        if alive != self._topology.alive:
            self.wake()

    def reports(self) -> dict[str, SourceReport]:
        trouble = self._trouble
        if time.monotonic() - self._last_answer > _STALL_SECONDS:
            trouble = _SILENT
        if trouble is None:
            reports = self.revalidation.reports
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
        self._ports_changed = True
        self._attempt(self._apply if self._state.complete else self._hold)

    def has_in_place(self, port_id: str) -> bool:
        """Whether the switch's flows already suit this port as it is now.

        Neutron handles every port when it starts, and to converge for each would take
        time that grows with the square of their number.
        """
        with self._lock:
            known = self._topology.bridge.by_id.get(port_id)
            found = known and self._ovsdb.read_port(known.name)
            source = self._state.source(port_id)
            if not (known and found) or self._trouble or self.mute.ofports:
                return False
            (now,) = self._state.annotate_ports([found])
            if now != known:
                self._ports_changed = True
            # Its port security can wait for the next change if no flow depends on it.
            told = source is None or source.port_security
            if told and self._settings.firewall is not Firewall.HYBRID:
                known = dataclasses.replace(known, port_security=now.port_security)
            return now == known and source == self._applied.get(port_id)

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
            if sources := self._state.sources()[0]:
                bridge = self._state.annotate(self._ovsdb.read())
                self._compiler.compile(sources, Topology(self._settings, bridge))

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
                        "FlowTap cannot program br-int: %s", error, exc_info=not silent
                    )
            else:
                self._trouble = None
            finally:
                self._last_answer = time.monotonic()
                self.on_change()

    def _hold(self, switch: Switch) -> None:
        """Before the first pull we only add to the last agent's flows."""
        bridge = self._state.annotate(self._ovsdb.read())
        if held := [port for port in bridge.ports if port.held]:
            switch.commit((), hold.flows(held), {})
            self._no_flood.raise_for(held)

    def _apply(self, switch: Switch) -> None:
        if self.reconciler.is_current(switch):
            self._program_switch(switch)
            return
        self.mute.adopt(switch, self._ovsdb.read())
        with collector_paused():
            self._program_switch(switch)

    def _program_switch(self, switch: Switch) -> None:
        bridge = self._topology.bridge
        # These are noted before the bridge is read, so that the bridge has all of their
        # ports.
        muted, anonymous = self.mute.ofports, self._state.arrivals.anonymous
        sources, earlier = self._state.sources()
        has_tunnel_changed = self._fittings.fit_tunnel(bridge, sources)
        if has_tunnel_changed or self._ports_changed or muted:
            self._ports_changed = False
            bridge = self._state.annotate(self._ovsdb.read())
        # The sources are read again after the bridge. A port that is no longer held
        # there then has its contracts here.
        sources, earlier = self._state.sources()
        muted -= {port.ofport for port in bridge.ports if port.port_id in anonymous}

        def compile_now() -> Program:
            verdicts = self._probing.tunnels.crosses, self._probing.members.alive
            self._topology = Topology(self._settings, bridge, *verdicts)
            return self._compiler.compile(sources, self._topology, earlier)

        program = compile_now()
        self._probing.listen_for(program)
        if program.checks and not self.reconciler.rewrites and switch.count_flows():
            # The last agent's flows avoid the dead members. We wait for the probes, so
            # that ours do too.
            self._probing.await_members(program)
            program = compile_now()

        rewriting = not self.reconciler.is_current(switch)
        if not rewriting:
            self._no_flood.lower(bridge, program.shielded)
        refused = self.reconciler.apply(switch, program.sections)
        if rewriting:
            self._refresh.put_off()
            self._no_flood.doubt()
            self._no_flood.lower(bridge, program.shielded)
        # If the switch refused a section that all sources share, all of them have
        # failed.
        for port_id in sources if refused - program.reports.keys() else refused:
            source, host = sources[str(port_id)], self._settings.host
            program.reports[source.port_id] = statuses.failure(source, host, *_FAILED)
        program.shielded = {p for p in program.shielded if p.port_id not in refused}
        self._no_flood.raise_for(program.shielded)
        if rewriting and program.shielded:
            # A rewrite may have lost the MACs that our flows had learned, so NORMAL
            # must forget them too.
            self._ovsdb.forget_macs([port.name for port in program.shielded])
        self._fittings.fit_ports(bridge, sources, self._state.arrivals.waiting)
        self.mute.release(switch, muted)
        self._program, self._applied = program, sources
        self.revalidation.offer(program.reports, self.reconciler.commits)
        self._probing.follow(program, bridge.tunnel)

    def _check_precedence(self, switch: Switch) -> None:
        is_used = any(report.contracts for report in self._program.reports.values())
        rivals = precedence.rivals(switch, self._settings) if is_used else []
        if rivals and rivals != self._rivals:
            LOG.error("These flows in br-int outrank FlowTap's: %s", "; ".join(rivals))
        self._rivals = rivals

    def _round(self, switch: Switch) -> None:
        self._probing.probe_tunnels()
        intact = self.reconciler.audit(switch)
        if self._program.shielded and self._flag_survey.take_turn():
            self._no_flood.doubt()
            self._no_flood.raise_for(self._program.shielded)
        if (
            not intact
            or self._state.has_expired()
            or self._probing.tunnels.crosses != self._topology.crosses
        ):
            self._apply(switch)
        if self._refresh.take_turn():
            self.reconciler.refresh(switch)
        self._counting.run_sparingly(lambda: self.reconciler.read_counters(switch))
        self._rival_survey.run_sparingly(lambda: self._check_precedence(switch))
