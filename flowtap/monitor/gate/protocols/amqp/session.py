"""Cut both directions of an AMQP 0-9-1 connection into the frames of its channels."""

from collections.abc import Iterator
from typing import Final

from flowtap.monitor.gate.protocols.amqp.channel import Channel
from flowtap.monitor.gate.protocols.budget import Meter
from flowtap.monitor.gate.protocols.documents import MAX_BODY
from flowtap.monitor.gate.protocols.findings import UNREAD, OverLimit, Unreadable
from flowtap.monitor.gate.protocols.proxy import Opening
from flowtap.monitor.gate.protocols.reader import Event, Reader
from flowtap.monitor.gate.protocols.requests import Operation, Request

_GREETINGS: Final = (b"AMQP\x00\x00\x09\x01", b"AMQP\x01\x01\x00\x09")
_METHOD: Final = 1
_HEADER: Final = 2
_BODY: Final = 3
_HEARTBEAT: Final = 8
_HEAD: Final = 7


class _Rest:
    """The start of a frame. It is joined only when the frame can be whole."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.needed = 0


class AmqpSession(Reader):
    def __init__(self, meter: Meter, is_client: bool) -> None:
        """``is_client``: the protected port is."""
        self._meter = meter
        self._is_client = is_client
        self._opening = Opening()
        # None once the client has sent all of it.
        self._greeting: bytes | None = b""
        self._of_client = _Rest()
        self._of_broker = _Rest()
        self._channels: dict[int, Channel] = {}
        self._size = 0

    def size(self) -> int:
        return self._size + len(self._of_client.data) + len(self._of_broker.data)

    def under_way(self) -> list[Request]:
        queues = dict.fromkeys(
            [queue for one in self._channels.values() for queue in one.subscriptions()]
        )
        return [Request([Operation("consume", one) for one in queues], tentative=True)]

    def feed(self, from_client: bool, data: bytes) -> Iterator[Event]:
        if from_client and self._greeting is not None:
            data = self._greet(self._greeting, data)
        rest = self._of_client if from_client else self._of_broker
        if rest.data:
            rest.data.extend(data)
            if len(rest.data) < rest.needed:
                return
            data = bytes(rest.data)
            rest.data.clear()
        at, rest.needed = 0, _HEAD
        while at + _HEAD <= len(data):
            end = _end_of_frame(data, at)
            if end >= len(data):
                rest.needed = end + 1 - at
                break
            if data[end] != 0xCE:
                raise Unreadable("an AMQP frame does not end where its length says")
            if data[at] != _HEARTBEAT:
                yield from self._frame(from_client, data, at, end)
            at = end + 1
        if at < len(data):
            rest.data.extend(data[at:])

    def _greet(self, start: bytes, data: bytes) -> bytes:
        """Give what follows the protocol's header."""
        data = start + (data if self._opening.is_past else self._opening.feed(data))
        if not any(one.startswith(data[:8]) for one in _GREETINGS):
            raise Unreadable(
                "the client does not speak AMQP 0-9-1; if it uses TLS, give the "
                f"server's service a tls_key, or else {UNREAD}"
            )
        self._greeting = data if len(data) < 8 else None
        return data[8:]

    def _frame(self, from_client: bool, data: bytes, at: int, end: int) -> list[Event]:
        number = data[at + 1] << 8 | data[at + 2]
        channel = self._channels.get(number)
        if channel is None:
            channel = Channel(number, self._is_client, self._meter)
            self._channels[number] = channel
        else:
            self._size -= channel.size()
        payload = data[at + _HEAD : end]
        if data[at] == _METHOD:
            events = channel.method(from_client, payload)
        else:
            events = channel.content(from_client, data[at] == _HEADER, payload)
        if channel.is_closed:
            del self._channels[number]
        else:
            self._size += channel.size()
        return events


def _end_of_frame(data: bytes, at: int) -> int:
    if data[at] not in (_METHOD, _HEADER, _BODY, _HEARTBEAT):
        raise Unreadable("an AMQP frame is of an unknown type")
    length = data[at + 3] << 24 | data[at + 4] << 16 | data[at + 5] << 8 | data[at + 6]
    if length > MAX_BODY:
        raise OverLimit(
            f"an AMQP frame is over {MAX_BODY} bytes; lower the broker's frame_max"
        )
    return at + _HEAD + length
