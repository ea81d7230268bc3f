"""What can be held against traffic."""

import enum
from typing import Final, NamedTuple

UNREAD: Final = "allow the port as tcp, which is not read"


class Violation(enum.StrEnum):
    """The ``rule`` of an alert."""

    CONNECTION = "connection"
    REQUEST = "request"
    INTEGRITY = "integrity"
    # Traffic that cannot be read in one way only.
    PROTOCOL = "protocol"
    # A connection whose start was missed.
    UNSEEN = "unseen"
    LIMIT = "limit"


class Finding(NamedTuple):
    """What one set of rules has against some traffic."""

    violation: Violation
    detail: str


class Unreadable(Exception):
    """Traffic that the judge cannot account for. The text says what it was."""

    @property
    def finding(self) -> Finding:
        limit = isinstance(self, OverLimit)
        return Finding(Violation.LIMIT if limit else Violation.PROTOCOL, str(self))


class OverLimit(Unreadable):
    """Traffic that is too large, or too much at once."""


class Abandoned(Unreadable):
    """A client gave up a request that was already answered. That needs no alert."""


def malformed(what: str, sender: str = "client") -> Unreadable:
    return Unreadable(f"{what}; correct the {sender}, or {UNREAD}")
