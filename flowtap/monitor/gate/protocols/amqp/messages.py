"""AMQP's messages, and the values that rules can ask of them."""

import zlib
from typing import Final

from flowtap.model.rules import Selector, ValueSource
from flowtap.monitor.gate.protocols.amqp import tables
from flowtap.monitor.gate.protocols.amqp.tables import COPIES, Table, text
from flowtap.monitor.gate.protocols.budget import Meter
from flowtap.monitor.gate.protocols.documents import (
    KEPT_BODY,
    MAX_BODY,
    SECONDS_PER_BYTE,
    Json,
)
from flowtap.monitor.gate.protocols.fields import Fields
from flowtap.monitor.gate.protocols.findings import OverLimit, Unreadable
from flowtap.monitor.gate.protocols.requests import Missing, Operation, Value

_PROPERTIES: Final = (
    *("content_type", "content_encoding", "headers", "delivery_mode", "priority"),
    *("correlation_id", "reply_to", "expiration", "message_id", "timestamp", "type"),
    *("user_id", "app_id", "cluster_id"),
)
_FIXED: Final = {"delivery_mode": 1, "priority": 1, "timestamp": 8}
_PLAIN_ENCODINGS: Final = (b"", b"utf-8", b"utf8", b"identity", b"binary")
# What the judge holds for a delivery, and what its content adds while it is kept.
_MESSAGE_BYTES: Final = 320
_CONTENT_BYTES: Final = 384


class Content:
    """A message's properties and body, as its frames come. Each is read when asked."""

    def __init__(self, routing_key: bytes, keeps_body: bool, meter: Meter) -> None:
        self.routing_key = routing_key
        # Negative until the header frame has come.
        self.remaining = -1
        self._meter = meter
        self._header = b""
        self._pieces: list[bytes] | None = [] if keeps_body else None
        self._length = 0
        self._properties: dict[str, bytes] | None = None
        self._headers: Table | None = None
        self._json: Json | None = None

    def size(self) -> int:
        held = _CONTENT_BYTES + len(self.routing_key) + len(self._header)
        if self._pieces is None:
            return held
        return held + self._length + 48 * len(self._pieces)

    def start(self, header: bytes) -> None:
        fields = Fields(header, "big")
        fields.skip(4)
        self.remaining = fields.integer(8)
        if self.remaining > MAX_BODY:
            self._pieces = None
        self._header = fields.rest()

    def add(self, piece: bytes) -> None:
        if len(piece) > self.remaining:
            raise Unreadable("an AMQP body is not as its header said")
        self.remaining -= len(piece)
        self._length += len(piece)
        if self._pieces is not None:
            self._pieces.append(piece)

    def properties(self) -> dict[str, bytes]:
        if self._properties is not None:
            return self._properties
        fields, found = Fields(self._header, "big"), {"routing_key": self.routing_key}
        flags = fields.integer(2)
        if flags & 3:
            raise Unreadable("an AMQP message has unknown properties")
        for index, key in enumerate(_PROPERTIES):
            if not flags & (0x8000 >> index):
                continue
            if key in _FIXED:
                fields.skip(_FIXED[key])
            else:
                found[key] = fields.counted(4 if key == "headers" else 1)
        self._properties = found
        return found

    def headers(self) -> Table:
        if self._headers is None:
            raw = self.properties().get("headers", b"")
            self._meter.work(len(raw) * SECONDS_PER_BYTE)
            self._headers = tables.table(raw)
        return self._headers

    def fingerprint(self) -> int:
        """Without the headers, in which a broker counts the deliveries."""
        try:
            found = zlib.crc32(self.properties().get("message_id", b""))
        except Unreadable:
            # It has no values then, and a denial would only bring it back.
            found = 0
        for piece in self._pieces or []:
            found = zlib.crc32(piece, found)
        return found

    def shrink(self) -> None:
        self._properties = self._headers = self._json = None
        if self._length > KEPT_BODY:
            self._pieces = None

    def value(self, selector: Selector) -> Value:
        if selector.source is ValueSource.JSON:
            return self._document(selector).value(selector.name)
        if selector.source is ValueSource.HEADER:
            if isinstance(value := self.headers().get(selector.name), Value):
                return value
        elif selector.name == "body":
            return Value(text(self._plain()))
        elif selector.name == "routing_key" and any(
            h in self.headers() for h in COPIES
        ):
            raise Missing("its CC or BCC header adds routing keys")
        elif selector.name in self.properties():
            return Value(text(self.properties()[selector.name]))
        raise Missing(f"it has no {selector}")

    def _document(self, selector: Selector) -> Json:
        if self._json is None:
            media = self.properties().get("content_type", b"").lower()
            media = media.partition(b";")[0].strip()
            if media not in (b"", b"text/plain") and not media.endswith(b"json"):
                raise Missing(f"its content_type does not go with {selector}")
            self._json = Json(self._plain())
        return self._json

    def _plain(self) -> bytes:
        if self._pieces is None:
            raise OverLimit(
                f"the message's body is over {MAX_BODY} bytes; "
                "have the rule name a header or a property"
            )
        encoding = self.properties().get("content_encoding", b"").lower()
        # Kombu marks a compressed body with a header.
        if encoding not in _PLAIN_ENCODINGS or "compression" in self.headers():
            raise Unreadable(
                "the message's body is compressed, or not UTF-8; send it plain"
            )
        # One call can complete a large message on each of many channels.
        self._meter.work(self._length * SECONDS_PER_BYTE)
        return b"".join(self._pieces)


class Message(Operation):
    """A message that is published or delivered."""

    def __init__(
        self, action: str, target: str, content: Content, part: int, is_kept: bool
    ) -> None:
        """``is_kept``: it still has its values for rules that are loaded later."""
        super().__init__(action, target, part)
        self._content: Content | None = content
        self._is_kept = is_kept

    def value(self, selector: Selector, pattern: str) -> Value:
        if self._content is None:
            raise Missing("it was delivered before the rule was loaded")
        return self._content.value(selector)

    def fingerprint(self) -> int:
        return 0 if self._content is None else self._content.fingerprint()

    def size(self) -> int:
        return _MESSAGE_BYTES + (0 if self._content is None else self._content.size())

    def shrink(self) -> None:
        if not self._is_kept:
            self._content = None
        elif self._content is not None:
            self._content.shrink()
