"""What new rules have against the requests that are under way on a connection."""

from flowtap.monitor.gate.judge.guard import Guard, View
from flowtap.monitor.gate.protocols.findings import Finding, Unreadable, Violation
from flowtap.monitor.gate.protocols.requests import Request

MISREAD = Finding(
    Violation.UNSEEN, "a statement that could not be read may have changed the session"
)


def objection(
    guard: Guard, view: View, request: Request, awaits_body: bool
) -> Finding | None:
    """If it ``awaits_body``, its values are judged when that has come."""
    if guard.ledger in request.reported:
        text = f"{request} was only logged when it began"
        return Finding(Violation.REQUEST, text) if guard.enforces else None
    try:
        if request.problem:
            raise request.problem
        # What was being served when it began may have been answered since.
        finding = guard.allows(view, Request(request.operations, tentative=True))
        return finding or (None if awaits_body else guard.justifies(view, request))
    except Unreadable as problem:
        return problem.finding
