"""Tell, long before it counts as dead, that a member is silent while another answers.

That is weak evidence, so it only decides between members that are otherwise as good.
"""

import threading
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from flowtap_agent.compile.features.member_probes import Check
from flowtap_agent.compile.flows import Action
from flowtap_agent.compile.members import Team
from flowtap_agent.health.members import Outgoing, new_token, probe_frame, token_of

#: Missed rounds that make a steady member late.
PATIENCE = 3
#: Answered rounds in a row after which a member counts as steady again.
STEADY = 600
#: With more members than this in a round, the rounds come less often.
MOST_IN_A_ROUND = 16

# For each round of the probes that decide on life and death.
_ROUNDS = 4
# Any sooner, and the meter of a member's probes could run out.
_SHORTEST_SECONDS = 0.1
# A round that took so many times too long shows that we were not scheduled.
_STALLED = 1.5


@dataclass
class _Record:
    token: bytes = field(default_factory=new_token)
    is_heard: bool = False
    is_prompt: bool = False
    """Whether it has answered this very round's probe."""
    missed: int = 0
    streak: int = 0
    patience: int = PATIENCE

    def end_round(self, is_witnessed: bool) -> None:
        if not self.is_heard:
            # The first miss is what has its team probed, so none can witness it.
            self.missed += is_witnessed or not self.missed
            self.streak = 0
            return
        # It has come back from such a pause, so one twice as long is no sign either.
        self.patience = max(self.patience, 2 * self.missed + 1)
        self.missed, self.streak = 0, self.streak + 1
        if self.streak >= STEADY:
            self.patience = PATIENCE


class Lateness:
    """A miss counts only if a teammate answered in that round. The probe then left us,
    the switch worked, and we read all that had come before that answer."""

    def __init__(self, member_probe_interval: float) -> None:
        self._shortest = max(member_probe_interval / _ROUNDS, _SHORTEST_SECONDS)
        self._lock = threading.Condition()
        self._checks: Mapping[str, Check] = {}
        self._teams: Collection[Team] = ()
        self._records: dict[str, _Record] = {}
        self._by_token: dict[bytes, _Record] = {}
        self._asked: set[str] = set()
        self._round = b""

    @property
    def late(self) -> frozenset[str]:
        """The ids of their ports."""
        with self._lock:
            records = self._records.items()
            return frozenset(k for k, v in records if v.missed >= v.patience)

    @property
    def interval(self) -> float:
        """The seconds for which the present round should last."""
        return self._shortest * max(len(self._asked) / MOST_IN_A_ROUND, 1)

    def watch(self, teams: Collection[Team], checks: Mapping[str, Check]) -> None:
        with self._lock:
            self._teams, self._checks = teams, checks
            ids = {id for team in teams for id in team.members if id in checks}
            self._records = {id: self._records.get(id) or _Record() for id in ids}
            self._by_token = {each.token: each for each in self._records.values()}
            self._asked &= ids
            self._lock.notify_all()

    def await_teams(self) -> None:
        with self._lock:
            self._lock.wait_for(lambda: self._records)

    def next_round(self, seconds: float) -> Outgoing:
        """``seconds`` is how long the round that now ends has really lasted."""
        with self._lock:
            records, is_punctual = self._records, seconds < _STALLED * self.interval
            prompt = {id for id in self._asked if records[id].is_prompt}
            witnessed = self._teammates(prompt) if is_punctual else set()
            for id in self._asked:
                records[id].end_round(id in witnessed)
            used = {id for team in self._teams for id in team.used if id in records}
            silent = {id for id in used if records[id].missed}
            self._asked = (used | self._teammates(silent)) & records.keys()
            for id, record in records.items():
                if id not in self._asked:
                    record.missed = 0
                record.is_heard = record.is_prompt = False
            self._round = new_token()
            return list(map(self._probe, sorted(self._asked)))

    def answered(self, frame: bytes) -> None:
        """Take a frame that the switch sent up."""
        with self._lock:
            if record := self._by_token.get(token_of(frame)):
                record.is_heard = True
                record.is_prompt |= frame.endswith(self._round + record.token)

    def _probe(self, id: str) -> tuple[bytes, tuple[Action, ...]]:
        check, tokens = self._checks[id], self._round + self._records[id].token
        return probe_frame(check.asker, tokens), check.actions

    def _teammates(self, ids: set[str]) -> set[str]:
        teams = (team for team in self._teams if not ids.isdisjoint(team.members))
        return {id for team in teams for id in team.members}
