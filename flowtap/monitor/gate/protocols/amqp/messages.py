"""AMQP's names, tables and messages."""

import zlib
from typing import Any

from flowtap.model.rules import Selector, Source
from flowtap.monitor.gate.protocols import documents
from flowtap.monitor.gate.protocols.budget import Meter
from flowtap.monitor.gate.protocols.documents import KEPT_BODY, MAX_BODY
from flowtap.monitor.gate.protocols.fields import Fields
from flowtap.monitor.gate.protocols.findings import OverLimit, Unreadable
from flowtap.monitor.gate.protocols.requests import Missing, Operation, Value, number

# The sizes of RabbitMQ's field types, which differ from the specification's.
_INTEGERS = {b"b": 1, b"B": 1, b"s": 2, b"u": 2, b"I": 4, b"i": 4, b"l": 8, b"L": 8}
_SKIPPED = {b"t": 1, b"f": 4, b"d": 8, b"D": 5, b"T": 8, b"V": 0}
_PROPERTIES = (
    *("content_type", "content_encoding", "headers", "delivery_mode", "priority"),
    *("correlation_id", "reply_to", "expiration", "message_id", "timestamp", "type"),
    *("user_id", "app_id", "cluster_id"),
)
_FIXED = {"delivery_mode": 1, "priority": 1, "timestamp": 8}
_SECONDS_PER_BYTE = 4e-7

Table = dict[str, "Value | list[Value] | None"]


def _text(raw: bytes) -> str:
    return raw.decode(errors="surrogateescape")


def name(text: bytes | str) -> str:
    """An exchange or a queue. RabbitMQ drops line ends from some names."""
    text = text if isinstance(text, str) else _text(text)
    if not text.isprintable():
        raise Unreadable("an exchange or queue has a name that is not printable")
    return text


def table(fields: Fields, meter: Meter) -> Table:
    raw = fields.counted(4)
    if len(raw) > 256:
        meter.work(len(raw) * _SECONDS_PER_BYTE)
    members = Fields(raw, "big")
    found: Table = {}
    while members:
        key, kind = _text(members.counted(1)), members.take(1)
        if key in found:
            raise Unreadable(f"an AMQP table has {key!r} twice")
        if kind == b"A":
            items, values = Fields(members.counted(4), "big"), []
            while items:
                values.append(_scalar(items.take(1), items))
            found[key] = [value for value in values if value]
        else:
            found[key] = _scalar(kind, members)
    return found


def _scalar(kind: bytes, fields: Fields) -> Value | None:
    if kind in _INTEGERS:
        raw = fields.take(_INTEGERS[kind])
        return number(str(int.from_bytes(raw, signed=kind not in b"Bui")))
    if kind in _SKIPPED:
        fields.take(_SKIPPED[kind])
        return None
    if kind not in (b"S", b"x", b"F", b"A"):
        raise Unreadable("an AMQP table has a field of an unknown type")
    raw = fields.counted(4)
    return Value(_text(raw)) if kind in b"Sx" else None


class Content:
    """A message's properties and body, as its frames come."""

    def __init__(self, routing_key: bytes, keeps_body: bool, meter: Meter) -> None:
        self.properties = {"routing_key": routing_key}
        self.headers: Table = {}
        # None until the header frame has come.
        self.remaining: int | None = None
        self.body: bytearray | None = bytearray() if keeps_body else None
        self.meter = meter
        self._size = 1024
        self._json: list[Any] = []

    def size(self) -> int:
        return self._size + len(self.body or b"")

    def start(self, header: bytes, strict: bool) -> None:
        """Not ``strict`` for a delivery, which would return after each reset."""
        fields = Fields(header, "big")
        fields.take(4)
        self.remaining = fields.integer(8)
        if self.remaining > MAX_BODY:
            self.body = None
        self._size += 8 * len(header)
        try:
            self._read_properties(fields)
        except Unreadable:
            if strict:
                raise
            self.body = None

    def _read_properties(self, fields: Fields) -> None:
        flags = fields.integer(2)
        if flags & 3:
            raise Unreadable("an AMQP message has unknown properties")
        for index, key in enumerate(_PROPERTIES):
            if not flags & (0x8000 >> index):
                continue
            if key == "headers":
                self.headers = table(fields, self.meter)
            elif key in _FIXED:
                fields.take(_FIXED[key])
            else:
                self.properties[key] = fields.counted(1)

    def add(self, piece: bytes) -> None:
        if self.remaining is None or len(piece) > self.remaining:
            raise Unreadable("an AMQP body is not as its header said")
        self.remaining -= len(piece)
        if self.body is not None:
            self.body += piece

    def fingerprint(self) -> int:
        """Without the headers, in which a broker counts the deliveries."""
        named = self.properties.get("message_id", b"")
        return zlib.crc32(self.body or b"", zlib.crc32(named))

    def shrink(self) -> None:
        self._json.clear()
        if self.body and len(self.body) > KEPT_BODY:
            self.body = None

    def value(self, selector: Selector) -> Value:
        if selector.source is Source.JSON:
            if not self._json:
                self._json.append(documents.parse_json(self._plain(), self.meter))
            return documents.json_value(self._json[0], selector.name, self.meter)
        if selector.source is Source.HEADER:
            if isinstance(value := self.headers.get(selector.name), Value):
                return value
        elif selector.name == "body":
            return Value(_text(self._plain()))
        elif selector.name in self.properties:
            return Value(_text(self.properties[selector.name]))
        raise Missing(f"it has no {selector}")

    def _plain(self) -> bytes:
        if self.body is None:
            raise OverLimit(f"the message's body is over {MAX_BODY} bytes")
        encoding = self.properties.get("content_encoding", b"").lower()
        if encoding not in (b"", b"utf-8", b"utf8", b"identity", b"binary"):
            raise Unreadable("the message's content_encoding is not UTF-8")
        # Kombu's mark of a compressed body.
        if "compression" in self.headers:
            raise Unreadable("the message's body is compressed")
        return bytes(self.body)


class Message(Operation):
    """A message that is published or delivered."""

    __slots__ = ("content",)

    def __init__(
        self, action: str, target: str, content: Content, part: int = 0
    ) -> None:
        super().__init__(action, target, part)
        self.content = content

    def value(self, selector: Selector, pattern: str) -> Value:
        content = self.content
        if selector.name == "routing_key" and {"CC", "BCC"} & content.headers.keys():
            raise Missing("its CC or BCC header adds routing keys")
        if selector.source is Source.JSON:
            media = content.properties.get("content_type", b"").lower()
            media = media.partition(b";")[0].strip()
            if media not in (b"", b"text/plain") and not media.endswith(b"json"):
                raise Missing(f"its content_type does not go with {selector}")
        return content.value(selector)

    def size(self) -> int:
        return self.content.size()

    def shrink(self) -> None:
        self.content.shrink()
