"""Find the parameter ``_method`` in a body of any size, as it streams."""

import re

# What servers strip from a name, or turn into an underscore.
_PAD = rb"(?:[][ +._]|%(?:20|2e|5[bdf]))"
_WORD = b"".join(rb"(?:%c|%%%x|%%%x)" % (c, c, c ^ 0x20) for c in b"method")
_PADDED = re.compile(rb"[&;](%b)+" % _PAD, re.I)
_OVERRIDE = re.compile(
    rb"&(?:[_.]|%%5f|%%2e)%b%b{0,8}(?:[][=\0]|%%(?:5[bd]|00))" % (_WORD, _PAD), re.I
)
# Longer than any match.
_TAIL = 64


class OverrideSearch:
    def __init__(self) -> None:
        self._tail = b"&"

    def finds(self, data: bytes) -> bool:
        # Of the padding before a name, however long, only the last counts.
        text = _PADDED.sub(rb"&\1", self._tail + data)
        self._tail = text[-_TAIL:]
        return bool(_OVERRIDE.search(text))
