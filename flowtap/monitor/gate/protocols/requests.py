"""A request of any protocol, as the rules see it."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

from flowtap.model.rules import Quirk, Selector
from flowtap.monitor.gate.protocols.findings import Unreadable


class Type(enum.Enum):
    STRING = enum.auto()
    # JSON's true and false as well: whatever is written without quotes.
    NUMBER = enum.auto()
    # From a place that cannot tell the two apart, such as a path.
    TEXT = enum.auto()


class Value(NamedTuple):
    text: str
    type: Type = Type.TEXT


def number(text: str) -> Value:
    """A number by its digits, which no float could keep."""
    if "." in text and text[-1] == "0" and "e" not in text.lower():
        text = text.rstrip("0").removesuffix(".")
    return Value(text, Type.NUMBER)


class Missing(Exception):
    """A request does not have a value. The text says why."""


class NeedsBody(Exception):
    """A value is in a body that is still to come."""


class Operation:
    """One action on one target."""

    def __init__(self, action: str, target: str, part: int = 0) -> None:
        # Which of a request's statements or copies it is. Each needs its own reason.
        self.part = part
        self.action = action
        self.target = target
        # The wider action that it is a case of, whose rules allow it too.
        self.plain: str | None = None
        # Only a rule that accepts all of them can allow it.
        self.quirks: tuple[Quirk, ...] = ()

    def readings(self) -> Sequence[str]:
        """The other targets that some server could act on. May raise ``Unreadable``."""
        return ()

    def is_partial(self) -> bool:
        """Whether bytes that are still to come may give it a value."""
        return False

    def is_settled(self) -> bool:
        """Whether all is known that the rules have asked of it, and all its quirks."""
        return True

    def value(self, selector: Selector, pattern: str) -> Value:
        """``pattern`` is the target of the rule that matched, or empty if it matched
        one of ``readings``.

        Raises ``Missing``, ``NeedsBody``, or ``Unreadable`` if it is ambiguous.
        """
        raise Missing(f"it has no {selector}")

    def fingerprint(self) -> int:
        """Equal for all deliveries of one message."""
        return 0

    def size(self) -> int:
        """About the bytes that it holds."""
        return 256 + len(self.target)

    def shrink(self) -> None:
        """It has been judged, but may be kept: let go of what is large."""


class Request:
    """What the server does at once: all of its operations must be allowed."""

    def __init__(
        self,
        operations: Sequence[Operation],
        tentative: bool = False,
        is_repeated: bool = False,
        problem: Unreadable | None = None,
        text: str = "",
    ) -> None:
        self.operations = operations
        # It does nothing yet, as a statement that is prepared, so needs no reason.
        self.tentative = tentative
        # The server runs it any number of times, so no one request justifies it.
        self.is_repeated = is_repeated
        # Why it could not be read, where the stream after it still can be.
        self.problem = problem
        # For its alert, where it has no operations.
        self.text = text
        # If a Settlement may name it. Such a request has at most one operation, and
        # is given again when more of it has come.
        self.receipt: int | None = None
        # The rest is the judge's. How many quirks it had when it was last judged.
        self.judged_quirks = -1
        # What ledgers have justified, and which of them have had it reported.
        self.justified: set[object] | None = None
        self.reported: tuple[object, ...] = ()
        self.violation: str | None = None
        self.is_observed = False

    def __str__(self) -> str:
        return self.text or ", ".join(
            dict.fromkeys(f"{op.action} {op.target}" for op in self.operations[:8])
        )
