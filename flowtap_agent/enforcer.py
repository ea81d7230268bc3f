"""Keep the switch true to the contracts, whether or not the server is there."""

import contextlib
import dataclasses
import threading
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any

from oslo_log import log as logging

from flowtap.collector import collector_paused
from flowtap.model.contract import Action, FailureMode, Status
from flowtap.sync import Source, SourceReport
from flowtap_agent.compile import statuses, tunnel
from flowtap_agent.compile.compiler import Compiler, Program
from flowtap_agent.compile.features import hold
from flowtap_agent.compile.topology import Bridge, Firewall, Probe, Settings, Topology
from flowtap_agent.health.members import Health, Outgoing
from flowtap_agent.health.tunnels import Prober
from flowtap_agent.switch import precedence, wire
from flowtap_agent.switch.answers import Answers
from flowtap_agent.switch.connection import Refused, Switch, SwitchError
from flowtap_agent.switch.counters import Ledger
from flowtap_agent.switch.mute import Mute
from flowtap_agent.switch.no_flood import NoFlood
from flowtap_agent.switch.ovsdb import REDIRECTED, WAITING, Ovsdb
from flowtap_agent.switch.reconciler import Reconciler
from flowtap_agent.switch.revalidation import Revalidation
from flowtap_agent.switch.untracked import Untracked
from flowtap_agent.sync.state import State
from flowtap_agent.sync.waking import take

LOG = logging.getLogger(__name__)

_SURVEY_SECONDS = 5
_REFRESH_SECONDS = 300
# A switch that has been at one request for this long is hung.
_STALL_SECONDS = 15
_RECONNECT_SECONDS = 0.1
# The switch tries our connection each second.
_CONNECT_SECONDS = 2
# A chore that reads many flows takes at most this part of the time.
_DUTY = 20

_SILENT = (Status.DOWN, "Open vSwitch on the port's node is not answering.")
_FAILED = (
    Status.ERROR,
    "The port's node could not install the contract. Its agent's log has the cause.",
)


class Enforcer:
    def __init__(
        self,
        app: Any,
        ovsdb: Ovsdb,
        settings: Settings,
        options: Any,
        state: State,
        answers: Answers,
    ) -> None:
        self.ledger = Ledger()
        self.reconciler = Reconciler(self.ledger)
        self.prober = Prober(options.probe_misses)
        self.health = Health(options.member_probe_misses)
        self.on_change: Callable[[], None] = lambda: None
        self.revalidation = Revalidation(self._nudge, lambda: self.on_change())
        self._answers = answers
        self._app = app
        self._ovsdb = ovsdb
        self._settings = settings
        self._options = options
        self._state = state
        self._encoder = wire.Encoder(options.first_table)
        self._compiler = Compiler()
        self._shield = NoFlood(ovsdb)
        self._mute = Mute()
        self._untracked = Untracked()
        self._lock = threading.Lock()
        self._woken = threading.Event()
        self._ports_changed = True
        self._topology = Topology(settings, Bridge())
        self._program = Program()
        self._applied: dict[str, Source] = {}
        self._switch: Switch | None = None
        self._rivals: list[str] = []
        self._has_fitted_tunnel = False
        self._trouble: tuple[Status, str] | None = None
        self._last_answer = time.monotonic()
        self._due: dict[str, float] = {}

    def wake(self) -> None:
        self._woken.set()

    def ports_changed(self) -> None:
        self._ports_changed = True
        self.wake()

    def port_plugged(self, port_id: str, ofport: int, is_new: bool) -> None:
        """Neutron's OVSDB connection waits for this, so it must not take our lock."""
        arrivals, switch = self._state.arrivals, self._switch
        may_be_guarded = is_new and bool(arrivals.guarded)
        if switch and (may_be_guarded or self._state.is_redirected(port_id)):
            if may_be_guarded:
                arrivals.plugged(port_id)
                self.on_change()
            try:
                self._mute.silence(switch, ofport)
            except SwitchError as error:
                LOG.warning("FlowTap cannot silence new port %s: %s", port_id, error)
            self.ports_changed()

    def let_in(self, ofport: int) -> None:
        """The port needs nothing of us, whether or not the server is there."""
        if (switch := self._switch) and ofport in self._mute.ofports:
            with contextlib.suppress(SwitchError):
                self._mute.release(switch, [ofport])

    def hear_answers(self) -> None:
        self._answers.serve(self._hear, self._ask_anew)

    def _hear(self, frame: bytes) -> None:
        if self.health.answered(frame) or self.prober.answered(frame):
            self.wake()

    def _ask_anew(self) -> None:
        """The answers to the first probes may have come before their connection."""
        self._send_checks(self.health.probes())
        if switch := self._switch:
            self._send_probes(switch, self.prober.frames())

    def _nudge(self) -> None:
        if switch := self._switch:
            switch.nudge()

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
        muted, anonymous = self._mute.ofports, self._state.arrivals.anonymous
        sources, earlier = self._state.sources()
        if self._fit_tunnel(bridge, sources) or self._ports_changed or muted:
            self._ports_changed = False
            bridge = self._state.annotate(self._ovsdb.read())
        # Again, since a port that is not held must have its contracts.
        sources, earlier = self._state.sources()
        muted -= {port.ofport for port in bridge.ports if port.port_id in anonymous}

        def compile_now() -> Program:
            verdicts = (self.prober.crosses, self.health.alive)
            self._topology = Topology(self._settings, bridge, *verdicts)
            return self._compiler.compile(sources, self._topology, earlier)

        program = compile_now()
        is_probing = bool(program.probes or program.checks)
        self._ovsdb.set_listener(self._answers.target, is_probing)
        if program.checks and not self.reconciler.rewrites and switch.count_flows():
            # The last agent's flows avoid the dead members. Ours must too, so they
            # wait for the verdicts.
            self._answers.can_come(_CONNECT_SECONDS)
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
            program.reports[source.port_id] = statuses.failure(source, host, *_FAILED)
        program.shielded = {p for p in program.shielded if p.port_id not in refused}
        self._shield.raise_for(program.shielded)
        if rewriting and program.shielded:
            # What we had learned may be gone, while NORMAL remembers.
            self._ovsdb.forget_macs([port.name for port in program.shielded])
        if self._settings.firewall is Firewall.HYBRID:
            self._untracked.follow(bridge, sources)
        self._ovsdb.mark(_closed(bridge, sources, self._state.arrivals.waiting))
        self._mute.release(switch, muted)
        self._program, self._applied = program, sources
        self.revalidation.offer(program.reports, self.reconciler.commits)
        self._send_probes(switch, self.prober.watch(program.probes))
        self._send_checks(self.health.watch(program.checks))

    def _fit_tunnel(self, bridge: Bridge, sources: Mapping[str, Source]) -> bool:
        """Only a node that needs it has one: it may take a NIC's only offload slot."""
        address, is_first = self._settings.address, not self._has_fitted_tunnel
        if address is None or not (is_first or bridge.tunnel is None):
            return False
        self._has_fitted_tunnel = True
        if any(_spans_nodes(each, self._settings.host) for each in sources.values()):
            self._ovsdb.add_tunnel(address, self._options.udp_port)
        elif is_first:
            self._ovsdb.remove_tunnel()
        else:
            return False
        return True

    def _check_precedence(self, switch: Switch) -> None:
        is_used = any(report.contracts for report in self._program.reports.values())
        rivals = precedence.rivals(switch, self._settings) if is_used else []
        if rivals and rivals != self._rivals:
            LOG.error("These flows in br-int outrank FlowTap's: %s", "; ".join(rivals))
        self._rivals = rivals

    def _sparingly(
        self,
        chore: str,
        interval: float,
        work: Callable[[Switch], None],
        switch: Switch,
    ) -> None:
        if self._is_due(chore, interval):
            start = time.monotonic()
            work(switch)
            rested = start + (time.monotonic() - start) * _DUTY
            self._due[chore] = max(self._due[chore], rested)

    def _round(self, switch: Switch) -> None:
        if self._answers.can_come():
            self._send_probes(switch, self.prober.next_round())
        elif self._program.probes or self._program.checks:
            self._ovsdb.set_listener(self._answers.target, True)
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
        count = self.reconciler.read_counters
        self._sparingly("stats", self._options.stats_interval, count, switch)
        self._sparingly("precedence", _SURVEY_SECONDS, self._check_precedence, switch)

    def _send_probes(self, switch: Switch, frames: dict[Probe, bytes]) -> None:
        ofport = self._topology.bridge.tunnel
        if ofport is None:
            return
        for (address, _), frame in frames.items():
            question = tunnel.vni(tunnel.Kind.PROBE, 0)
            switch.send_frame(frame, tunnel.send(ofport, address, question))


def _spans_nodes(source: Source, host: str) -> bool:
    nodes = (source.node, *source.standby, *(c.node for c in source.channels))
    return bool(source.channels) and any(node and node.host != host for node in nodes)


def _closed(
    bridge: Bridge, sources: Mapping[str, Source], waiting: Collection[str]
) -> dict[str, str]:
    """The marks that `restart` reads."""
    marks = {}
    for port_id, port in bridge.by_id.items():
        contracts = sources[port_id].all_contracts if port_id in sources else ()
        if port_id in waiting:
            marks[port.name] = WAITING
        elif any(
            (c.terms.action, c.terms.failure_mode)
            == (Action.REDIRECT, FailureMode.CLOSED)
            for c in contracts
        ):
            marks[port.name] = REDIRECTED
    return marks
