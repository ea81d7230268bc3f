"""A policy's status, from what its contracts really are."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from flowtap.model import contract
from ftc.compile.contract import Stored, Uncovered
from ftc.language.diagnostics import plural
from ftc.language.values import show
from ftc.stored import policies as stored
from ftc.stored.policies import Status


class Standing(NamedTuple):
    """The fields are the API's attributes."""

    status: str
    status_detail: str
    uncovered: list[dict[str, Any]]


class Census:
    """A policy's contracts, counted so that a change costs no look at the others."""

    def __init__(self, current: Iterable[Stored], running: Collection[str]) -> None:
        self.states: Counter[str] = Counter()
        #: By source, those that miss traffic.
        self.failing: dict[str, list[Stored]] = {}
        self.by_source: dict[str, list[Stored]] = {}
        self.renew((), current, running)

    def renew(
        self,
        sources: Iterable[str],
        current: Iterable[Stored],
        running: Collection[str],
    ) -> None:
        """``current`` is all that these sources now have."""
        for source in sources:
            self.states -= Counter(s.status for s in self.by_source.pop(source, ()))
            self.failing.pop(source, None)
        for each in current:
            source = each.contract.src_port_id
            self.states[each.status] += 1
            self.by_source.setdefault(source, []).append(each)
            if _misses_traffic(each, running):
                self.failing.setdefault(source, []).append(each)


def of_contracts(
    census: Census,
    refused: Iterable[Uncovered],
    notes: Iterable[str] = (),
    absent: Collection[str] = (),
) -> Standing:
    states = census.states
    failing = [each for some in census.failing.values() for each in some]
    # What apply says of a contract that exists is judged here, like all the others.
    uncovered = {
        each
        for each in refused
        if each not in map(Stored.as_uncovered, census.by_source.get(each.port_id, ()))
    }
    uncovered.update(each.as_uncovered() for each in failing)
    summary = plural(states.total(), "contract")
    if states:
        summary += ": " + ", ".join(f"{n:,} {s}" for s, n in sorted(states.items()))
    if uncovered:
        ports = plural(len({each.port_id for each in uncovered}), "port")
        status, summary = Status.DEGRADED, f"{ports} uncovered. {summary}"
    elif absent:
        status = Status.DEGRADED
    elif states[contract.Status.BUILD]:
        status = Status.BUILD
    else:
        status = Status.ACTIVE
    notes = [
        *(
            f"The service {show(name)} has no port or address, so the rules about it "
            "allow nothing."
            for name in absent
        ),
        *notes,
    ]
    # Rules hold only as a whole, so this is worse than a port that is not watched.
    if causes := Counter(
        each.status_detail
        for each in failing
        if each.contract.rules and each.status == contract.Status.ERROR
    ):
        status = Status.ERROR
        notes = [
            *(
                f"The rules of {plural(count, 'port')} cannot be enforced: {cause}"
                for cause, count in sorted(causes.items())
            ),
            *notes,
        ]
    return _standing(status, [f"{summary}.", *notes], uncovered)


def of_failure(
    cause: str, kept: Iterable[Stored] = (), running_ports: Collection[str] = ()
) -> Standing:
    lines = [cause, "The policy's contracts stay as they are."]
    failing = (each for each in kept if _misses_traffic(each, running_ports))
    return _standing(Status.ERROR, lines, map(Stored.as_uncovered, failing))


def _misses_traffic(one: Stored, running_ports: Collection[str]) -> bool:
    """A contract that is DOWN misses nothing while its source is down too."""
    return one.status == contract.Status.ERROR or (
        one.idle
        and one.status != contract.Status.BUILD
        and one.contract.src_port_id in running_ports
    )


def _standing(
    status: Status, lines: list[str], uncovered: Iterable[Uncovered]
) -> Standing:
    reasons = defaultdict(list)
    for each in sorted(uncovered):
        reasons[each.port_id].append(each.reason)
    return Standing(
        status.value,
        _cut("\n".join(lines), stored.DETAIL_CHARACTERS),
        [
            {"port_id": port, "reason": _cut("; ".join(why), stored.REASON_CHARACTERS)}
            for port, why in list(reasons.items())[: stored.UNCOVERED_PORTS]
        ],
    )


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."
