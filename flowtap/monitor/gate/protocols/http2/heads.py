"""Read a request's block of headers, accepting only what has a single reading.

A proxy may write the request anew as HTTP/1. So nothing may be in it that would mean
more there.
"""

import re
from typing import Final

from flowtap.monitor.gate.protocols.budget import Meter
from flowtap.monitor.gate.protocols.findings import UNREAD, Unreadable, malformed
from flowtap.monitor.gate.protocols.http.headers import Headers
from flowtap.monitor.gate.protocols.http2.compression import Decoder, Field

_SECONDS_PER_BYTE: Final = 3e-8

_NAME: Final = re.compile(rb"[!#$%&'*+.^_`|~0-9a-z-]+").fullmatch
_ODD_VALUE: Final = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]").search
_PSEUDO: Final = {
    b":method": re.compile(rb"[\x21-\x7e]+").fullmatch,
    b":scheme": re.compile(rb"https?").fullmatch,
    b":path": re.compile(rb"[\x21-\x7e\x80-\xff]+").fullmatch,
    # gRPC's clients put a list of addresses or a socket's path there, with escapes.
    b":authority": re.compile(rb"[\w.~!$&'()*+,;=:%\[\]-]*").fullmatch,
}
_OF_ONE_HOP: Final = frozenset(
    (
        b"connection",
        b"keep-alive",
        b"proxy-connection",
        b"transfer-encoding",
        b"upgrade",
    )
)


class Head:
    def __init__(self, method: bytes, path: bytes, headers: Headers, size: int) -> None:
        self.method, self.path, self.headers, self.size = method, path, headers, size


class Heads:
    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self.decoder = Decoder()
        #: Of the last block, as they were sent.
        self.fields: list[Field] = []

    def size(self) -> int:
        return 5 * self.decoder.size

    def read(self, block: bytes) -> Head:
        pseudo: dict[bytes, bytes] = {}
        fields: list[bytes] = []
        cookies: list[bytes] = []
        size = 0
        self.fields = self.decoder.decode(block)
        for field in self.fields:
            name, value = field.name, field.value
            size += field.size
            if not field.is_checked:
                _check(name, value)
                field.is_checked = True
            if name[0] == 0x3A:
                if fields or cookies or name in pseudo:
                    raise malformed("an HTTP/2 pseudo-header that is late or repeated")
                pseudo[name] = value
            elif name == b"cookie":
                cookies.append(value)
            else:
                fields.append(name)
                fields.append(value)
        # A few bytes can stand for all of this.
        self._meter.work(size * _SECONDS_PER_BYTE)
        _check_pseudo(pseudo)
        if cookies:
            fields += (b"cookie", b"; ".join(cookies))
        _add_host(fields, pseudo.get(b":authority"))
        return Head(pseudo[b":method"], pseudo[b":path"], Headers(fields, False), size)


def _check(name: bytes, value: bytes) -> None:
    if name.startswith(b":"):
        is_sound = _PSEUDO.get(name)
        if is_sound is None or not is_sound(value):
            raise malformed("an HTTP/2 pseudo-header that is unknown or malformed")
    elif not _NAME(name) or _ODD_VALUE(value):
        raise malformed("a malformed HTTP header")
    if name in _OF_ONE_HOP or (name == b"te" and value.lower() != b"trailers"):
        raise malformed(f"the header {name.decode()}, which HTTP/2 forbids")


def _check_pseudo(pseudo: dict[bytes, bytes]) -> None:
    if pseudo.get(b":method", b"").upper() == b"CONNECT":
        raise Unreadable(f"an HTTP tunnel (CONNECT); {UNREAD}")
    if len(pseudo) - (b":authority" in pseudo) < 3:
        raise malformed("an HTTP/2 request that lacks a method, a scheme or a path")


def _add_host(fields: list[bytes], authority: bytes | None) -> None:
    if authority is None:
        return
    for at in range(0, len(fields), 2):
        if fields[at] == b"host":
            if fields[at + 1].lower() != authority.lower():
                raise malformed("an HTTP/2 request whose host is not its authority")
            return
    fields.append(b"host")
    fields.append(authority)
