"""Character sets, by the codec in which the monitor reads their values."""

from typing import Final

from flowtap.monitor.gate.protocols.findings import Unreadable

UTF8: Final = "utf-8"
# For a set that is unknown, or in doubt, but in which ASCII means what it seems to.
ASCII: Final = "ascii"
# For a set in which a character may hold the byte of a quote or a backslash.
UNSAFE: Final = ""

_BY_NAME: Final = {
    **dict.fromkeys(("utf8", "utf8mb3", "utf8mb4", "binary"), UTF8),
    "latin1": "cp1252",
    **dict.fromkeys(("ascii", "latin2", "latin5", "latin7", "greek", "hebrew"), ASCII),
    **dict.fromkeys(("cp1250", "cp1251", "cp1256", "cp1257", "koi8r", "koi8u"), ASCII),
    **dict.fromkeys(("cp850", "cp852", "cp866", "tis620"), ASCII),
}
_BY_COLLATION: Final = {
    **dict.fromkeys((33, 45, 46, 63, 76, 83, 223, 255), UTF8),
    **dict.fromkeys((*range(192, 216), *range(224, 248)), UTF8),
    **dict.fromkeys((5, 8, 15, 31, 47, 48, 49, 94), "cp1252"),
    # Big5, Shift JIS, GBK, GB18030 and swe7.
    **dict.fromkeys((1, 84, 13, 88, 95, 96, 28, 87, 248, 249, 250, 10, 82), UNSAFE),
}


def of_collation(number: int) -> str:
    """A login has room for one byte of the number, so may give any by accident."""
    return _BY_COLLATION.get(number, ASCII)


def of_name(name: str) -> str:
    """Of a character set or a collation."""
    codec = _BY_NAME.get(name.lower().partition("_")[0])
    if codec is None:
        raise Unreadable(
            f"the character set {name[:40]!r} could hide a quote; use utf8mb4"
        )
    return codec


def either(one: str, other: str) -> str:
    if one == other:
        return one
    return UNSAFE if UNSAFE in (one, other) else ASCII
