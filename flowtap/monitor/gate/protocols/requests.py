"""A request of any protocol, as the rules see it."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from flowtap.model.rules import Selector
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

    __slots__ = ("action", "part", "target")

    def __init__(self, action: str, target: str, part: int = 0) -> None:
        # Which of a request's statements or copies it is. Each needs its own reason.
        self.part = part
        self.action = action
        self.target = target

    def value(self, selector: Selector, pattern: str) -> Value:
        """``pattern`` is the target of the rule that matched.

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
        """Let go of what is large, as it will be kept while it is served."""


@dataclass(eq=False, slots=True)
class Request:
    """What the server does at once: all of its operations must be allowed."""

    operations: Sequence[Operation]
    # It does nothing yet, as a statement that is prepared, so needs no reason.
    tentative: bool = False
    # The server runs it any number of times, so no one request justifies it.
    is_repeated: bool = False
    # Why it could not be read, where the stream after it still can be.
    problem: Unreadable | None = None
    # For its alert, where it has no operations.
    text: str = ""
    # What ledgers have justified, and which of them have had it reported.
    justified: set[object] = field(default_factory=set)
    reported: set[object] = field(default_factory=set)

    def __str__(self) -> str:
        return self.text or ", ".join(
            dict.fromkeys(f"{op.action} {op.target}" for op in self.operations[:8])
        )
