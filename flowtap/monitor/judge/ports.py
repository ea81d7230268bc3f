"""The judge of all the ports that are assigned to one member."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from flowtap.model.rules import Observation, Rules
from flowtap.monitor.judge.connection import Connection
from flowtap.monitor.judge.flows import Flow
from flowtap.monitor.judge.verdicts import Verdict


@dataclass(frozen=True)
class Port:
    """All of ``rules`` must allow. With none, everything is allowed."""

    project_id: str
    rules: Sequence[Rules]


class Judge:
    def load(
        self, ports: Mapping[str, Port], now: float
    ) -> list[tuple[Connection, Verdict]]:
        """Replace the rules of all ports, keeping connections and served requests.

        Gives the open connections that the new rules deny or report.
        """
        raise NotImplementedError

    def connect(
        self, port_id: str, flow: Flow, now: float, *, seen_start: bool = True
    ) -> tuple[Connection, Verdict]:
        """A new flow of any IP protocol. A denied one needs no ``close``.

        For TCP without its handshake, ``seen_start`` is false and ``flow`` may
        have either end as the client: the rules are tried both ways.
        """
        raise NotImplementedError

    def refuse(
        self, port_id: str, reason: str, now: float, flow: Flow | None = None
    ) -> Verdict:
        """A frame that belongs to no connection cannot be analysed."""
        raise NotImplementedError

    def tick(self, now: float) -> list[Observation]:
        """Expire state, and give what was seen since the last call."""
        raise NotImplementedError
