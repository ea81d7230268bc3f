"""A contract's status, and its cause in words that name no host."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from flowtap.model.contract import Action, Status
from flowtap.model.sync import Finding, SourceReport
from flowtap.server.core.watch import Contract
from flowtap.server.core.world import Port, World, mismatch

Verdict = tuple[Status, str]

_SEVERITY = [Status.ACTIVE, Status.BUILD, Status.DOWN, Status.ERROR]


@dataclass(frozen=True)
class Answer:
    """A host's report, by number."""

    generation: int = 0
    contracts: Mapping[int, Finding] = field(default_factory=dict)
    channels: Mapping[int, Finding] = field(default_factory=dict)

    @classmethod
    def of(cls, report: SourceReport) -> "Answer":
        return cls(
            report.generation,
            {finding.number: finding for finding in report.contracts},
            {finding.number: finding for finding in report.channels},
        )


def judge(
    contract: Contract,
    source: Port,
    channel: int,
    since: int,
    world: World,
    answers: Mapping[str, Answer],
) -> Verdict:
    if not contract.admin_state_up:
        return Status.DOWN, "The contract is administratively down."
    destination = world.ports.get(contract.dst_port_id)
    if destination is None:
        return Status.DOWN, "The destination port was deleted."
    ends = {"source": source, "destination": destination}
    troubles = [v for end, port in ends.items() if (v := _trouble(end, port, world))]
    if reason := mismatch(contract.terms, source, destination):
        troubles.append((Status.ERROR, reason))
    if troubles:
        return _worst(troubles)

    near, far = (answers.get(port.host or "", Answer()) for port in ends.values())
    for end, answer in zip(ends, (near, far), strict=True):
        if answer.generation < since:
            return Status.BUILD, f"Waiting for the {end} port's node to confirm."
    arrival = _verdict("destination", far.channels.get(channel))
    loses_frames = arrival[0] is Status.ACTIVE and arrival[1]
    if loses_frames and contract.terms.action is Action.REDIRECT:
        arrival = Status.ERROR, arrival[1]
    # The destination comes first: its trouble is the cause of the source's.
    return _worst([arrival, _verdict("source", near.contracts.get(contract.number))])


def _trouble(end: str, port: Port, world: World) -> Verdict | None:
    if port.obstacle:
        return Status.ERROR, f"The {end} port {port.obstacle}."
    if port.host is None:
        return Status.DOWN, f"The {end} port is not bound to a node."
    if not world.host(port.host).has_extension:
        return Status.ERROR, (
            f"The {end} port's node does not run the Open vSwitch agent with the "
            "flowtap extension. Ask the cloud's operator to enable it."
        )
    if world.host(port.host).silent:
        return Status.DOWN, (
            f"The {end} port's node has stopped reporting, so delivery is "
            "unconfirmed. Its switch may still be applying the contract."
        )
    return None


def _verdict(end: str, finding: Finding | None) -> Verdict:
    if finding is None:
        return Status.ERROR, f"The {end} port's node left this out of its report."
    return finding.status, finding.detail


def _worst(verdicts: list[Verdict]) -> Verdict:
    return max(verdicts, key=lambda v: (_SEVERITY.index(v[0]), bool(v[1])))
