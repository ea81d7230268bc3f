"""Judge members alive or dead by their probes, without flapping."""

import secrets
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field

from flowtap.model.monitor import PROBE_SOURCE, PROBE_TYPE
from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile.features.member_probes import Check
from flowtap_agent.compile.flows import TO_CONTROLLER, Action, Output
from flowtap_agent.compile.topology import SMALL_FRAME

Outgoing = list[tuple[bytes, tuple[Action, ...]]]

# Answered rounds that a member needs to come back. Each relapse doubles them,
# until it has stayed alive for `FORGIVEN` rounds.
RISE = 5
LONGEST_RISE = 160
FORGIVEN = 300

_SOURCE = p.mac_number(PROBE_SOURCE).to_bytes(6)
_TYPE = PROBE_TYPE.to_bytes(2)
_TOKEN_BYTES = 16


def new_token() -> bytes:
    return secrets.token_bytes(_TOKEN_BYTES)


def probe_frame(asker: int, token: bytes) -> bytes:
    head = asker.to_bytes(6) + _SOURCE + _TYPE
    return head.ljust(SMALL_FRAME - len(token), b"\0") + token


def token_of(frame: bytes) -> bytes:
    return frame[-_TOKEN_BYTES:]


@dataclass
class _Pulse:
    check: Check
    token: bytes = field(default_factory=new_token)
    alive: bool | None = None
    heard: bool = False
    missed: int = 0
    streak: int = 0
    rise: int = 0

    def end_round(self, misses: int) -> None:
        self.missed = 0 if self.heard else self.missed + 1
        # One lost probe is no sign of anything.
        self.streak = self.streak + self.heard if self.missed < 2 else 0
        self.heard = False
        if self.missed >= misses:
            if self.alive:
                self.rise = min(2 * self.rise or RISE, LONGEST_RISE)
            self.alive = False
        elif self.alive is False and self.streak > self.rise:
            self.alive, self.streak = True, 0
        elif self.alive and self.streak >= FORGIVEN:
            self.rise = 0


class Health:
    """A round counts only once an echo sent with it has come back from our own
    switch, so that a stalled switch or agent blames no member."""

    def __init__(self, misses: int) -> None:
        self._misses = misses
        self._changed = threading.Condition()
        self._pulses: dict[str, _Pulse] = {}
        self._by_token: dict[bytes, _Pulse] = {}
        self._echo = new_token()
        self._echoed = False

    @property
    def alive(self) -> dict[str, bool]:
        """By the id of the member's port. Absent while it is too early to say."""
        with self._changed:
            return {k: v.alive for k, v in self._pulses.items() if v.alive is not None}

    def watch(self, checks: Mapping[str, Check]) -> Outgoing:
        """Set what to probe. Return the probes that should go out at once."""
        with self._changed:
            new = {k: _Pulse(v) for k, v in checks.items() if k not in self._pulses}
            self._pulses = {k: self._pulses.get(k) or new[k] for k in checks}
            for port_id, pulse in self._pulses.items():
                pulse.check = checks[port_id]
            self._by_token = {pulse.token: pulse for pulse in self._pulses.values()}
            return [self._probe(pulse) for pulse in new.values()]

    def probes(self) -> Outgoing:
        with self._changed:
            return list(map(self._probe, self._pulses.values()))

    def next_round(self) -> Outgoing:
        with self._changed:
            if not self._pulses:
                return []
            if self._echoed:
                for pulse in self._pulses.values():
                    pulse.end_round(self._misses)
                self._changed.notify_all()
            self._echo, self._echoed = new_token(), False
            echo = (probe_frame(0, self._echo), (Output(TO_CONTROLLER),))
            return [*self.probes(), echo]

    def answered(self, frame: bytes) -> bool:
        """Take a frame that the switch sent up. Return whether it is news."""
        token = token_of(frame)
        with self._changed:
            self._echoed |= token == self._echo
            pulse = self._by_token.get(token)
            if pulse is None:
                return False
            pulse.heard = True
            if pulse.alive is not None:
                return False
            pulse.alive = True
            self._changed.notify_all()
            return True

    def wait_for_verdicts(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(
                lambda: all(v.alive is not None for v in self._pulses.values()), seconds
            )

    @staticmethod
    def _probe(pulse: _Pulse) -> tuple[bytes, tuple[Action, ...]]:
        return probe_frame(pulse.check.asker, pulse.token), pulse.check.actions
