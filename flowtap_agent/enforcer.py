"""Keep the switch true to the contracts, whether or not the server is there."""

import contextlib
import dataclasses
import threading
import time
from collections.abc import Callable
from typing import Any

from oslo_log import log as logging

from flowtap.model.collector import collector_paused
from flowtap.model.contract import Status
from flowtap.model.sync import Source, SourceReport
from flowtap_agent import findings, tunnel, wire
from flowtap_agent.compiler import Compiler, Program
from flowtap_agent.counters import Ledger
from flowtap_agent.features import hold
from flowtap_agent.health import Health, Outgoing
from flowtap_agent.mute import Mute
from flowtap_agent.ovsdb import Ovsdb
from flowtap_agent.probes import Prober
from flowtap_agent.reconciler import Reconciler
from flowtap_agent.shield import Shield
from flowtap_agent.state import State
from flowtap_agent.switch import Refused, Switch, SwitchError
from flowtap_agent.topology import Bridge, Firewall, Probe, Settings, Topology
from flowtap_agent.waking import take

LOG = logging.getLogger(__name__)

_SURVEY_SECONDS = 5
_REFRESH_SECONDS = 300
# A switch that has been at one request for this long is hung.
_STALL_SECONDS = 15
_RECONNECT_SECONDS = 0.1
_STATS_DUTY = 20

_SILENT = (Status.DOWN, "Open vSwitch on the port's node is not answering.")
_FAILED = (
    Status.ERROR,
    "The port's node could not install the contract. Its agent's log has the cause.",
)


class Enforcer:
    def __init__(
        self, app: Any, ovsdb: Ovsdb, settings: Settings, options: Any, state: State
    ) -> None:
        self.ledger = Ledger()
        self.reconciler = Reconciler(self.ledger)
        self.prober = Prober(options.probe_misses)
        self.health = Health(options.member_probe_misses)
        self.on_change: Callable[[], None] = lambda: None
        self._app = app
        self._ovsdb = ovsdb
        self._settings = settings
        self._options = options
        self._state = state
        self._encoder = wire.Encoder(options.first_table)
        self._compiler = Compiler()
        self._shield = Shield(ovsdb)
        self._mute = Mute()
        self._lock = threading.Lock()
        self._woken = threading.Event()
        self._ports_changed = True
        self._topology = Topology(settings, Bridge())
        self._program = Program()
        self._applied: dict[str, Source] = {}
        self._switch: Switch | None = None
        self._trouble: tuple[Status, str] | None = None
        self._last_answer = time.monotonic()
        self._due: dict[str, float] = {}

    def wake(self) -> None:
        self._woken.set()

    def ports_changed(self) -> None:
        self._ports_changed = True
        self.wake()

    def port_plugged(self, port_id: str, ofport: int) -> None:
        """Neutron's OVSDB connection waits for this, so it must not take our lock."""
        if (switch := self._switch) and self._state.is_redirected(port_id):
            try:
                self._mute.silence(switch, ofport)
            except SwitchError as error:
                LOG.warning("FlowTap cannot silence new port %s: %s", port_id, error)
            self.ports_changed()

    def packet_in(self, event: Any) -> None:
        frame = bytes(event.msg.data)
        if self.health.answered(frame) or self.prober.answered(frame):
            self.wake()

    def reports(self) -> dict[str, SourceReport]:
        trouble = self._trouble
        if time.monotonic() - self._last_answer > _STALL_SECONDS:
            trouble = _SILENT
        if trouble is None:
            return self._program.reports
        sources, _ = self._state.sources()
        return {
            port_id: findings.failure(source, self._settings.host, *trouble)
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
            if not (known and found) or self._trouble or self._mute.ofports:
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
            next_round = self._due.get("round", 0) - time.monotonic()
            woken = take(self._woken, _RECONNECT_SECONDS if silent else next_round)
            if not self._state.complete:
                self._last_answer = time.monotonic()
                self._is_due("round", self._options.probe_interval)
                if woken:
                    self._compile_ahead()
                continue
            if woken or self._trouble:
                self._attempt(self._apply)
            if (
                self._is_due("round", self._options.probe_interval)
                and not self._trouble
            ):
                self._attempt(self._round)

    def _compile_ahead(self) -> None:
        """Use the wait for the rest of the first pull. `_apply` reports any failure."""
        with self._lock, contextlib.suppress(Exception), collector_paused():
            if sources := self._state.sources()[0]:
                bridge = self._state.annotate(self._ovsdb.read())
                self._compiler.compile(sources, Topology(self._settings, bridge))

    def probe_members(self) -> None:
        """In a thread of its own, so that no long chore stretches a round."""
        alive: dict[str, bool] = {}
        while True:
            time.sleep(self._options.member_probe_interval)
            self._send_checks(self.health.next_round())
            before, alive = alive, self.health.alive
            for port_id, answers in alive.items():
                if answers != before.get(port_id, True):
                    verdict = "answers again" if answers else "has stopped answering"
                    LOG.warning("The member at port %s %s", port_id, verdict)
            if alive != self._topology.alive:
                self.wake()

    def _send_checks(self, probes: Outgoing) -> None:
        # To a switch that is gone, this sends nothing, and the round does not count.
        if switch := self._switch:
            for frame, actions in probes:
                switch.send_frame(frame, actions)

    def _is_due(self, chore: str, interval: float) -> bool:
        now = time.monotonic()
        if now < self._due.get(chore, 0):
            return False
        self._due[chore] = now + interval
        return True

    def _attempt(self, work: Callable[[Switch], None]) -> None:
        """A failure becomes the contracts' status, and `run` tries again."""
        with self._lock:
            before = self._trouble
            try:
                dpid = self._ovsdb.dpid()
                self._switch = Switch.connected(self._app, dpid, self._encoder)
                work(self._switch)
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
            self._shield.raise_for(held)

    def _apply(self, switch: Switch) -> None:
        if self.reconciler.is_current(switch):
            self._program_switch(switch)
            return
        self._mute.adopt(switch, self._ovsdb.read())
        with collector_paused():
            self._program_switch(switch)

    def _program_switch(self, switch: Switch) -> None:
        bridge = self._topology.bridge
        # Taken first, so that the bridge which we read has them all.
        muted = self._mute.ofports
        if self._ports_changed or muted:
            self._ports_changed = False
            bridge = self._state.annotate(self._ovsdb.read())
        sources, earlier = self._state.sources()

        def compile_now() -> Program:
            verdicts = (self.prober.crosses, self.health.alive)
            self._topology = Topology(self._settings, bridge, *verdicts)
            return self._compiler.compile(sources, self._topology, earlier)

        program = compile_now()
        if program.checks and not self.reconciler.rewrites and switch.count_flows():
            # The last agent's flows avoid the dead members. Ours must too, so they
            # wait for the verdicts.
            self._send_checks(self.health.watch(program.checks))
            rounds = self._options.member_probe_misses + 2
            self.health.wait_for_verdicts(rounds * self._options.member_probe_interval)
            program = compile_now()

        rewriting = not self.reconciler.is_current(switch)
        if not rewriting:
            self._shield.lower(bridge, program.shielded)
        refused = self.reconciler.apply(switch, program.sections)
        if rewriting:
            self._due["refresh"] = time.monotonic() + _REFRESH_SECONDS
            self._shield.doubt()
            self._shield.lower(bridge, program.shielded)
        # A section that is no one source's is needed by all.
        for port_id in sources if refused - program.reports.keys() else refused:
            source, host = sources[str(port_id)], self._settings.host
            program.reports[source.port_id] = findings.failure(source, host, *_FAILED)
        program.shielded = {p for p in program.shielded if p.port_id not in refused}
        self._shield.raise_for(program.shielded)
        if rewriting and program.shielded:
            # What we had learned may be gone, while NORMAL remembers.
            self._ovsdb.forget_macs([port.name for port in program.shielded])
        self._mute.release(switch, muted)
        self._program, self._applied = program, sources
        self._send_probes(switch, self.prober.watch(program.probes))
        self._send_checks(self.health.watch(program.checks))

    def _round(self, switch: Switch) -> None:
        self._send_probes(switch, self.prober.next_round())
        intact = self.reconciler.audit(switch)
        if self._program.shielded and self._is_due("survey", _SURVEY_SECONDS):
            self._shield.doubt()
            self._shield.raise_for(self._program.shielded)
        if (
            not intact
            or self._state.has_expired()
            or self.prober.crosses != self._topology.crosses
        ):
            self._apply(switch)
        if self._is_due("refresh", _REFRESH_SECONDS):
            self.reconciler.refresh(switch)
        if self._is_due("stats", self._options.stats_interval):
            start = time.monotonic()
            self.reconciler.read_counters(switch)
            rested = start + (time.monotonic() - start) * _STATS_DUTY
            self._due["stats"] = max(self._due["stats"], rested)

    def _send_probes(self, switch: Switch, frames: dict[Probe, bytes]) -> None:
        ofport = self._topology.bridge.tunnel
        if ofport is None:
            return
        for (address, _), frame in frames.items():
            question = tunnel.vni(tunnel.Kind.PROBE, 0)
            switch.send_frame(frame, tunnel.send(ofport, address, question))
