"""What new rules have against the requests that are under way on a connection."""

from typing import Final

from flowtap.monitor.gate.judge.guard import Guard
from flowtap.monitor.gate.judge.scopes import View
from flowtap.monitor.gate.protocols.findings import Finding, Unreadable, Violation
from flowtap.monitor.gate.protocols.requests import Request

MISREAD: Final = Finding(
    Violation.UNSEEN, "a statement that could not be read may have changed the session"
)


def objection(guard: Guard, view: View, request: Request) -> Finding | None:
    """Values that are still to come are judged when they have."""
    if guard.ledger in request.reported:
        text = f"{request} was only logged when it began"
        return Finding(Violation.REQUEST, text) if guard.enforces else None
    if request.problem:
        return request.problem.finding
    try:
        # What was being served when it began may have been answered since.
        return guard.allows(view, request, True) or guard.justifies(view, request)
    except Unreadable as problem:
        return problem.finding
