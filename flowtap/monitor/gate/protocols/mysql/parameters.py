"""Read the values that are bound to a prepared statement."""

import struct
from typing import Final

from flowtap.monitor.gate.protocols.fields import Fields
from flowtap.monitor.gate.protocols.findings import OverLimit, Unreadable
from flowtap.monitor.gate.protocols.requests import Value, number

MAX_PARAMETERS: Final = 65535
# Longer long data passes, but is no value for an integrity rule.
MAX_LONG_VALUE: Final = 4096

_FLOAT: Final = 4
_DOUBLE: Final = 5
_INTEGERS: Final = {1: 1, 2: 2, 3: 4, 8: 8}
_DECIMALS: Final = frozenset([0, 246])
_TIMES: Final = frozenset([7, 10, 11, 12])
_STRINGS: Final = frozenset([15, 245, 249, 250, 251, 252, 253, 254])
# The bytes of a value by its type. With 0, its length comes first.
_SIZES: Final = {
    **_INTEGERS,
    _FLOAT: 4,
    _DOUBLE: 8,
    **dict.fromkeys(_DECIMALS | _TIMES | _STRINGS, 0),
}
_UNSIGNED: Final = 0x8000


class Bound:
    """The parameters of one execution."""

    def __init__(self, types: list[int], values: list[bytes | None]) -> None:
        self._types = types
        self._values = values

    def value(self, index: int) -> bytes | Value | None:
        """A string in the connection's character set, a number, or neither."""
        raw = self._values[index] if index < len(self._values) else None
        if raw is None:
            return None
        flagged = self._types[index]
        kind = flagged & 0xFF
        if kind in _INTEGERS:
            signed = not flagged & _UNSIGNED
            return number(str(int.from_bytes(raw, "little", signed=signed)))
        if kind == _DOUBLE:
            (real,) = struct.unpack("<d", raw)
            # Above that, several integers equal one double.
            return number(repr(real)) if abs(real) < 1e15 else None
        if kind in _DECIMALS:
            return number(raw.decode("latin-1"))
        return raw if kind in _STRINGS else None


UNKNOWN: Final = Bound([], [])


class Parameters:
    """What the server remembers of a statement's parameters between commands."""

    def __init__(self) -> None:
        # None if they are not known.
        self.types: list[int] | None = None
        self.long_data: dict[int, bytes | None] = {}

    def add_long_data(self, index: int, piece: bytes) -> None:
        before = self.long_data.get(index, b"")
        if before is None or len(before) + len(piece) > MAX_LONG_VALUE:
            self.long_data[index] = None
        else:
            self.long_data[index] = before + piece

    def read(self, fields: Fields, count: int, are_named: bool) -> Bound:
        if count > MAX_PARAMETERS:
            raise OverLimit(f"a statement has over {MAX_PARAMETERS} parameters")
        nulls = fields.take((count + 7) // 8)
        types, long_data = self.types, self.long_data
        if fields.integer(1):
            types = []
            for _ in range(count):
                types.append(fields.integer(2))
                if are_named:
                    fields.take(fields.packed())
        if types is None or len(types) != count:
            self.types = None
            return UNKNOWN
        values: list[bytes | None] = []
        for index in range(count):
            kind = types[index] & 0xFF
            is_null = nulls[index >> 3] >> (index & 7) & 1
            if long_data and index in long_data:
                if kind not in _STRINGS:
                    raise Unreadable(
                        "long data is sent for a parameter that is no string"
                    )
                values.append(None if is_null else long_data[index])
            elif is_null:
                values.append(None)
            elif (size := _SIZES.get(kind)) is not None:
                values.append(fields.take(size or fields.packed()))
            else:
                raise Unreadable(
                    f"servers differ on a parameter of type {kind}; "
                    "bind it as a string or a plain number"
                )
        if not are_named and fields:
            raise Unreadable("a statement's parameters are longer than their types say")
        # A server that refuses long data for its size never reads the new types.
        is_sure = not long_data or None not in long_data.values() or types == self.types
        self.types = types if is_sure else None
        return Bound(types, values)
