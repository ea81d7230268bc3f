"""A contract's status, and its cause in words that name no host."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from flowtap.model.contract import UNINSPECTED, Action, FailureMode, Status
from flowtap.server.core.watch import Channel, Contract, Progress
from flowtap.server.core.world import NeutronPort, World, mismatch
from flowtap.sync import Finding, SourceReport

Standing = tuple[Status, str]

_SEVERITY = [Status.ACTIVE, Status.BUILD, Status.DOWN, Status.ERROR]
UNCONFIRMED = Status.BUILD, "Waiting for the edge's shards to confirm."
_DISABLED = Status.DOWN, "The contract is administratively down."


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
    source: NeutronPort,
    channel: int,
    since: int,
    world: World,
    answers: Mapping[str, Answer],
) -> Standing:
    if not contract.admin_state_up:
        return _DISABLED
    destination = world.ports.get(contract.dst_port_id or "")
    if destination is None:
        return Status.DOWN, "The destination port was deleted."
    ends = {"source": source, "destination": destination}
    troubles = [v for end, port in ends.items() if (v := _trouble(end, port, world))]
    if reason := mismatch(contract.terms, source, destination):
        troubles.append((Status.ERROR, reason))
    if troubles:
        return worst(troubles)

    near, far = (answers.get(port.host or "", Answer()) for port in ends.values())
    for end, answer in zip(ends, (near, far), strict=True):
        if answer.generation < since:
            return Status.BUILD, f"Waiting for the {end} port's node to confirm."
    arrival = _verdict("destination", far.channels.get(channel))
    loses_frames = arrival[0] is Status.ACTIVE and arrival[1]
    if loses_frames and contract.terms.action is Action.REDIRECT:
        arrival = Status.ERROR, arrival[1]
    # The destination comes first: its trouble is the cause of the source's.
    return worst([arrival, _verdict("source", near.contracts.get(contract.number))])


def judge_in_switch(
    contract: Contract, source: NeutronPort, since: int, world: World, answer: Answer
) -> Standing:
    """For a contract that has no destination."""
    if not contract.admin_state_up:
        return _DISABLED
    if trouble := _trouble("source", source, world):
        return trouble
    if answer.generation < since:
        return Status.BUILD, "Waiting for the source port's node to confirm."
    if contract.number not in answer.contracts:
        job = "isolate" if contract.terms.isolates else "capture"
        return Status.ERROR, too_old(job)
    return _verdict("source", answer.contracts[contract.number])


def judge_at_edge(contract: Contract, same: Progress | None) -> Standing:
    """For a block, whose status the edge's shards decide while it stays the same."""
    if not contract.admin_state_up:
        return _DISABLED
    return (same.status, same.status_detail) if same else UNCONFIRMED


def too_old(job: str) -> str:
    return (
        f"The source port's node has a release of FlowTap that cannot {job}. Ask the "
        "cloud's operator to upgrade it."
    )


def judge_with_monitor(
    contract: Contract,
    source: NeutronPort,
    progress: Progress,
    shortage: str,
    used: Sequence[Channel],
    world: World,
    answer: Answer,
) -> Standing:
    """The source's node chooses the members, so it alone can say how they serve.

    Their own nodes' words are left out, as the monitor may be another project's.
    """
    if not contract.admin_state_up:
        return _DISABLED
    troubles = [v for v in [_trouble("source", source, world)] if v]
    if shortage:
        troubles.append((Status.ERROR, shortage + _effect(contract)))
    if troubles:
        return worst(troubles)
    if answer.generation < progress.since:
        return Status.BUILD, "Waiting for the source port's node to confirm."
    if progress.monitor_id != contract.monitor_id:
        return Status.BUILD, (
            "Waiting for the monitor to expect the port. Frames still go to the "
            "previous destination."
        )
    finding = answer.contracts.get(contract.number)
    if finding is None:
        return _verdict("source", None)
    if finding.status is Status.ACTIVE:
        members = world.monitors[contract.monitor_id or ""].members
        deaf = {id for id, member in members.items() if member.deaf}
        if any(channel.member_id in deaf for channel in used):
            return Status.DOWN, (
                "Copies go to a member of the monitor whose engine or daemon has "
                "stopped."
            )
        if contract.rules and any(channel.is_refused for channel in used):
            return Status.ERROR, (
                "This port's rules are too many for the monitor's engine. Frames are "
                "dropped, or in audit mode pass unread. Use fewer rules, or ask the "
                "monitor's owner to upgrade its members."
            )
        if finding.settling and not progress.established:
            return Status.BUILD, "Waiting for the monitor to be ready for the port."
        if contract.rules and not all(channel.is_loaded for channel in used):
            return Status.BUILD, "Waiting for the monitor to load the rules."
    return finding.status, finding.detail


def _effect(contract: Contract) -> str:
    if contract.terms.action is Action.FORWARD:
        return ""
    closed = contract.terms.failure_mode is FailureMode.CLOSED
    return " Frames are dropped." if closed else f" {UNINSPECTED}"


def _trouble(end: str, port: NeutronPort, world: World) -> Standing | None:
    if port.obstacle:
        return Status.ERROR, f"The {end} port {port.obstacle}."
    if port.host is None:
        return Status.DOWN, f"The {end} port is not bound to a node."
    if not world.host(port.host).has_extension:
        return Status.ERROR, (
            f"The {end} port's node runs neither flowtap-agent nor the Open vSwitch "
            "agent's flowtap extension. Ask the cloud's operator to enable it."
        )
    if world.host(port.host).silent:
        return Status.DOWN, (
            f"The {end} port's node has stopped reporting, so delivery is "
            "unconfirmed. Its switch may still be applying the contract."
        )
    return None


def _verdict(end: str, finding: Finding | None) -> Standing:
    if finding is None:
        return Status.ERROR, f"The {end} port's node left this out of its report."
    return finding.status, finding.detail


def worst(verdicts: list[Standing]) -> Standing:
    return max(verdicts, key=lambda v: (_SEVERITY.index(v[0]), bool(v[1])))
