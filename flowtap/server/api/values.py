"""Converters for attribute values, whose refusals name the attribute.

Neutron's own take ``true`` for an integer, and let through text that its
database cannot store.
"""

import contextlib
import datetime
import enum
import ipaddress
import json
import re
import reprlib
import uuid
from collections.abc import Callable, Mapping
from typing import Any

from neutron_lib.constants import ATTR_NOT_SPECIFIED
from neutron_lib.db.constants import DESCRIPTION_FIELD_SIZE
from oslo_utils import timeutils

from flowtap.model import flow, limits
from flowtap.server.errors import FlowTapInvalid

Converter = Callable[[Any], Any]

# Neutron's tables hold UTF-8 of at most three bytes a character.
UNSTORABLE = re.compile("[\0\ud800-\udfff\U00010000-\U0010ffff]")

VLAN_IDS = range(1, limits.TAGGED_SOURCES + 1)

_TAGS = 50
_TAG_CHARACTERS = 255
_ORIGIN_CHARACTERS = 100_000


def expected(attribute: str, what: str, value: Any) -> FlowTapInvalid:
    shown = "null" if value is None else reprlib.repr(value)
    return FlowTapInvalid(attribute=attribute, reason=f"expected {what}, not {shown}.")


def check_text(attribute: str, value: Any, most: int) -> str:
    if not isinstance(value, str):
        raise expected(attribute, "a string", value)
    if len(value) > most:
        raise FlowTapInvalid(
            attribute=attribute,
            reason=f"{len(value)} characters exceed the limit of {most}.",
        )
    if found := UNSTORABLE.search(value):
        raise FlowTapInvalid(
            attribute=attribute,
            reason=f"the character U+{ord(found[0]):04X} cannot be stored.",
        )
    return value


def text(attribute: str, most: int) -> Converter:
    return lambda value: check_text(attribute, value, most)


def identifier(attribute: str, *, nullable: bool = False) -> Converter:
    def convert(value: Any) -> str | None:
        if value is None and nullable:
            return None
        try:
            return str(uuid.UUID(value))
        except (AttributeError, TypeError, ValueError):
            raise expected(attribute, "a UUID", value) from None

    return convert


def like(attribute: str, pattern: str, what: str) -> Converter:
    def convert(value: Any) -> str:
        if not (isinstance(value, str) and re.fullmatch(pattern, value)):
            raise expected(attribute, what, value)
        return value

    return convert


def boolean(attribute: str) -> Converter:
    def convert(value: Any) -> bool:
        word = str(value).lower()
        if word not in ("true", "false", "1", "0"):
            raise expected(attribute, "true or false", value)
        return word in ("true", "1")

    return convert


def integer(attribute: str, allowed: range, *, nullable: bool = False) -> Converter:
    def convert(value: Any) -> int | None:
        if value is None and nullable:
            return None
        if not re.fullmatch("[0-9]{1,18}", str(value)) or int(value) not in allowed:
            what = f"a whole number from {allowed[0]} to {allowed[-1]}"
            raise expected(attribute, what, value)
        return int(value)

    return convert


def choice(attribute: str, kind: type[enum.StrEnum]) -> Converter:
    words = [member.value for member in kind]

    def convert(value: Any) -> Any:
        if value not in words:
            raise expected(attribute, "one of " + ", ".join(words), value)
        return value

    return convert


def address(attribute: str) -> Converter:
    def convert(value: Any) -> str | None:
        if value in (None, ""):
            return None
        with contextlib.suppress(ValueError):
            # A scope may be any text, and no packet carries one.
            if isinstance(value, str) and "%" not in value:
                return str(ipaddress.ip_address(value))
        raise expected(attribute, "an IP address", value)

    return convert


def moment(attribute: str) -> Converter:
    def convert(value: Any) -> datetime.datetime | None:
        if value is None:
            return None
        with contextlib.suppress(ValueError, OverflowError, OSError):
            if type(value) in (int, float):
                when = datetime.datetime.fromtimestamp(value, datetime.UTC)
            else:
                when = timeutils.parse_isotime(value)
            when = timeutils.normalize_time(when)
            if when.year in range(1970, 10000):
                return when.replace(microsecond=0)
        raise expected(attribute, "an ISO 8601 time or Unix seconds", value)

    return convert


def given(body: dict[str, Any]) -> dict[str, Any]:
    """The attributes that a request has. Checks the one that Neutron adds."""
    request = {k: v for k, v in body.items() if v is not ATTR_NOT_SPECIFIED}
    check_text("description", request.get("description", ""), DESCRIPTION_FIELD_SIZE)
    return request


def check_filters(filters: dict[str, list[Any]] | None) -> None:
    for name, wanted in (filters or {}).items():
        for value in wanted:
            check_text(name, str(value), limits.FILTER_CHARACTERS)


def canonical_flow(value: Any, attribute: str = "flow") -> str:
    check_text(attribute, value, limits.FILTER_CHARACTERS)
    try:
        canonical = str(flow.parse(value))
    except flow.FlowError as error:
        raise FlowTapInvalid(attribute=attribute, reason=str(error)) from None
    # Agents parse what is stored, under the same limit.
    what = f"{attribute} in canonical form"
    return check_text(what, canonical, limits.FILTER_CHARACTERS)


def excludes(value: Any) -> list[str]:
    filters = []
    for where, item in items("exclude", value, limits.EXCLUDES):
        filters.append(canonical_flow(item, where))
        if not filters[-1]:
            raise FlowTapInvalid(
                attribute=where, reason="an empty filter would exclude every frame."
            )
    return _distinct("exclude", filters)


def tags(value: Any) -> list[str]:
    given = items("tags", value, _TAGS)
    return _distinct("tags", [check_text(*item, _TAG_CHARACTERS) for item in given])


def origin(value: Any) -> dict[str, Any] | None:
    if value is not None and not (
        isinstance(value, dict) and len(json.dumps(value)) <= _ORIGIN_CHARACTERS
    ):
        what = f"null, or an object of at most {_ORIGIN_CHARACTERS} characters"
        raise expected("origin", what, value)
    return value


def siblings(value: Any) -> list[str]:
    given = items("together_with", value, limits.SOURCE_CONTRACTS, "UUIDs")
    return [identifier(where)(item) for where, item in given]


def items(
    attribute: str, value: Any, most: int, kind: str = "strings"
) -> list[tuple[str, Any]]:
    if not isinstance(value, list):
        raise expected(attribute, f"a list of {kind}", value)
    if len(value) > most:
        raise FlowTapInvalid(
            attribute=attribute,
            reason=f"{len(value)} items exceed the limit of {most}.",
        )
    return [(f"{attribute}[{index}]", item) for index, item in enumerate(value)]


def record(attribute: str, value: Any, keys: tuple[str, ...]) -> dict[str, Any]:
    """Other keys are ignored, as they may come from a newer sender."""
    if not isinstance(value, dict):
        raise expected(attribute, "an object with " + ", ".join(keys), value)
    if missing := [key for key in keys if key not in value]:
        raise expected(attribute, "an object with " + ", ".join(missing), value)
    return {key: value[key] for key in keys}


def report(
    attribute: str,
    value: Any,
    form: Mapping[str, tuple[Converter, Any]],
    required: tuple[str, ...],
) -> dict[str, Any]:
    """A daemon's record. ``form`` has each key's converter and default."""
    for name, each in record(attribute, value, required).items():
        if each in (None, ""):
            raise expected(f"{attribute}.{name}", "a value", each)
    return {
        name: convert(value.get(name, default))
        for name, (convert, default) in form.items()
    }


def _distinct(attribute: str, texts: list[str]) -> list[str]:
    for index, item in enumerate(texts):
        # The database ignores trailing spaces when it compares.
        if any(item.rstrip(" ") == other.rstrip(" ") for other in texts[:index]):
            raise FlowTapInvalid(
                attribute=attribute, reason=f"{item!r} is a duplicate."
            )
    return texts
