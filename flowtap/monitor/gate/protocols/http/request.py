"""Read an HTTP request as its server would, or refuse to."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote_to_bytes

from flowtap.model.rules import Selector, Source
from flowtap.monitor.gate.protocols import documents
from flowtap.monitor.gate.protocols.budget import Meter
from flowtap.monitor.gate.protocols.documents import KEPT_BODY, MAX_BODY, Parameters
from flowtap.monitor.gate.protocols.findings import OverLimit, Unreadable
from flowtap.monitor.gate.protocols.http.override import OverrideSearch
from flowtap.monitor.gate.protocols.requests import Missing, NeedsBody, Operation, Value

MAX_TARGET = 16384
MAX_CONTENT_TYPE = 256
# With these, a framework serves another method or path than the request line's.
OVERRIDES = (
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
)
_METHOD = re.compile(rb"[A-Z][A-Z_-]{0,31}")
_TARGET = re.compile(rb"/[!\"$-~]*")
_BAD_ESCAPE = re.compile(rb"%(?![0-9a-f]{2})|%2f", re.I)
_BAD_PATH = re.compile(
    r"[\0-\x1f\x7f\\;?#]|%(?:[0-9a-f]{2}|u)|//|/\.\.? *(?:/|$)", re.I
)
_CHARSET = re.compile(rb'charset[^=]*=\s*"?([^";\s]*)')
_FORM = b"application/x-www-form-urlencoded"
# What clients label JSON with when they are not told. Few servers mind.
_MAYBE_JSON = (b"application/json", b"text/json", b"text/plain", b"", _FORM)
_UNPARSED = object()


@dataclass(frozen=True, slots=True)
class HttpHead:
    """The bytes as sent: ``target`` is not unescaped, and no header is left out."""

    method: bytes
    target: bytes
    headers: Sequence[tuple[bytes, bytes]]


def decoded_path(raw: bytes) -> str:
    """Servers resolve ``..``, ``//``, ``;`` and ``%2F`` each in their own way."""
    if found := _BAD_ESCAPE.search(raw):
        escape = raw[found.start() :][:3].decode()
        raise Unreadable(f"the path has {escape!r}, which servers read differently")
    try:
        path = unquote_to_bytes(raw).decode()
    except UnicodeDecodeError:
        raise Unreadable("the path is not UTF-8") from None
    if bad := _BAD_PATH.search(path):
        raise Unreadable(f"the path has {bad[0]!r}, which servers read differently")
    return path


class HttpRequest(Operation):
    def __init__(self, head: HttpHead, meter: Meter) -> None:
        if not _METHOD.fullmatch(head.method) or head.method == b"CONNECT":
            raise Unreadable("the method is CONNECT, or not in capitals")
        if len(head.target) > MAX_TARGET:
            raise OverLimit(f"the path and query are over {MAX_TARGET} bytes")
        if not _TARGET.fullmatch(head.target):
            raise Unreadable("the target is not a path in ASCII, without host or #")
        path, _, query = head.target.partition(b"?")
        super().__init__(head.method.decode(), decoded_path(path))
        self._meter = meter
        self._size = 1024 + 8 * len(head.target)
        self._headers: dict[str, list[bytes]] = {}
        for raw, value in head.headers:
            # CGI and its heirs read an underscore as a hyphen.
            name = raw.decode("latin-1").strip().lower().replace("_", "-")
            if name in OVERRIDES:
                raise Unreadable(f"the header {name} overrides the request line")
            self._headers.setdefault(name, []).append(value.strip(b" \t"))
            self._size += 192 + len(raw) + len(value)
        self._query = Parameters(query, meter)
        if "_method" in self._query:
            raise Unreadable("the parameter _method overrides the request line")
        self._content_type = (self._header("content-type") or b"").lower()
        self._media = re.split(rb"[;,\s]", self._content_type)[0]
        self._has_body = "transfer-encoding" in self._headers or any(
            length.strip(b"0") for length in self._headers.get("content-length", ())
        )
        # Some servers take a POST without a type for a form.
        self._is_form = self._media in (_FORM, b"")
        self.wants_body = self.wants_json = False
        self.search: OverrideSearch | None = None
        if self._has_body and self._is_form and self.action == "POST":
            self._check_coding()
            self.search = OverrideSearch()
        self._is_whole = not self._has_body
        self._body: bytes | None = None if self._has_body else b""
        self._json: Any = _UNPARSED
        self._form: Parameters | None = None

    def finish(self, body: bytes | None) -> bool:
        """Take the body. True if it was wanted, so that there is more to judge."""
        self._is_whole = True
        if not self.wants_body:
            return False
        if body is None or len(body) > MAX_BODY:
            raise OverLimit(f"the body is over {MAX_BODY} bytes")
        self._check_coding()
        self._body = body
        return True

    def value(self, selector: Selector, pattern: str) -> Value:
        source, name = selector.source, selector.name
        if source is Source.PATH:
            index = pattern.split("/").index(f"{{{name}}}")
            return Value(self.target.split("/")[index])
        if source is Source.HEADER:
            raw = self._header(name.lower().replace("_", "-"))
            if raw is None:
                raise Missing(f"it has no {selector}")
            return Value(raw.decode(errors="surrogateescape"))
        if self._could_hold(source):
            self.wants_body = self._has_body
            self.wants_json |= source is Source.JSON or self._media.endswith(b"json")
        elif source is not Source.QUERY:
            raise Missing(f"its Content-Type does not go with {selector}")
        if source is Source.QUERY:
            value = self._query.value(name, "query")
        elif self._body is None:
            raise Missing("its body was not kept") if self._is_whole else NeedsBody
        elif source is Source.FORM:
            value = self._parsed_form().value(name, "form")
        else:
            value = documents.json_value(self._parsed_json(), name, self._meter)
        # Rails, PHP and others merge the query and the body into one set.
        top, dot, _ = name.partition(".") if source is Source.JSON else (name, "", "")
        for other in self._elsewhere(source, top):
            if dot or other is None or other.text != value.text:
                raise Unreadable(f"{top!r} differs between the query and the body")
        return value

    def size(self) -> int:
        return self._size + len(self._body or b"")

    def shrink(self) -> None:
        self._json, self._form = _UNPARSED, None
        if self._body and len(self._body) > KEPT_BODY:
            self._body = None

    def _header(self, name: str) -> bytes | None:
        values = self._headers.get(name, ())
        if len(values) > 1:
            raise Unreadable(f"the header {name} is there twice")
        return values[0] if values else None

    def _check_coding(self) -> None:
        coding = (self._header("content-encoding") or b"identity").lower()
        if coding not in (b"identity", b"gzip", b"x-gzip", b"deflate"):
            raise Unreadable("the Content-Encoding is not gzip or deflate")

    def _could_hold(self, source: Source) -> bool:
        """Whether the body could have such a value, or override the query's."""
        if source is Source.FORM:
            return self._media == _FORM
        return self._may_be_json()

    def _may_be_json(self) -> bool:
        return self._media in _MAYBE_JSON or self._media.endswith(b"+json")

    def _text(self) -> bytes:
        if len(self._content_type) > MAX_CONTENT_TYPE:
            raise OverLimit(f"the Content-Type is over {MAX_CONTENT_TYPE} bytes")
        body = self._body or b""
        for charset in _CHARSET.findall(self._content_type):
            if charset not in (b"utf-8", b"utf8") and not (
                charset in (b"us-ascii", b"iso-8859-1") and body.isascii()
            ):
                raise Unreadable("the body's charset is not UTF-8")
        return body

    def _parsed_json(self) -> Any:
        if self._json is _UNPARSED:
            try:
                self._json = documents.parse_json(self._text(), self._meter)
            except Missing as missing:
                self._json = Missing(*missing.args)
        if isinstance(self._json, Missing):
            raise Missing(*self._json.args)
        return self._json

    def _parsed_form(self) -> Parameters:
        if self._form is None:
            self._form = Parameters(self._text(), self._meter)
        return self._form

    def _elsewhere(self, source: Source, name: str) -> Iterator[Value | None]:
        if source is not Source.QUERY:
            yield from self._query.like(name)
        if self._has_body and self._media.startswith(b"multipart/"):
            raise Unreadable(f"a multipart body could override the query's {name!r}")
        if not self._body:
            return
        if source is not Source.FORM and self._is_form:
            yield from self._parsed_form().like(name)
        if source is not Source.JSON and self._may_be_json():
            try:
                document = self._parsed_json()
            except Missing:
                # A decoder may take the first object, and ignore what follows.
                if self._media.endswith(b"json") or self._body.lstrip()[:1] == b"{":
                    raise
            else:
                yield from map(documents.scalar, documents.json_members(document, name))
