"""One port's leases, and the flows that they make."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable

from flowtap.model.rules.leases import IDLE_SECONDS, Lease, Leases
from flowtap.model.rules.lookups import Lookups
from flowtap.model.rules.names import Names
from flowtap_agent.compile.features.lookups import Asker
from flowtap_agent.compile.flows import SwitchFlow
from flowtap_agent.compile.isolation import named

Sections = dict[Hashable, frozenset[SwitchFlow]]


class Tenancy:
    """Shared by a project's contracts on a port. The operator's have their own."""

    def __init__(self) -> None:
        self.leases = Leases()
        #: The server has yet to hear of a change.
        self.is_unsent = False
        #: When its flows will be out of date.
        self.due = 0.0
        self._merged: object = None
        self._lookups: dict[int, tuple[Asker, Lookups]] = {}
        self._sections: Sections = {}

    def follow(self, askers: Iterable[Asker], stored: tuple[Lease, ...]) -> None:
        """``stored`` are those that the server, or the last agent, has kept."""
        old, self._lookups = self._lookups, {}
        for asker in askers:
            was, lookups = old.pop(asker.contract.number, (None, None))
            if lookups is None:
                lookups = Lookups(Names(asker.rules), self.leases)
            elif was and was.rules is not asker.rules:
                lookups.names = Names(asker.rules)
            if was is not asker and was != asker:
                self.due = 0.0
            self._lookups[asker.contract.number] = asker, lookups
        if old:
            self.due = 0.0
        if stored and stored is not self._merged:
            self._merged, self.due = stored, 0.0
            for lease in stored:
                self.leases.add(lease)

    def lookups(self, number: int) -> Lookups:
        return self._lookups[number][1]

    def learn(self, leases: Iterable[Lease], now: float) -> bool:
        """Return whether an address is new."""
        is_news = False
        for lease in leases:
            is_news |= lease.name not in self.leases.names(lease.target, now)
            self.leases.add(lease)
            self.is_unsent = True
        if is_news:
            self.due = 0.0
        return is_news

    def sections(self, now: float) -> Sections:
        if self.due <= now:
            self.leases.forget_idle(now)
            ends = (
                each.expires if each.expires > now else each.last_needed + IDLE_SECONDS
                for each in self.leases
            )
            self.due, self._sections = min(ends, default=math.inf), {}
            for asker, lookups in self._lookups.values():
                self._add_sections(asker, lookups.names, now)
        return self._sections

    def _add_sections(self, asker: Asker, names: Names, now: float) -> None:
        if asker.profile is None:
            return
        permits = asker.profile.named
        known: dict[str, set[int]] = defaultdict(set)
        live: dict[str, set[int]] = defaultdict(set)
        for lease in (each for each in self.leases if each.service):
            for service in permits.keys() & names.services(lease.name):
                known[lease.target].add(permits[service])
                if lease.expires > now:
                    live[lease.target].add(permits[service])
        stage = asker.ofport, asker.position, asker.contract.number
        for address, numbers in known.items():
            self._sections[stage, address] = named.flows(
                stage, address, frozenset(live[address]), frozenset(numbers)
            )
