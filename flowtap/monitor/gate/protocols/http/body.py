"""Decode a request's body as it arrives, and keep it for as long as a rule may ask."""

import re
import zlib
from typing import Any, Final

from flowtap.model.rules import Quirk
from flowtap.monitor.gate.protocols.budget import Meter
from flowtap.monitor.gate.protocols.documents import KEPT_BODY, MAX_BODY
from flowtap.monitor.gate.protocols.findings import OverLimit, Unreadable, malformed
from flowtap.monitor.gate.protocols.http import override
from flowtap.monitor.gate.protocols.http.headers import FORM, Headers
from flowtap.monitor.gate.protocols.http.json_end import NOT_BLANK, JsonEnd
from flowtap.monitor.gate.protocols.proxy import REQUEST_START
from flowtap.monitor.gate.protocols.requests import Missing, NeedsBody

# Past ``MAX_BODY``, no honest body shrinks by more than this.
MAX_RATIO: Final = 100

_REQUEST: Final = re.compile(REQUEST_START).match
_OPENING: Final = 64
WINDOWS: Final = {b"gzip": 31, b"x-gzip": 31, b"deflate": 15}
_INFLATER_SIZE: Final = 48 << 10
# Compressed bytes that are inflated at a time.
_STEP: Final = 1024
_SECONDS_PER_INFLATED_BYTE: Final = 1e-8
_NO_SEARCHES: Final[list[override.Search]] = []


class Body:
    def __init__(self, headers: Headers, is_post: bool, meter: Meter) -> None:
        self._meter = meter
        # Some servers take a POST without a type for a form.
        self.is_form = headers.media == FORM or not headers.media
        # Of the decoded bytes and, if that is another thing, of those that were sent.
        self._searches = self._raw_searches = _NO_SEARCHES
        if is_post:
            self._searches = override.searches(headers, self.is_form, meter)
        self._unsent = headers.length
        self._inflater: Any = None
        self._is_opaque = False
        if headers.coding in WINDOWS:
            # Even if no rule looks at the body, inspectors will inflate it.
            self._inflater = zlib.decompressobj(WINDOWS[headers.coding])
            if is_post:
                # Rack and PHP ignore the coding, and gzip's header can hold any text.
                self._raw_searches = override.searches(headers, self.is_form, meter)
        elif headers.coding and headers.coding != b"identity":
            self._is_opaque = True
            if is_post and self.is_form:
                raise _opaque("give the body a Content-Type that is not a form's")
        self._received = self._inflated = 0
        self._credit = MAX_BODY
        # None once it is known whether the body begins like a request.
        self._opening: bytes | None = b""
        self.quirks: tuple[Quirk, ...] = ()
        self.is_whole = self.is_abandoned = False
        #: An onlooker's, which gets all of the decoded bytes.
        self.copy: bytearray | None = None
        # The bytes so far, and then all that a server would act on.
        self._growing: bytearray | None = bytearray()
        self._content: bytes | None = None
        self._json_end: JsonEnd | None = None
        self._is_wanted = self._is_sealed = self._is_too_long = False

    def size(self) -> int:
        size = 0 if self._inflater is None else _INFLATER_SIZE
        size += 0 if self._growing is None else len(self._growing)
        for search in self._searches:
            size += search.size()
        return size + (0 if self._content is None else len(self._content))

    def is_awaited(self) -> bool:
        """Whether a rule has asked for it, and has not had it yet."""
        return self._is_wanted and self._growing is not None

    def is_settled(self) -> bool:
        return self._opening is None and not self._searches and not self.is_awaited()

    def add(self, data: bytes) -> None:
        if self._opening is not None:
            opening = (self._opening + data).lstrip()[:_OPENING]
            self._opening = opening if len(opening) < _OPENING else None
            # A server that leaves a body unread takes it for the next request.
            if _REQUEST(opening):
                self.quirks, self._opening = (*self.quirks, Quirk.REQUEST_IN_BODY), None
        self._unsent -= len(data)
        if self._inflater is None:
            self._search(self._searches, data, self._unsent == 0)
            self._take(data)
            return
        self._search(self._raw_searches, data, False)
        for at in range(0, len(data), _STEP):
            inflated = self._inflate(data[at : at + _STEP])
            self._search(self._searches, inflated, False)
            self._take(inflated)

    def end(self) -> None:
        if self._inflater is not None and self._received and not self._inflater.eof:
            raise malformed("an HTTP body whose compressed data is cut short")
        self.is_whole = True
        self._opening = self._inflater = None
        self._searches = self._raw_searches = _NO_SEARCHES
        if self._growing is not None:
            self._content, self._growing = bytes(self._growing), None

    def content(self, must_be_json: bool) -> bytes:
        """Raises ``NeedsBody`` until a server could act on what has come.

        One that decodes JSON as it reads acts on the value at once, whether or not
        the client ever sends the rest of the message. Only blanks may follow then.
        """
        if self._is_opaque:
            raise _opaque("use one of those where a rule needs a value")
        if self._is_too_long:
            raise OverLimit(
                f"the body is over {MAX_BODY} bytes, and a rule needs a value in it; "
                "send less at once, or bind a value in the path or a header"
            )
        if self._content is not None:
            return self._content
        if self._growing is None:
            raise Missing("its body was not kept")
        self._is_wanted = True
        if self._json_end is None:
            self._json_end = JsonEnd(self.is_form)
        if not self._json_end.is_in(self._growing, must_be_json):
            raise NeedsBody
        content = self._content = bytes(self._growing)
        self._growing, self._is_sealed = None, True
        return content

    def shrink(self) -> None:
        if not self._is_wanted:
            self._growing = None
        if self.is_whole and self.size() > KEPT_BODY:
            self._content = None

    def _search(
        self, searches: list[override.Search], data: bytes, is_last: bool
    ) -> None:
        for search in searches:
            if data and search.finds(data, is_last):
                self.quirks = (*self.quirks, Quirk.METHOD_OVERRIDE)
                self._searches = self._raw_searches = _NO_SEARCHES
                return

    def _take(self, data: bytes) -> None:
        if self.copy is not None:
            self.copy += data
        if self._is_sealed and NOT_BLANK(data):
            raise malformed("more in an HTTP body after its JSON value")
        if self._growing is None:
            return
        if len(self._growing) + len(data) > MAX_BODY:
            self._growing, self._is_too_long = None, True
        else:
            self._growing += data

    def _inflate(self, data: bytes) -> bytes:
        self._received += len(data)
        # What shrank little earlier cannot be saved up for a bomb.
        self._credit = min(self._credit, MAX_BODY) + len(data) * MAX_RATIO
        room = max(MAX_BODY, self._received * MAX_RATIO) - self._inflated
        room = min(room, self._credit)
        try:
            inflated: bytes = self._inflater.decompress(data, room + 1)
        except zlib.error:
            raise malformed("an HTTP body that does not decompress") from None
        if len(inflated) > room:
            raise Unreadable(
                f"a decompression bomb: over {MAX_BODY} bytes, at over {MAX_RATIO} "
                "to 1; send the body without Content-Encoding"
            )
        if self._inflater.unused_data:
            raise malformed("more in an HTTP body after its compressed data")
        self._meter.work(len(inflated) * _SECONDS_PER_INFLATED_BYTE)
        self._inflated += len(inflated)
        self._credit -= len(inflated)
        return inflated


def _opaque(advice: str) -> Unreadable:
    return Unreadable(f"a Content-Encoding other than gzip or deflate; {advice}")
