"""Find the patterns that match a request, without trying each."""

from collections.abc import Iterable

from flowtap.model.rules import Protocol, Quirk, patterns
from ftc.compile.rules.requests import Request


class Lookup:
    def __init__(self, some: Iterable[Request]) -> None:
        self._indexes: dict[Protocol, patterns.Index[Request]] = {}
        for pattern in some:
            if pattern.protocol not in self._indexes:
                self._indexes[pattern.protocol] = patterns.index(pattern.protocol)
            self._indexes[pattern.protocol].add(pattern.target, pattern)

    def matching(self, seen: Request) -> list[Request]:
        """Sorted."""
        index = self._indexes.get(seen.protocol)
        found = index.find(seen.target, Quirk.SEMICOLON in seen.quirks) if index else ()
        return sorted(pattern for pattern in found if pattern.admits(seen))
