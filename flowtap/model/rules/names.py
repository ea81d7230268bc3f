"""What a port's rules say of DNS names."""

from typing import Final

from flowtap.model.rules import patterns
from flowtap.model.rules.types import Rules

#: Of a host, in lower case. ``*`` matches any text.
PATTERN: Final = r"[a-z0-9_*-]+(\.[a-z0-9_*-]+)*"
#: What stands for the name of a question that cannot be read.
UNREADABLE: Final = "(unreadable)"


def refusal(name: str) -> str:
    """For its alert."""
    if name == UNREADABLE:
        return "the port has sent its resolver what is no plain question"
    return f"no rule lets the port look up {name}"


class Names:
    def __init__(self, rules: Rules) -> None:
        self.is_limited = bool(rules.lookups)
        self._services: patterns.Index[str] = patterns.names()
        self._lookups: patterns.Index[str] = patterns.names()
        for service, some in sorted(rules.names.items()):
            for pattern in some:
                self._services.add(pattern, service)
        for pattern in rules.lookups:
            self._lookups.add(pattern, pattern)

    def services(self, name: str) -> list[str]:
        """Those that have the name. Do not change the list."""
        return self._services.find(name, False)

    def may_look_up(self, name: str) -> bool:
        return not self.is_limited or bool(
            self.services(name) or self._lookups.find(name, False)
        )
