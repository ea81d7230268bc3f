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
        # Whether the last request offers an upgrade that can be followed.
        self.is_offered = False
        # The numbers of the HEAD requests that have no answer yet.
        self._heads: list[int] = []
        self._has_cut_short = self._has_switched = False
        self._problem: Unreadable | None = None
        self._feed: Any = None
        self._status: Any = None
        self._restart()

    def expect(self, is_head: bool) -> None:
        if is_head:
            self._heads.append(self.asked)
        self.asked += 1
        self.is_offered = False

    def is_next_head(self) -> bool:
        return len(self._heads) > 0 and self._heads[0] == self.answered

    def feed(self, data: bytes) -> bytes | None:
        """Returns what follows the head by which the server takes such an offer."""
        at = 0
        # httptools cannot be told that a response has no body. So it is given one
        # line at a time, and is replaced when it has read the head of such a one.
        while self._heads and at < len(data):
            end = data.find(b"\n", at) + 1 or len(data)
            if self._parse(data[at:end]) is not None:
                return data[end:]
            at = end
            if self._has_cut_short:
                self._restart()
        return self._parse(data[at:] if at else data) if at < len(data) else None

    def close(self) -> None:
        """The parser and this object refer to each other."""
        self._feed = self._status = None

    def on_message_begin(self) -> None:
        self.is_under_way = True

    def on_headers_complete(self) -> None:
        status: int = self._status()
        if status == _SWITCHING:
            self._has_switched = True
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

    def _parse(self, data: bytes) -> bytes | None:
        try:
            self._feed(data)
        except HttpParserUpgrade as stop:
            if self._problem is None and self._has_switched and self._may_switch():
                end: int = stop.args[0]
                return data[end:]
            raise self._problem or _upgraded() from None
        except HttpParserError as error:
            if self._has_switched:
                raise _upgraded() from None
            raise self._problem or unparsed(error, "server") from None
        if self._problem is not None:
            raise self._problem
        is_switching = self.is_under_way and self._status() == _SWITCHING
        if self._has_switched or (is_switching and not self._may_switch()):
            raise _upgraded()
        return None

    def _may_switch(self) -> bool:
        return self.is_offered and self.answered == self.asked - 1


def _upgraded() -> Unreadable:
    return Unreadable(
        "an HTTP upgrade that is not to a WebSocket or h2c which was offered last; "
        f"have the server decline the offer, or {UNREAD}"
    )
