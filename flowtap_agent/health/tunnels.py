"""Find out whether frames, small and full-size, cross the tunnel to other nodes."""

import secrets
import threading
from collections.abc import Collection

from flowtap_agent.compile.topology import Probe

# To a reserved address that no bridge forwards, with the local experimental type.
_HEADER = bytes.fromhex("0180c200000e 020000000000 88b5")
_TOKEN_BYTES = 16


class Prober:
    """Counts rounds rather than seconds, so a stalled agent blames no other node."""

    def __init__(self, misses: int) -> None:
        self._allowed = misses
        self._lock = threading.Lock()
        self._tokens: dict[Probe, bytes] = {}
        self._probes: dict[bytes, Probe] = {}
        self._unanswered: dict[Probe, int] = {}
        self._crosses: dict[Probe, bool] = {}

    @property
    def crosses(self) -> dict[Probe, bool]:
        with self._lock:
            return dict(self._crosses)

    def _frame(self, probe: Probe) -> bytes:
        return (_HEADER + self._tokens[probe]).ljust(probe[1], b"\0")

    def watch(self, probes: Collection[Probe]) -> dict[Probe, bytes]:
        """Set what to probe. Return the frames that should go out at once."""
        with self._lock:
            new = [probe for probe in probes if probe not in self._tokens]
            self._tokens = {
                probe: self._tokens.get(probe) or secrets.token_bytes(_TOKEN_BYTES)
                for probe in probes
            }
            self._probes = {token: probe for probe, token in self._tokens.items()}
            self._unanswered = {p: self._unanswered.get(p, 0) for p in probes}
            self._crosses = {p: ok for p, ok in self._crosses.items() if p in probes}
            return {probe: self._frame(probe) for probe in new}

    def next_round(self) -> dict[Probe, bytes]:
        with self._lock:
            for probe, rounds in self._unanswered.items():
                if rounds >= self._allowed:
                    self._lost(probe)
                self._unanswered[probe] = rounds + 1
        return self.frames()

    def frames(self) -> dict[Probe, bytes]:
        with self._lock:
            return {probe: self._frame(probe) for probe in self._tokens}

    def _lost(self, probe: Probe) -> None:
        address, size = probe
        smaller = (p for p in self._tokens if p[0] == address and p[1] < size)
        if any(self._unanswered[p] > 1 for p in smaller):
            # Nothing crosses, so this says nothing about the size.
            self._crosses.pop(probe, None)
        else:
            self._crosses[probe] = False

    def answered(self, frame: bytes) -> bool:
        """Take a frame that the switch sent up. Return whether it is news."""
        with self._lock:
            probe = self._probes.get(frame[len(_HEADER) : len(_HEADER) + _TOKEN_BYTES])
            if probe is None:
                return False
            news = not self._crosses.get(probe)
            self._unanswered[probe] = 0
            self._crosses[probe] = True
            if news:
                # The others to this node get their full number of tries again.
                self._unanswered.update(
                    (p, 0)
                    for p in self._tokens
                    if p[0] == probe[0] and p not in self._crosses
                )
            return news
