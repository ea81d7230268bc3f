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


def of_contracts(
    current: Collection[Stored],
    refused: Iterable[Uncovered],
    running_ports: Collection[str],
    notes: Iterable[str] = (),
    absent: Collection[str] = (),
) -> Standing:
    # What apply says of a contract that exists is judged here, like all the others.
    uncovered = set(refused) - {each.as_uncovered() for each in current}
    uncovered.update(_missing_traffic(current, running_ports))
    states = Counter(each.status for each in current)
    summary = plural(len(current), "contract")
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
        for each in current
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
    return _standing(Status.ERROR, lines, _missing_traffic(kept, running_ports))


def _missing_traffic(
    contracts: Iterable[Stored], running_ports: Collection[str]
) -> list[Uncovered]:
    """A contract that is DOWN misses nothing while its source is down too."""
    return [
        each.as_uncovered()
        for each in contracts
        if each.status == contract.Status.ERROR
        or (
            each.idle
            and each.status != contract.Status.BUILD
            and each.contract.src_port_id in running_ports
        )
    ]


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
