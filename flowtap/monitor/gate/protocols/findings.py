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
    INSPECTOR = "inspector"
    LOOKUP = "lookup"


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


class Encrypted(Unreadable):
    """TLS begins. The reader can go on with its plain text."""

    #: So many of the last bytes belong to TLS.
    size = 0


def encrypted(size: int) -> Encrypted:
    problem = Encrypted(
        f"TLS; give the server's service a tls_key, turn TLS off, or {UNREAD}"
    )
    problem.size = size
    return problem


class Abandoned(Unreadable):
    """A client gave up a request that was already answered. That needs no alert."""


def malformed(what: str, sender: str = "client") -> Unreadable:
    return Unreadable(f"{what}; correct the {sender}, or {UNREAD}")
