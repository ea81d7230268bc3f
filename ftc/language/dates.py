"""Dates and times, as the builtins read and write them."""

import functools
from datetime import date, datetime, timedelta

from ftc.language.values import Value

_EPOCH = datetime(1900, 1, 1)
_UNITS = ("seconds", "minutes", "hours", "days", "weeks")
# The lenient parser is slow on long texts, and no date is this long.
_LONGEST = 100


def now() -> str:
    return datetime.now().strftime("%Y-%m-%d %H:%M:%S")


def parse(text: Value) -> datetime:
    if not isinstance(text, str) or len(text) > _LONGEST:
        raise ValueError(text)
    return _parse(text, date.today())


@functools.lru_cache(maxsize=4096)
def _parse(text: str, today: date) -> datetime:
    # Imported here, since few policies need it and the import is slow.
    import dateutil.parser

    midnight = datetime(today.year, today.month, today.day)
    return dateutil.parser.parse(text, default=midnight, ignoretz=True)


def fields(text: Value) -> tuple[int, ...]:
    return parse(text).timetuple()[:6]


def to_seconds(text: Value) -> int:
    return int((parse(text) - _EPOCH).total_seconds())


def plus(text: Value, offset: Value) -> str:
    return str(parse(text) + _duration(offset))


def minus(text: Value, offset: Value) -> str:
    return str(parse(text) - _duration(offset))


def _duration(offset: Value) -> timedelta:
    if not isinstance(offset, str):
        return timedelta(seconds=offset)
    amounts = [int(field) for field in reversed(offset.split(":"))]
    return timedelta(**dict(zip(_UNITS[: len(amounts)], amounts, strict=True)))
