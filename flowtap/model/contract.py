"""What a contract asks for."""

import enum
from dataclasses import dataclass

#: Ends the ``status_detail`` of a redirect that has failed open.
UNINSPECTED = "Frames pass uninspected."


class Action(enum.StrEnum):
    FORWARD = "forward"
    REDIRECT = "redirect"


class Direction(enum.StrEnum):
    """As the source's VM sees it. A frame is never ``BOTH``."""

    INGRESS = "ingress"
    EGRESS = "egress"
    BOTH = "both"


class Delivery(enum.StrEnum):
    PLAIN = "plain"
    VLAN = "vlan"
    MAC_REWRITE = "mac-rewrite"


class FailureMode(enum.StrEnum):
    CLOSED = "closed"
    OPEN = "open"


class Status(enum.StrEnum):
    BUILD = "BUILD"
    ACTIVE = "ACTIVE"
    DOWN = "DOWN"
    ERROR = "ERROR"


@dataclass(frozen=True)
class Terms:
    """The attributes of a contract that decide what happens to a frame."""

    flow: str = ""
    exclude: tuple[str, ...] = ()
    action: Action = Action.FORWARD
    direction: Direction = Direction.BOTH
    replies: bool = True
    delivery: Delivery = Delivery.PLAIN
    order: int = 100
    failure_mode: FailureMode = FailureMode.CLOSED
    snaplen: int | None = None
    max_kbps: int | None = None
    provider: bool = False


def place_in_chain(terms: Terms, destination: str) -> tuple[bool, int, bool, str]:
    """Sort key for the order in which a frame from the VM meets contracts.

    A frame to the VM meets them in reverse.
    """
    return (terms.provider, terms.order, terms.action is Action.REDIRECT, destination)
