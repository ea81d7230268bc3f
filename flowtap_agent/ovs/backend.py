"""Keep what FlowTap needs beside its flows in br-int: flags, marks and iptables."""

import dataclasses
from collections.abc import Collection

from flowtap_agent.backend import Snapshot
from flowtap_agent.compile.compiler import Program
from flowtap_agent.compile.features import hold
from flowtap_agent.compile.topology import Bridge, Firewall, Settings, SwitchPort
from flowtap_agent.ovs.mute import Mute
from flowtap_agent.ovs.no_flood import NoFlood
from flowtap_agent.ovs.ports import REDIRECTED, WAITING, IntegrationBridge
from flowtap_agent.ovs.untracked import Untracked
from flowtap_agent.schedule import Chore
from flowtap_agent.switch.connection import Switch
from flowtap_agent.sync.state import State

_SURVEY_SECONDS = 5


class OvsBackend:
    def __init__(
        self, ovsdb: IntegrationBridge, settings: Settings, state: State
    ) -> None:
        self.mute = Mute()
        self._ovsdb = ovsdb
        self._settings = settings
        self._state = state
        self._no_flood = NoFlood(ovsdb)
        self._untracked = Untracked()
        self._flag_survey = Chore(_SURVEY_SECONDS)
        self._is_stale = True
        self._last = Snapshot(Bridge(), {}, ())
        # The silent ports that the last snapshot covers.
        self._covered: frozenset[int] = frozenset()

    def ports_changed(self) -> None:
        self._is_stale = True

    def is_unchanged(self, known: SwitchPort) -> bool:
        """Whether flows that were made for this port still suit it."""
        found = self._ovsdb.read_port(known.name)
        if found is None or self.mute.ofports:
            return False
        (now,) = self._state.annotate_ports([found])
        if now != known:
            self._is_stale = True
        # Its port security can wait for the next change if no flow depends on it.
        source = self._state.source(known.port_id or "")
        told = source is None or source.port_security
        if told and self._settings.firewall is not Firewall.HYBRID:
            known = dataclasses.replace(known, port_security=now.port_security)
        return now == known

    def hold(self, switch: Switch) -> None:
        """This only adds to the last agent's flows."""
        bridge = self._state.annotate(self._ovsdb.read())
        if held := [port for port in bridge.ports if port.held]:
            switch.commit((), hold.flows(held), {})
            self._no_flood.raise_for(held)

    def take_over(self, switch: Switch) -> None:
        if switch.silent_ports():
            self.mute.adopt(switch, self._ovsdb.read())

    def read(self) -> Snapshot:
        # These are noted before the bridge is read, so that the bridge has all of their
        # ports.
        muted, anonymous = self.mute.ofports, self._state.arrivals.anonymous
        bridge = self._last.bridge
        if self._is_stale or muted:
            self._is_stale = False
            bridge = self._state.annotate(self._ovsdb.read())
        self._covered = muted - {
            p.ofport for p in bridge.ports if p.port_id in anonymous
        }
        self._last = Snapshot(bridge, *self._state.sources())
        return self._last

    def before_flows(self, program: Program) -> None:
        self._no_flood.lower(self._last.bridge, program.shielded)

    def after_flows(
        self, switch: Switch, program: Program, refused: Collection[object], anew: bool
    ) -> bool:
        bridge, sources, _ = self._last
        if anew:
            self._no_flood.doubt()
            self._no_flood.lower(bridge, program.shielded)
        program.shielded = {p for p in program.shielded if p.port_id not in refused}
        self._no_flood.raise_for(program.shielded)
        if anew and program.shielded:
            # A rewrite may have lost the MACs that our flows had learned, so NORMAL
            # must forget them too.
            self._ovsdb.forget_macs([port.name for port in program.shielded])
        if self._settings.firewall is Firewall.HYBRID:
            self._untracked.follow(bridge, sources)
        self._ovsdb.mark(self._marks())
        self.mute.release(switch, self._covered)
        return True

    def tend(self, program: Program) -> bool:
        if program.shielded and self._flag_survey.take_turn():
            self._no_flood.doubt()
            self._no_flood.raise_for(program.shielded)
        return False

    def _marks(self) -> dict[str, str]:
        """For `restart` to read."""
        bridge, sources, _ = self._last
        marks, waiting = {}, self._state.arrivals.waiting
        for port_id, port in bridge.by_id.items():
            if port_id in waiting:
                marks[port.name] = WAITING
            elif port_id in sources and sources[port_id].is_closed:
                marks[port.name] = REDIRECTED
        return marks
