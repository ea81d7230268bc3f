"""Pass over the PROXY protocol's header, with which a load balancer may begin."""

import re
from typing import Final

from flowtap.monitor.gate.protocols.findings import malformed

_TEXT: Final = b"PROXY "
_MAX_LINE: Final = 107
# A server that expects no such line must not be able to take it for a request.
_LINE: Final = re.compile(rb"PROXY (?:TCP[46]|UNKNOWN)(?: [0-9A-Fa-f.:]+){0,4}\r\n")
_BINARY: Final = b"\r\n\r\n\0\r\nQUIT\n"
_FIXED: Final = 16
_MAX_BINARY: Final = 4096
REQUEST_START: Final = rb"(?:GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS|TRACE|CONNECT|PRI)\s+(?:/|\*|https?://)"
_REQUEST: Final = re.compile(REQUEST_START)


class Opening:
    """A client's first bytes."""

    def __init__(self) -> None:
        self.is_past = False
        self._start = b""

    def size(self) -> int:
        return len(self._start)

    def feed(self, data: bytes) -> bytes:
        """What follows the header, or all if there is none."""
        data = self._start + data
        length = _header_length(data)
        if length < 0:
            self._start = data
            return b""
        self._start, self.is_past = b"", True
        return data[length:]


def _header_length(opening: bytes) -> int:
    """0 if there is no header, -1 if more must come."""
    if opening.startswith(_TEXT):
        if line := _LINE.match(opening, 0, _MAX_LINE):
            return line.end()
        if b"\n" in opening or len(opening) >= _MAX_LINE:
            raise malformed("a malformed PROXY line")
        return -1
    if not opening.startswith(_BINARY):
        return -1 if _TEXT.startswith(opening) or _BINARY.startswith(opening) else 0
    if len(opening) < _FIXED:
        return -1
    end = _FIXED + int.from_bytes(opening[_FIXED - 2 : _FIXED], "big")
    if opening[len(_BINARY)] not in (0x20, 0x21) or end > _MAX_BINARY:
        raise malformed(f"a PROXY header that is malformed or over {_MAX_BINARY} bytes")
    if _REQUEST.search(opening, 0, end):
        raise malformed("a PROXY header that holds a request")
    return end if len(opening) >= end else -1
