"""A request's headers, and our checks of those that say how to read the rest."""

import re
from typing import Final

from flowtap.model.rules import Quirk
from flowtap.monitor.gate.protocols.findings import Unreadable, malformed

FORM: Final = b"application/x-www-form-urlencoded"
URL_OVERRIDES: Final = (b"x-original-url", b"x-rewrite-url")

# Each may come only once.
_HOST: Final = 1
_LENGTH: Final = 2
_TRANSFER: Final = 4
_CODING: Final = 8
_TYPE: Final = 16
_UPGRADE: Final = 32
# With these, a framework serves another method or path than the request line's.
_METHOD: Final = 64
_URL: Final = 128
_LOOKALIKE: Final = 256
_ROLES: Final = {
    b"host": _HOST,
    b"content-length": _LENGTH,
    b"transfer-encoding": _TRANSFER,
    b"content-encoding": _CODING,
    b"content-type": _TYPE,
    b"upgrade": _UPGRADE,
    b"x-http-method-override": _METHOD,
    b"x-http-method": _METHOD,
    b"x-method-override": _METHOD,
    **dict.fromkeys(URL_OVERRIDES, _URL),
}
_LONGEST: Final = max(map(len, _ROLES))
# The roles of names as they were sent.
_SPELLINGS: Final[dict[bytes, int]] = {}
_MAX_SPELLINGS: Final = 4096
_MEDIA_END: Final = re.compile(rb"[;,\s]").search
# A server that takes one of these offers acts on nothing before a greeting, which
# no request and no body that we pass can begin with.
_GREETS_FIRST: Final = re.compile(
    rb"h2c|tls/[0-9.]+(?:, *tls/[0-9.]+)*", re.I
).fullmatch


def usual(name: bytes) -> bytes:
    """CGI and its heirs read an underscore as a hyphen."""
    return name.lower().replace(b"_", b"-")


def _role(name: bytes) -> int:
    role = _SPELLINGS.get(name, -1)
    if role >= 0:
        return role
    if len(name) > _LONGEST:
        return 0
    role = _ROLES.get(usual(name), 0)
    if 0 < role < _METHOD and b"_" in name:
        role = _LOOKALIKE
    if len(_SPELLINGS) >= _MAX_SPELLINGS:
        _SPELLINGS.clear()
    _SPELLINGS[name] = role
    return role


class Headers:
    def __init__(self, fields: list[bytes], is_http_1_0: bool) -> None:
        """``fields`` has names and values in turn, which llhttp has accepted."""
        self.fields = fields
        self._by_name: dict[bytes, list[bytes]] | None = None
        self.length = 0
        self.is_chunked = False
        # These three are in lower case. ``media`` is the type without parameters.
        self.coding = self.content_type = self.media = b""
        # It offers an upgrade after which a server could act on any bytes at once.
        self.may_switch = False
        # The one protocol that it offers, in lower case.
        self.offer = b""
        self.quirks: tuple[Quirk, ...] = ()
        seen = 0
        for at in range(0, len(fields), 2):
            role = _role(fields[at])
            if role == _LOOKALIKE:
                name = usual(fields[at]).decode()
                raise malformed(f"an HTTP header that resembles {name}")
            if role & seen and role < _METHOD:
                name = usual(fields[at]).decode()
                raise malformed(f"the HTTP header {name} more than once")
            if role > _HOST and not role & seen:
                self._take(role, fields[at + 1].rstrip(b" \t"), is_http_1_0)
            seen |= role
        self.has_body = self.is_chunked or self.length > 0
        if self.may_switch and self.has_body:
            raise malformed("an offer to upgrade with a body")

    def _take(self, role: int, value: bytes, is_http_1_0: bool) -> None:
        if role == _LENGTH:
            # Some servers read 010 as octal.
            if not 0 < len(value) < 19 or (len(value) > 1 and value[0] == 0x30):
                raise malformed("a malformed Content-Length")
            self.length = int(value)
        elif role == _TYPE:
            self.content_type = self.media = value.lower()
            if end := _MEDIA_END(value):
                self.media = self.content_type[: end.start()]
        elif role == _TRANSFER:
            if value.lower() != b"chunked" or is_http_1_0:
                raise malformed("a Transfer-Encoding other than HTTP/1.1's chunked")
            self.is_chunked = True
        elif role == _CODING:
            self.coding = value.lower()
        elif role == _UPGRADE:
            self.offer = value.lower()
            self.may_switch = not _GREETS_FIRST(value)
        else:
            quirk = Quirk.METHOD_OVERRIDE if role == _METHOD else Quirk.URL_OVERRIDE
            self.quirks = (*self.quirks, quirk)

    def count(self) -> int:
        return len(self.fields) // 2

    def get(self, name: bytes) -> bytes | None:
        """``name`` is in its ``usual`` form."""
        if self._by_name is None:
            self._by_name = {}
            for at in range(0, len(self.fields), 2):
                values = self._by_name.setdefault(usual(self.fields[at]), [])
                values.append(self.fields[at + 1])
        found = self._by_name.get(name)
        if found is None:
            return None
        if len(found) > 1:
            raise Unreadable(f"the header {name.decode()} is there twice; send it once")
        return found[0].rstrip(b" \t")

    def shrink(self) -> None:
        self._by_name = None
