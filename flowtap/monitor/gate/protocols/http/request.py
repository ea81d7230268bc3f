"""Read an HTTP request as its server would, or refuse to."""

import re
from collections.abc import Sequence
from typing import Final

from flowtap.model.rules import WEBSOCKET, Quirk, Selector, ValueSource, paths
from flowtap.monitor.gate.protocols import documents
from flowtap.monitor.gate.protocols.budget import Meter
from flowtap.monitor.gate.protocols.documents import Json, Parameters
from flowtap.monitor.gate.protocols.findings import OverLimit, Unreadable, malformed
from flowtap.monitor.gate.protocols.http.body import Body
from flowtap.monitor.gate.protocols.http.headers import (
    FORM,
    URL_OVERRIDES,
    Headers,
    usual,
)
from flowtap.monitor.gate.protocols.requests import Missing, Operation, Request, Value

MAX_TARGET: Final = 16384
MAX_CONTENT_TYPE: Final = 256

_USUAL_METHODS: Final = {
    name.encode(): name
    for name in ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
}
_METHOD: Final = re.compile(rb"[A-Z][A-Z_-]{0,31}").fullmatch
_ORIGIN: Final = re.compile(rb"^https?://[^/?#\\]*", re.I)
_CHARSET: Final = re.compile(rb'charset[^=]*=\s*"?([^";\s]*)')
# What clients label JSON with when they are not told. Few servers mind.
_MAYBE_JSON: Final = {b"application/json", b"text/json", b"text/plain", b"", FORM}
_SECONDS_PER_ODD_BYTE: Final = 2e-7


def _action(method: bytes) -> str:
    action = _USUAL_METHODS.get(method)
    if action is not None:
        return action
    if not _METHOD(method):
        raise malformed("the method is not a word in capitals")
    return method.decode()


def _path(raw: bytes) -> paths.Path:
    try:
        return paths.read(raw)
    except paths.PathError as error:
        raise malformed(f"{error}, which servers read differently") from None


def unreadable(method: bytes, target: bytes, problem: Unreadable) -> Request:
    line = b"%b %b" % (method[:32], target[:200].partition(b"?")[0])
    # A copy, since the traceback of this one holds the client's bytes.
    kept = type(problem)(str(problem))
    return Request((), problem=kept, text=line.decode("latin-1"))


class HttpRequest(Operation):
    def __init__(
        self, method: bytes, target: bytes, headers: Headers, size: int, meter: Meter
    ) -> None:
        """``target`` is as it was sent, and ``size`` that of the whole head."""
        if len(target) > MAX_TARGET:
            raise OverLimit(
                f"the path and query are over {MAX_TARGET} bytes; send them in a body"
            )
        raw_path, _, query = target.partition(b"?")
        path = _path(raw_path)
        super().__init__(_action(method), path.text)
        self.quirks = path.quirks
        self._path = path
        self._headers = headers
        self._meter = meter
        self._size = 1024 + size + 4 * len(target) + 96 * headers.count()
        self._raw_query: bytes = query
        self._query: Parameters | None = None
        self._form: Parameters | None = None
        self._json: Json | None = None
        self._not_json = ""
        self.body: Body | None = None
        if headers.has_body:
            self.body = Body(headers, self.action == "POST", meter)
        if meter.onlooker is not None:
            meter.onlooker(method, target, headers, self.body)
        self.add_quirks(headers.quirks)
        if headers.may_switch and headers.offer == b"websocket" and method == b"GET":
            self.action, self.plain = WEBSOCKET, self.action
        if query:
            if ord("#") in query:
                raise malformed("the query has '#', which servers read differently")
            if paths.overrides_method(query):
                self.add_quirks((Quirk.METHOD_OVERRIDE,))

    def add(self, data: bytes) -> bool:
        """Take more of its body. Returns whether it must be judged again."""
        body = self.body
        if body is None:
            return False
        was_awaited, was_settled = body.is_awaited(), body.is_settled()
        known = len(self.quirks)
        body.add(data)
        self.add_quirks(body.quirks)
        return (
            was_awaited or len(self.quirks) > known or body.is_settled() != was_settled
        )

    def add_quirks(self, quirks: tuple[Quirk, ...]) -> None:
        for quirk in quirks:
            if quirk not in self.quirks:
                self.quirks = (*self.quirks, quirk)

    def readings(self) -> Sequence[str]:
        if self._path.is_plain and not self.quirks:
            return ()
        found = [self._path]
        for name in URL_OVERRIDES if Quirk.URL_OVERRIDE in self.quirks else ():
            if (url := self._headers.get(name)) is not None:
                found.append(_path(_ORIGIN.sub(b"", url).partition(b"?")[0] or b"/"))
        readings = [path.text for path in found[1:]]
        for path in found:
            self._meter.work(len(path.text) * _SECONDS_PER_ODD_BYTE)
            readings += path.readings()
        return readings

    def is_partial(self) -> bool:
        return self.body is not None and not self.body.is_whole

    def is_settled(self) -> bool:
        return self.body is None or self.body.is_settled()

    def size(self) -> int:
        return self._size + (0 if self.body is None else self.body.size())

    def shrink(self) -> None:
        self._json = self._form = self._query = None
        self._headers.shrink()
        if self.body is not None:
            self.body.shrink()

    def value(self, selector: Selector, pattern: str) -> Value:
        source, name = selector.source, selector.name
        if source is ValueSource.PATH:
            return self._segment(name, pattern)
        if source is ValueSource.HEADER:
            raw = self._headers.get(usual(name.encode()))
            if raw is None:
                raise Missing(f"it has no {selector}")
            return Value(raw.decode(errors="surrogateescape"))
        if source is ValueSource.GRPC:
            raise Missing("it is not a gRPC call")
        media = self._headers.media
        may_be_json = media in _MAYBE_JSON or media.endswith(b"+json")
        # Rails, PHP and others merge the query and the body into one set.
        others: list[Value | None] = []
        if source is ValueSource.QUERY:
            # A body that no rule can read is still one that could override the query.
            if self.body is not None and media.startswith(b"multipart/"):
                raise Unreadable(
                    f"a multipart body could override the query's {name!r}; "
                    "bind a value in the path or a header"
                )
            top = name
            value = self._parsed_query().value(name, "query")
            text = self._text(media.endswith(b"json")) if may_be_json else b""
        elif media == FORM if source is ValueSource.FORM else may_be_json:
            text = self._text(source is ValueSource.JSON)
            if source is ValueSource.FORM:
                top, value = name, self._parsed_form(text).value(name, "form")
            else:
                top, value = name.partition(".")[0], self._parsed_json(text).value(name)
            if self._raw_query:
                others += self._parsed_query().like(top)
        else:
            raise Missing(f"its Content-Type does not go with {selector}")
        if text and source is not ValueSource.FORM and (media == FORM or not media):
            others += self._parsed_form(text).like(top)
        if text and source is not ValueSource.JSON:
            others += self._members_like(top, text)
        for other in others:
            if top != name or other is None or other.text != value.text:
                raise Unreadable(
                    f"{top!r} differs between the query and the body; send it once"
                )
        return value

    def _segment(self, name: str, pattern: str) -> Value:
        if not pattern or Quirk.URL_OVERRIDE in self.quirks:
            raise Missing(f"servers differ on which segment is its path:{name}")
        index = pattern.split("/").index(f"{{{name}}}")
        text = paths.value(self.target.split("/")[index], self.quirks)
        if text is None:
            raise Missing(f"servers differ on what its path:{name} stands for")
        return Value(text)

    def _text(self, must_be_json: bool) -> bytes:
        text = b"" if self.body is None else self.body.content(must_be_json)
        content_type = self._headers.content_type
        if len(content_type) == len(self._headers.media):
            return text
        if len(content_type) > MAX_CONTENT_TYPE:
            raise OverLimit(
                f"the Content-Type is over {MAX_CONTENT_TYPE} bytes; shorten it"
            )
        for charset in _CHARSET.findall(content_type):
            if charset not in (b"utf-8", b"utf8") and not (
                charset in (b"us-ascii", b"iso-8859-1") and text.isascii()
            ):
                raise Unreadable("the body's charset is not UTF-8; send it in UTF-8")
        return text

    def _parsed_query(self) -> Parameters:
        if self._query is None:
            self._query = Parameters(self._raw_query)
        return self._query

    def _parsed_form(self, text: bytes) -> Parameters:
        if self._form is None:
            self._meter.work(len(text) * documents.SECONDS_PER_BYTE)
            self._form = Parameters(text)
        return self._form

    def _parsed_json(self, text: bytes) -> Json:
        if self._json is None and not self._not_json:
            self._meter.work(len(text) * documents.SECONDS_PER_BYTE)
            try:
                self._json = Json(text)
            except Missing as missing:
                self._not_json = str(missing)
        if self._json is None:
            raise Missing(self._not_json)
        return self._json

    def _members_like(self, name: str, text: bytes) -> list[Value | None]:
        # A decoder may take the first object, and ignore what follows.
        if self._headers.media.endswith(b"json") or text.lstrip().startswith(b"{"):
            return self._parsed_json(text).like(name)
        return []
