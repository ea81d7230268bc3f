"""What an inspector is, and how an operator names one."""

import pkgutil
import re
import shlex
from collections.abc import Callable
from typing import NamedTuple, Protocol

from flowtap.model.alert import printable
from flowtap.model.rules import INSPECTOR_NAME
from flowtap.monitor.gate.errors import GateError

_SHIPPED = {
    "waf": "flowtap.monitor.gate.inspectors.waf:Waf",
    "patterns": "flowtap.monitor.gate.inspectors.patterns:Patterns",
}


class Ends(NamedTuple):
    """A connection. Its source is the client."""

    protocol: str
    src_ip: str
    src_port: int
    dst_ip: str
    dst_port: int


#: Takes whether the client sent a payload, and that, which is empty at its end. Gives
#: a reason to block it, or None.
Read = Callable[[bool, bytes | memoryview], str | None]


class Inspector(Protocol):
    def open(self, ends: Ends) -> Read | None:
        """None if it has no use for the connection."""


class Spec(NamedTuple):
    """``NAME[=MODULE:CLASS] [ARGUMENT...]``"""

    text: str
    name: str
    place: str
    arguments: list[str]

    @property
    def is_light(self) -> bool:
        """Whether it runs in the gate itself."""
        return bool(getattr(self._class(), "is_light", False))

    def _class(self) -> Callable[..., Inspector]:
        try:
            found: Callable[..., Inspector] = pkgutil.resolve_name(self.place)
        except (ImportError, AttributeError, ValueError) as error:
            raise GateError(f"cannot load the inspector {self.name}: {error}") from None
        return found

    def make(self) -> Inspector:
        try:
            return self._class()(*self.arguments)
        except (OSError, TypeError, ValueError) as error:
            raise GateError(
                f"the inspector {self.name} cannot start: {error}"
            ) from None


def spec(text: str) -> Spec:
    first, *arguments = shlex.split(text) or [""]
    name, _, place = first.partition("=")
    if not re.fullmatch(INSPECTOR_NAME, name) or not (place or name in _SHIPPED):
        raise GateError(
            f"{text!r} is not an inspector; write {' or '.join(_SHIPPED)}, or else "
            "NAME=MODULE:CLASS with a name in lower case, and then its arguments"
        )
    return Spec(text, name, _SHIPPED.get(place or name, place), arguments)


def brief(reason: object) -> str:
    """An inspector's words may quote what an attacker sent."""
    return printable(str(reason), 500)
