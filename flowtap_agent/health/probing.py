"""Send the probes of tunnels and members, and take in their answers."""

import time
from collections.abc import Callable, Mapping
from typing import Any

from oslo_log import log as logging

from flowtap_agent.compile import tunnel
from flowtap_agent.compile.compiler import Program
from flowtap_agent.compile.pipeline import Table
from flowtap_agent.compile.topology import Probe
from flowtap_agent.health.lateness import Lateness
from flowtap_agent.health.members import Health, Outgoing
from flowtap_agent.health.tunnels import Prober
from flowtap_agent.switch.answers import Answers, Heard
from flowtap_agent.switch.connection import Connector
from flowtap_agent.switch.ovsdb import Ovsdb

LOG = logging.getLogger(__name__)

# The switch tries our connection each second.
_CONNECT_SECONDS = 2


class Probing:
    """To a switch that is gone it sends nothing, and such a round does not count."""

    def __init__(
        self, connector: Connector, ovsdb: Ovsdb, answers: Answers, options: Any
    ) -> None:
        self.tunnels = Prober(options.probe_misses)
        self.members = Health(options.member_probe_misses)
        self.lateness = Lateness(options.member_probe_interval)
        self._connector = connector
        self._ovsdb = ovsdb
        self._answers = answers
        self._options = options
        self._tunnel_ofport: int | None = None
        self._is_needed = False

    def listen_for(self, program: Program) -> None:
        """Have the switch bring us the answers, if the program probes or samples."""
        self._is_needed = bool(program.probes or program.checks or program.is_heard)
        self._ovsdb.set_listener(self._answers.target, self._is_needed)

    def await_connection(self) -> None:
        self._answers.can_come(_CONNECT_SECONDS)

    def await_members(self, program: Program) -> None:
        """Return once each of its members has answered, or has had the time to."""
        self.await_connection()
        self._send_to_members(self.members.watch(program.checks))
        rounds = self._options.member_probe_misses + 2
        self.members.wait_for_verdicts(rounds * self._options.member_probe_interval)

    def follow(self, program: Program, tunnel_ofport: int | None) -> None:
        """Probe what the program depends on, and what is new of it at once."""
        self._tunnel_ofport = tunnel_ofport
        if self._options.quick_failover:
            self.lateness.watch(program.teams, program.checks)
        self._send_to_nodes(self.tunnels.watch(program.probes))
        self._send_to_members(self.members.watch(program.checks))

    def probe_tunnels(self) -> None:
        """One round."""
        if self._answers.can_come():
            self._send_to_nodes(self.tunnels.next_round())
        elif self._is_needed:
            self._ovsdb.set_listener(self._answers.target, True)

    def probe_members(self, on_round: Callable[[Mapping[str, bool]], None]) -> None:
        """For ever, in a thread of its own, so that no long chore stretches a round."""
        alive: dict[str, bool] = {}
        while True:
            time.sleep(self._options.member_probe_interval)
            self._send_to_members(self.members.next_round())
            before, alive = alive, self.members.alive
            for port_id, answers in alive.items():
                if answers != before.get(port_id, True):
                    verdict = "answers again" if answers else "has stopped answering"
                    LOG.warning("The member at port %s %s", port_id, verdict)
            on_round(alive)

    def probe_used_members(self, on_news: Callable[[], None]) -> None:
        """For ever, in a thread of its own, which sleeps while there is no team."""
        late: frozenset[str] = frozenset()
        while True:
            began = time.monotonic()
            time.sleep(self.lateness.interval)
            self._send_to_members(self.lateness.next_round(time.monotonic() - began))
            before, late = late, self.lateness.late
            if late != before:
                on_news()
            for port_id in late - before:
                LOG.warning("The member at port %s is late, and passed over", port_id)
            self.lateness.await_teams()

    def hear_answers(
        self,
        on_news: Callable[[], None],
        listeners: Mapping[Table, Callable[[Heard], None]],
    ) -> None:
        """For ever, in a thread of its own."""
        by_table = {self._connector.table(t): each for t, each in listeners.items()}

        def hear(heard: Heard) -> None:
            # By its table, since a guest can make a frame look like an answer.
            if listener := by_table.get(heard.table):
                listener(heard)
                return
            self.lateness.answered(heard.frame)
            if self.members.answered(heard.frame) or self.tunnels.answered(heard.frame):
                on_news()

        self._answers.serve(hear, self._ask_anew)

    def _ask_anew(self) -> None:
        """The answers to the first probes may have come before their connection."""
        self._send_to_members(self.members.probes())
        self._send_to_nodes(self.tunnels.frames())

    def _send_to_members(self, probes: Outgoing) -> None:
        if switch := self._connector.latest:
            for frame, actions in probes:
                switch.send_frame(frame, actions)

    def _send_to_nodes(self, frames: Mapping[Probe, bytes]) -> None:
        switch, ofport = self._connector.latest, self._tunnel_ofport
        if switch and ofport is not None:
            question = tunnel.vni(tunnel.Kind.PROBE, 0)
            for (address, _), frame in frames.items():
                switch.send_frame(frame, tunnel.send(ofport, address, question))
