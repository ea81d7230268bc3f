"""Read the values that are bound to a prepared statement."""

import struct
from collections.abc import Mapping, Sequence

from flowtap.monitor.gate.protocols.fields import Fields
from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.requests import Value, number

# A string in the connection's character set, a number, or what cannot be compared.
Bound = bytes | Value | None

_INTEGERS = {1: 1, 2: 2, 3: 4, 8: 8}
_FLOAT, _DOUBLE = 4, 5
_DECIMALS = (0, 246)
_TIMES = (7, 10, 11, 12)
_STRINGS = (15, 245, 249, 250, 251, 252, 253, 254)
_UNSIGNED = 0x8000


def read(
    fields: Fields,
    count: int,
    are_named: bool,
    known_types: Sequence[int] | None,
    long_data: Mapping[int, bytes | None],
) -> tuple[Sequence[int] | None, list[Bound]]:
    """The types and the values. Without types, there are no values."""
    nulls = fields.integer((count + 7) // 8)
    types = known_types
    if fields.integer(1):
        types = []
        for _ in range(count):
            types.append(fields.integer(2))
            if are_named:
                fields.take(fields.packed())
    if types is None or len(types) != count:
        return None, []
    values: list[Bound] = []
    for index, kind in enumerate(types):
        is_null = nulls >> index & 1
        if index in long_data:
            if kind & 0xFF not in _STRINGS:
                raise Unreadable("long data is sent for a parameter that is no string")
            values.append(None if is_null else long_data[index])
        else:
            values.append(None if is_null else _value(fields, kind))
    if not are_named and fields:
        raise Unreadable("a statement's parameters are longer than their types say")
    return types, values


def _value(fields: Fields, flagged: int) -> Bound:
    kind = flagged & 0xFF
    if kind in _INTEGERS:
        raw = fields.take(_INTEGERS[kind])
        signed = not flagged & _UNSIGNED
        return number(str(int.from_bytes(raw, "little", signed=signed)))
    if kind == _DOUBLE:
        (real,) = struct.unpack("<d", fields.take(8))
        # Above that, several integers equal one double.
        return number(repr(real)) if abs(real) < 1e15 else None
    if kind in _STRINGS:
        return fields.take(fields.packed())
    if kind in _DECIMALS:
        return number(fields.take(fields.packed()).decode("latin-1"))
    if kind == _FLOAT:
        fields.take(4)
    elif kind in _TIMES:
        fields.take(fields.packed())
    else:
        raise Unreadable(f"servers differ on a parameter of type {kind}")
    return None
