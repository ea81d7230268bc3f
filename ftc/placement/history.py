"""Steady a monitor's reports over time, so that noise and bursts move nothing.

Losing a history is safe: a new one holds placement still until it has filled.
"""

import dataclasses
import itertools
import statistics
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Sequence

from flowtap.capacity import DROPPING
from ftc.placement.model import OVERLOADED, Load, Member, PlacedPort

_REPORTS = 3
_RIPPLE_REPORTS = 10


class History:
    def __init__(self, calm_seconds: float) -> None:
        """Traffic returns to a member that has had room for ``calm_seconds``."""
        self._calm_seconds = calm_seconds
        self._reports: dict[str, list[Load]] = {}
        self._demands: dict[str, deque[tuple[float, float]]] = {}

    def observe(
        self, members: Collection[Member], ports: Collection[PlacedPort], now: float
    ) -> list[Member]:
        """Record the members' reports, and return them as they have lately been."""
        self._reports = {member.id: self._recent(member) for member in members}
        steadied = [_steady(member, self._reports[member.id]) for member in members]
        demands = _demands(steadied, ports, now)
        self._demands = {id: self._demands.get(id, deque()) for id in demands}
        return [
            self._with_reserve(m, demands[m.id], now) if m.id in demands else m
            for m in steadied
        ]

    def _recent(self, member: Member) -> list[Load]:
        if (last := member.load) is None:
            return []
        earlier = [
            report
            for report in self._reports.get(member.id, ())
            if report.reported_at < last.reported_at
        ]
        if earlier and not earlier[-1].is_fresh(last.reported_at):
            return [last]
        # Only the last few reports keep their rates by port.
        if len(earlier) >= _REPORTS:
            earlier[-_REPORTS] = dataclasses.replace(earlier[-_REPORTS], ports={})
        return [*earlier, last][-_RIPPLE_REPORTS:]

    def _with_reserve(self, member: Member, demand: float, now: float) -> Member:
        past = self._demands[member.id]
        past.append((now, demand))
        start = now - self._calm_seconds
        while len(past) > 1 and past[1][0] <= start:
            past.popleft()
        return dataclasses.replace(
            member,
            reserve=max(each for _, each in past) - demand,
            watched_long=past[0][0] <= start,
        )


def _steady(member: Member, reports: Sequence[Load]) -> Member:
    if len(reports) < _REPORTS:
        return dataclasses.replace(member, trusted=False)
    last = reports[-_REPORTS:]
    load = _median(last)
    return dataclasses.replace(
        member,
        load=load,
        pressed=load.drops > load.offered * DROPPING
        or all(report.cpu > OVERLOADED for report in last),
        ripple=_ripple(reports),
    )


def _median(reports: Sequence[Load]) -> Load:
    middle = len(reports) // 2
    return dataclasses.replace(
        reports[-1],
        cpu=sorted(report.cpu for report in reports)[middle],
        offered=sorted(report.offered for report in reports)[middle],
        drops=sorted(report.drops for report in reports)[middle],
        ports={
            port: sorted(report.ports.get(port, 0) for report in reports)[middle]
            for port in {port for report in reports for port in report.ports}
        },
    )


def _ripple(reports: Sequence[Load]) -> float:
    """The median, so that one step in the load is not taken for noise."""
    return statistics.median_low(
        max(_gap(old.cpu, new.cpu), _gap(old.offered, new.offered))
        for old, new in itertools.pairwise(reports)
    )


def _gap(one: float, other: float) -> float:
    return abs(one - other) / max(one, other) if one != other else 0


def _demands(
    members: Collection[Member], ports: Collection[PlacedPort], now: float
) -> dict[str, float]:
    """What each member would get if no port were moved. Moves do not change it."""
    hosts = {port.id: port.host for port in ports}
    of_host: dict[str | None, float] = defaultdict(float)
    unmoved = {}
    for member in members:
        if member.trusted and member.load and member.load.is_fresh(now):
            unmoved[member.id] = member.load.offered
            for port, rate in member.load.ports.items():
                if port in hosts:
                    of_host[hosts[port]] += rate
                    unmoved[member.id] -= rate
    sharing = Counter(member.host for member in members)
    return {
        member.id: unmoved[member.id] + of_host[member.host] / sharing[member.host]
        for member in members
        if member.id in unmoved
    }
