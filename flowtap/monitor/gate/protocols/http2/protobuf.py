"""Find a field of a protobuf message by its number, if all servers would find it."""

from typing import Final

from flowtap.monitor.gate.protocols.findings import Unreadable, malformed
from flowtap.monitor.gate.protocols.requests import Missing, Type, Value

_VARINT: Final = 0
_COUNTED: Final = 2
# By wire type. Groups have no length, and no language has written them for years.
_FIXED_BYTES: Final = {1: 8, 5: 4}


def value(message: bytes, path: str) -> Value:
    """``path`` is numbers with dots, for fields within fields."""
    found: bytes | int | None = message
    for step in path.split("."):
        found = _field(found, int(step), path) if isinstance(found, bytes) else None
    if found is None:
        raise Missing(f"it has no grpc:{path}")
    if isinstance(found, int):
        signed = found - (1 << 64) if found >> 63 else found
        return Value(str(signed), Type.NUMBER)
    return Value(found.decode(errors="surrogateescape"), Type.STRING)


def _field(data: bytes, number: int, path: str) -> bytes | int | None:
    found: bytes | int | None = None
    at = 0
    while at < len(data):
        tag, start = _varint(data, at)
        kind = tag & 7
        # Some parsers cut a longer tag short, and so read another field's number.
        if tag >> 32 or kind not in (_VARINT, _COUNTED, 1, 5):
            raise _malformed()
        if kind in _FIXED_BYTES:
            at = start + _FIXED_BYTES[kind]
            content = int.from_bytes(data[start:at], "little")
        else:
            content, start = _varint(data, start)
            at = start + content if kind == _COUNTED else start
        if at > len(data):
            raise _malformed()
        if tag >> 3 == number:
            if found is not None:
                raise Unreadable(
                    f"the gRPC message has a field of grpc:{path} twice; bind one "
                    "that is not repeated"
                )
            found = data[start:at] if kind == _COUNTED else content
    return found


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 70, 7):
        if at == len(data):
            break
        number |= (data[at] & 0x7F) << shift
        at += 1
        if data[at - 1] < 0x80 and not number >> 64:
            return number, at
        if data[at - 1] < 0x80:
            break
    raise _malformed()


def _malformed() -> Unreadable:
    return malformed("a gRPC message that is not plain protobuf where a rule reads it")
