"""Find the rules whose target matches, in time that no pattern can blow up."""

from collections.abc import Callable
from typing import Final, Generic, TypeVar

from flowtap.model.rules.types import SQL, Protocol

T = TypeVar("T")

SYSTEM_DATABASES: Final = ("mysql", "information_schema", "performance_schema", "sys")
# How many targets are remembered, if they are short and few patterns match them.
_REMEMBERED: Final = 1024
_SHORT: Final = 256
_FEW: Final = 16


class Index(Generic[T]):
    """Patterns of one protocol, each with an item."""

    def __init__(self) -> None:
        # How many patterns, or segments of them, the last ``find`` looked at.
        self.steps = 0

    def add(self, pattern: str, item: T) -> None:
        """Only before the first ``find``."""
        raise NotImplementedError

    def find(self, target: str, semicolon: bool) -> list[T]:
        """``semicolon``: a path has the quirk of that name. Do not change the list."""
        raise NotImplementedError

    def loosened(self, text: str) -> str:
        """A target or pattern without the differences that some servers ignore."""
        return text.casefold().removesuffix("/")


def index(protocol: Protocol) -> Index[T]:
    if protocol is Protocol.HTTP:
        return _Paths()
    return _Tables(protocol) if protocol in SQL else _Names()


def names() -> Index[T]:
    """Of patterns in which only ``*`` is special."""
    return _Names()


def matcher(
    protocol: Protocol, pattern: str, semicolon: bool = False
) -> Callable[[str], bool]:
    alone: Index[str] = index(protocol)
    alone.add(pattern, pattern)
    return lambda target: bool(alone.find(target, semicolon))


class _Segment(Generic[T]):
    """The patterns that begin alike up to here."""

    def __init__(self) -> None:
        self.literals: dict[str, _Segment[T]] = {}
        self.wildcard: _Segment[T] | None = None
        self.ending: list[T] = []
        # Those that go on with ``**``.
        self.open: list[T] = []


class _Paths(Index[T]):
    def __init__(self) -> None:
        super().__init__()
        self._root: _Segment[T] = _Segment()
        self._depth = 0

    def add(self, pattern: str, item: T) -> None:
        node, segments = self._root, pattern.removesuffix("/**").split("/")
        self._depth = max(self._depth, len(segments))
        for segment in segments[1:]:
            if segment == "*" or segment.startswith("{"):
                node.wildcard = node.wildcard or _Segment()
                node = node.wildcard
            else:
                node = node.literals.setdefault(segment, _Segment())
        (node.open if pattern.endswith("/**") else node.ending).append(item)

    def find(self, target: str, semicolon: bool) -> list[T]:
        found: list[T] = []
        self.steps = 0
        self._walk(self._root, target.split("/", self._depth), 1, semicolon, found)
        return found

    def _walk(
        self,
        node: _Segment[T],
        segments: list[str],
        at: int,
        semicolon: bool,
        found: list[T],
    ) -> None:
        self.steps += 1
        if node.open:
            found.extend(node.open)
        if at == len(segments):
            found.extend(node.ending)
            return
        segment = segments[at].partition(";")[0] if semicolon else segments[at]
        if node.literals and (literal := node.literals.get(segment)) is not None:
            self._walk(literal, segments, at + 1, semicolon, found)
        if node.wildcard is not None and segment:
            self._walk(node.wildcard, segments, at + 1, semicolon, found)


class _Glob:
    def __init__(self, pattern: str) -> None:
        self._parts = pattern.split("*")

    def matches(self, text: str) -> bool:
        first, last = self._parts[0], self._parts[-1]
        if len(self._parts) == 1:
            return text == first
        start, end = len(first), len(text) - len(last)
        if start > end or not (text.startswith(first) and text.endswith(last)):
            return False
        for number in range(1, len(self._parts) - 1):
            start = text.find(self._parts[number], start, end)
            if start < 0:
                return False
            start += len(self._parts[number])
        return True


class _Remembering(Index[T]):
    """Unlike paths, the names of tables and queues are few."""

    def __init__(self) -> None:
        super().__init__()
        self._found: dict[str, list[T]] = {}

    def search(self, target: str) -> list[T]:
        raise NotImplementedError

    def find(self, target: str, semicolon: bool) -> list[T]:
        self.steps = 0
        found = self._found.get(target)
        if found is None:
            found = self.search(target)
            if len(self._found) >= _REMEMBERED:
                self._found.clear()
            if len(target) <= _SHORT and len(found) <= _FEW:
                self._found[target] = found
        return found


class _Names(_Remembering[T]):
    def __init__(self) -> None:
        super().__init__()
        self._literals: dict[str, list[T]] = {}
        self._globs: list[tuple[_Glob, T]] = []
        self._stars = 0

    def add(self, pattern: str, item: T) -> None:
        if "*" in pattern:
            self._globs.append((_Glob(pattern), item))
            self._stars += pattern.count("*")
        else:
            self._literals.setdefault(pattern, []).append(item)

    def search(self, target: str) -> list[T]:
        found = [item for glob, item in self._globs if glob.matches(target)]
        if (literals := self._literals.get(target)) is not None:
            found.extend(literals)
        self.steps = self._stars
        return found

    def loosened(self, text: str) -> str:
        return text


class _Tables(_Remembering[T]):
    def __init__(self, protocol: Protocol) -> None:
        super().__init__()
        self._protocol = protocol
        self._tables: _Names[tuple[_Glob | None, T]] = _Names()

    def add(self, pattern: str, item: T) -> None:
        # The server takes these names in any case, so its reader gives them in one.
        if pattern.lower().startswith("information_schema."):
            pattern = pattern.lower()
        database, _, table = pattern.rpartition(".")
        self._tables.add(table, (_Glob(database) if database else None, item))

    def search(self, target: str) -> list[T]:
        database, _, table = target.rpartition(".")
        named = self._tables.search(table)
        self.steps = self._tables.steps + len(named)
        return [
            item
            for glob, item in named
            if (glob.matches(database) if glob else not self._is_system(database))
        ]

    def _is_system(self, database: str) -> bool:
        if self._protocol is Protocol.MYSQL:
            return database.casefold() in SYSTEM_DATABASES
        return database.startswith("pg_") or database == "information_schema"
