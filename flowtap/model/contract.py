"""What a contract asks for."""

import dataclasses
import enum
import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from flowtap.model import limits

#: Ends the ``status_detail`` of a redirect that has failed open.
UNINSPECTED = "Frames pass uninspected."


class Action(enum.StrEnum):
    FORWARD = "forward"
    REDIRECT = "redirect"
    ISOLATE = "isolate"
    QUARANTINE = "quarantine"
    """Isolates the port, and sets its redirects and other isolation aside."""
    CAPTURE = "capture"
    """Copies to the API's client."""
    BLOCK = "block"
    """The edge drops what the filter's sources send to the port's public addresses."""

    @property
    def noun(self) -> str:
        return "an isolation" if self is Action.ISOLATE else f"a {self}"


#: The actions that have a destination.
SENDING = (Action.FORWARD, Action.REDIRECT)
#: Those that have only rules.
ISOLATING = (Action.ISOLATE, Action.QUARANTINE)
#: Those that never keep a frame from going on.
COPYING = (Action.FORWARD, Action.CAPTURE)
#: Those for which the port's switch may have to keep one back.
INTERCEPTING = (Action.REDIRECT, *ISOLATING)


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
    """The attributes of a contract that decide what happens to a frame.

    The API, the client and ftc derive their types, ranges and defaults from these.
    The keys of a field's metadata are explained in `Term`.
    """

    flow: str = ""
    exclude: tuple[str, ...] = ()
    action: Action = Action.FORWARD
    direction: Direction = Direction.BOTH
    replies: bool = True
    delivery: Delivery = field(
        default=Delivery.PLAIN,
        metadata={"only_for": (Action.FORWARD,), "otherwise": Delivery.VLAN},
    )
    order: int = field(default=100, metadata={"allowed": limits.ORDERS})
    failure_mode: FailureMode = field(
        default=FailureMode.CLOSED,
        metadata={
            "only_for": (Action.REDIRECT, Action.ISOLATE),
            "otherwise": FailureMode.CLOSED,
        },
    )
    snaplen: int | None = field(
        default=None,
        metadata={"only_for": (Action.FORWARD,), "allowed": limits.SNAPLENS},
    )
    max_kbps: int | None = field(
        default=None, metadata={"only_for": (Action.FORWARD,), "allowed": limits.KBPS}
    )
    provider: bool = False
    offload: bool = field(
        default=False,
        # Stored fingerprints are made of the others' text.
        repr=False,
        metadata={"only_for": (Action.REDIRECT,), "otherwise": False},
    )
    """The switch enforces the connection rules, and redirects only what is read."""

    @property
    def isolates(self) -> bool:
        """Whether the switch enforces its connection rules."""
        return self.offload or self.action in ISOLATING

    @property
    def is_closed(self) -> bool:
        """Whether its frames must never pass uninspected."""
        return self.action in INTERCEPTING and self.failure_mode is FailureMode.CLOSED

    @classmethod
    def of(cls, holder: object) -> "Terms":
        """Read them from the attributes of a row."""
        return cls(**typed({name: getattr(holder, name) for name in TERMS}))


@dataclass(frozen=True)
class Term:
    """What is declared of one field of `Terms`."""

    name: str
    kind: type
    """An enumeration, `bool`, `int`, `str` or `tuple`."""
    default: Any
    allowed: range = range(0)
    """The values of a number."""
    only_for: tuple[Action, ...] = ()
    """If any, the only actions under which the user may choose its value."""
    otherwise: Any = None
    """Its value under the other actions."""

    @property
    def only_words(self) -> str:
        return " or ".join(action.noun for action in self.only_for)

    def fits(self, action: str) -> bool:
        return not self.only_for or action in self.only_for


def _kind(hint: Any) -> type:
    if typing.get_origin(hint) is tuple:
        return tuple
    return typing.cast(type, next(iter(typing.get_args(hint)), hint))


TERMS = {
    each.name: Term(each.name, _kind(each.type), each.default, **each.metadata)
    for each in dataclasses.fields(Terms)
}
_CONVERTED = {n: t.kind for n, t in TERMS.items() if t.kind not in (bool, int, str)}


def typed(values: Mapping[str, Any]) -> dict[str, Any]:
    """Pick the terms from attributes in JSON's types, and give them their own."""
    return {
        name: _CONVERTED[name](values[name]) if name in _CONVERTED else values[name]
        for name in TERMS
        if name in values
    }


def fixed_by(action: str) -> dict[str, Any]:
    """The terms that leave no choice under this action, with their values."""
    return {name: t.otherwise for name, t in TERMS.items() if not t.fits(action)}


def defaults_for(action: str) -> dict[str, Any]:
    """What the terms that depend on the action are, if the user gives none of them."""
    dependent = {name: term.default for name, term in TERMS.items() if term.only_for}
    return dependent | fixed_by(action)


def misfit(action: str, values: Mapping[str, Any]) -> Term | None:
    """The first of these terms whose value the action does not allow."""
    fixed = fixed_by(action).items()
    return next((TERMS[n] for n, value in fixed if values.get(n, value) != value), None)


def place_in_chain(terms: Terms, destination: str) -> tuple[bool, int, bool, str]:
    """Sort key for the order in which a frame from the VM meets contracts.

    A frame to the VM meets them in reverse.
    """
    return (
        terms.provider,
        terms.order,
        terms.action not in COPYING,
        destination,
    )


def stage_of_its_own(contract_id: str) -> str:
    """The ``destination`` of a contract that has none. It sorts before any id."""
    return f" {contract_id}"


def is_set_aside(action: Action, provider: bool, quarantines: Iterable[bool]) -> bool:
    """``quarantines`` has the ``provider`` of each that the contract's port is in.

    A project's quarantine must not free its port from the operator's contracts.
    """
    gives_way = action in (Action.REDIRECT, Action.ISOLATE)
    return gives_way and any(theirs >= provider for theirs in quarantines)
