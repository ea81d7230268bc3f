"""What the statements of all servers have in common, beside queries."""

from typing import Final

from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.sql.effects import Plan
from flowtap.monitor.gate.protocols.sql.lexing import words
from flowtap.monitor.gate.protocols.sql.tokens import VALUE, Tokens

_AFTER_DROP: Final = words(f"CASCADE RESTRICT NOWAIT WAIT {VALUE}")


def each(tokens: Tokens, plan: Plan, verb: str) -> None:
    """A list of tables."""
    plan.access(verb, tokens.name())
    while tokens.take(","):
        plan.access(verb, tokens.name())
    while tokens.take_any(_AFTER_DROP):
        pass


def renamed(plan: Plan, old: list[str], new: list[str]) -> None:
    """The rows move to where other rules hold, so they count as read and written."""
    for verb in ("alter", "drop", "select"):
        plan.access(verb, old)
    for verb in ("create", "insert"):
        plan.access(verb, new)


def unknown(tokens: Tokens, start: int) -> Unreadable:
    head = " ".join([k for k in tokens.keys[start : start + 2] if k.isidentifier()])
    return Unreadable(
        f"no rule can allow a statement that starts {head[:60]!r}; "
        "give a client that needs it a tcp rule"
    )
