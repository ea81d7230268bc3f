"""Find the parameter ``_method`` in a body of any size, as it streams."""

from typing import Final

from flowtap.model.rules import paths

# Longer than any match, once the padding before the name is left out.
_TAIL: Final = 64


class OverrideSearch:
    def __init__(self) -> None:
        # The start of the last parameter, while it could still become the name.
        self._tail: bytes | None = b""

    def finds(self, data: bytes) -> bool:
        text = (b"=" if self._tail is None else self._tail) + data
        if paths.overrides_method(text):
            return True
        start = max(text.rfind(b"&"), text.rfind(b";")) + 1
        cut = max(start, len(text) - _TAIL)
        if (escape := text.rfind(b"%", max(start, cut - 2), cut)) >= 0:
            cut = escape
        is_open = cut == start or paths.is_padding(text[start:cut])
        self._tail = text[cut:] if is_open else None
        return False
