"""Follow a server's stream, to learn when each request is answered."""

from typing import Any, Final

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from flowtap.monitor.gate.protocols.findings import UNREAD, Unreadable, malformed
from flowtap.monitor.gate.protocols.http.refusals import unparsed

_SWITCHING: Final = 101


class Responses:
    """Requests are numbered from 0. No header or body is kept, or even copied."""

    def __init__(self) -> None:
        self.asked = 0
        # How many final responses have begun.
        self.answered = 0
        self.is_under_way = False
        # The numbers of the HEAD requests that have no answer yet.
        self._heads: list[int] = []
        self._has_cut_short = False
        self._problem: Unreadable | None = None
        self._feed: Any = None
        self._status: Any = None
        self._restart()

    def expect(self, is_head: bool) -> None:
        if is_head:
            self._heads.append(self.asked)
        self.asked += 1

    def is_next_head(self) -> bool:
        return len(self._heads) > 0 and self._heads[0] == self.answered

    def feed(self, data: bytes) -> None:
        at = 0
        # httptools cannot be told that a response has no body. So it is given one
        # line at a time, and is replaced when it has read the head of such a one.
        while self._heads and at < len(data):
            end = data.find(b"\n", at) + 1 or len(data)
            self._parse(data[at:end])
            at = end
            if self._has_cut_short:
                self._restart()
        if at < len(data):
            self._parse(data[at:] if at else data)

    def close(self) -> None:
        """The parser and this object refer to each other."""
        self._feed = self._status = None

    def on_message_begin(self) -> None:
        self.is_under_way = True

    def on_headers_complete(self) -> None:
        status: int = self._status()
        if status == _SWITCHING:
            self._problem = _upgraded()
        elif self.answered == self.asked:
            # An error may come unasked, as when a server tires of an idle client.
            if status < 400:
                self._problem = malformed("an HTTP response to no request", "server")
        elif status >= 200:
            if self.is_next_head():
                del self._heads[0]
                self._has_cut_short = True
            self.answered += 1

    def on_message_complete(self) -> None:
        self.is_under_way = False

    def _restart(self) -> None:
        parser = HttpResponseParser(self)
        parser.set_dangerous_leniencies(lenient_keep_alive=True)
        self._feed, self._status = parser.feed_data, parser.get_status_code
        self.is_under_way = self._has_cut_short = False

    def _parse(self, data: bytes) -> None:
        try:
            self._feed(data)
        except (HttpParserError, HttpParserUpgrade) as error:
            raise self._problem or unparsed(error, "server") from None
        if self._problem is not None:
            raise self._problem
        if self.is_under_way and self._status() == _SWITCHING:
            raise _upgraded()


def _upgraded() -> Unreadable:
    return Unreadable(
        "an HTTP upgrade to another protocol; "
        f"have the server decline the offer, or {UNREAD}"
    )
