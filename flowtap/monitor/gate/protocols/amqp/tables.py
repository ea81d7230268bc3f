"""AMQP's names and tables."""

from typing import Final

from flowtap.monitor.gate.protocols.fields import Fields
from flowtap.monitor.gate.protocols.findings import OverLimit, Unreadable
from flowtap.monitor.gate.protocols.requests import Value, number

# The sizes of RabbitMQ's field types, which differ from the specification's.
_INTEGERS: Final = dict(zip(b"bBsuIilL", (1, 1, 2, 2, 4, 4, 8, 8), strict=True))
_SKIPPED: Final = dict(zip(b"tfdDTV", (1, 4, 8, 5, 8, 0), strict=True))
_STRING: Final = 0x53
_BYTES: Final = 0x78
_TABLE: Final = 0x46
_ARRAY: Final = 0x41
# The headers that have a message copied to more routing keys.
COPIES: Final = ("CC", "BCC")
_MAX_COPIES: Final = 2**17

Table = dict[str, Value | list[Value] | None]


def text(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogateescape")


def name(given: str) -> str:
    """An exchange or a queue. RabbitMQ drops line ends from some names."""
    if not given.isprintable():
        raise Unreadable(
            "an exchange or queue has a name that is not printable; rename it"
        )
    return given


def table(raw: bytes) -> Table:
    members = Fields(raw, "big")
    found: Table = {}
    while members:
        key, kind = text(members.counted(1)), members.integer(1)
        if key in found:
            raise Unreadable(f"an AMQP table has {key!r} twice; send it once")
        if kind == _ARRAY and key in COPIES:
            found[key] = _array(members.counted(4))
        else:
            found[key] = _scalar(kind, members)
    return found


def _array(raw: bytes) -> list[Value]:
    if len(raw) > _MAX_COPIES:
        raise OverLimit(
            f"a CC or BCC header is over {_MAX_COPIES} bytes; use an exchange instead"
        )
    items, values = Fields(raw, "big"), []
    while items:
        if (value := _scalar(items.integer(1), items)) is not None:
            values.append(value)
    return values


def _scalar(kind: int, fields: Fields) -> Value | None:
    if kind in (_STRING, _BYTES):
        return Value(text(fields.counted(4)))
    if kind in _INTEGERS:
        raw = fields.take(_INTEGERS[kind])
        return number(str(int.from_bytes(raw, signed=kind not in b"Bui")))
    if kind in _SKIPPED:
        fields.skip(_SKIPPED[kind])
    elif kind in (_TABLE, _ARRAY):
        fields.skip(fields.integer(4))
    else:
        raise Unreadable("an AMQP table has a field of a type that RabbitMQ lacks")
    return None
