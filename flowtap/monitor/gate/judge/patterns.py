"""Match a rule's target, in time that no pattern can blow up."""

from collections.abc import Callable

from flowtap.model.rules import Protocol

Matcher = Callable[[str], bool]

SYSTEM_DATABASES = ("mysql", "information_schema", "performance_schema", "sys")


def matcher(protocol: Protocol, pattern: str) -> Matcher:
    if protocol is Protocol.HTTP:
        return _path(pattern)
    return _table(pattern) if protocol is Protocol.MYSQL else _glob(pattern)


def loosened(protocol: Protocol, text: str) -> str:
    """A target or pattern without the differences that some servers ignore."""
    if protocol is Protocol.AMQP:
        return text
    return text.casefold().removesuffix("/")


def _glob(pattern: str) -> Matcher:
    if "*" not in pattern:
        return pattern.__eq__
    first, *middle, last = pattern.split("*")

    def matches(text: str) -> bool:
        start, end = len(first), len(text) - len(last)
        if start > end or not (text.startswith(first) and text.endswith(last)):
            return False
        for part in middle:
            start = text.find(part, start, end)
            if start < 0:
                return False
            start += len(part)
        return True

    return matches


def _path(pattern: str) -> Matcher:
    if "*" not in pattern and "{" not in pattern:
        return pattern.__eq__
    is_open = pattern.endswith("/**")
    wanted = [
        None if segment == "*" or segment.startswith("{") else segment
        for segment in pattern.removesuffix("/**").split("/")
    ]

    def matches(path: str) -> bool:
        segments = path.split("/", len(wanted))
        if len(segments) < len(wanted) or (len(segments) > len(wanted) and not is_open):
            return False
        return all(
            segment if want is None else segment == want
            for want, segment in zip(wanted, segments, strict=False)
        )

    return matches


def _table(pattern: str) -> Matcher:
    database_pattern, _, table_pattern = pattern.rpartition(".")
    is_database, is_table = _glob(database_pattern), _glob(table_pattern)

    def matches(target: str) -> bool:
        database, _, table = target.rpartition(".")
        if database_pattern:
            return is_database(database) and is_table(table)
        return is_table(table) and database.casefold() not in SYSTEM_DATABASES

    return matches
