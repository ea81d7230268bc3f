"""Follow both directions of an AMQP 0-9-1 connection."""

import itertools
import struct
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from flowtap.monitor.gate.protocols.amqp import messages
from flowtap.monitor.gate.protocols.amqp.messages import Content, Message, name
from flowtap.monitor.gate.protocols.budget import MESSAGE_SECONDS, Meter
from flowtap.monitor.gate.protocols.documents import MAX_BODY
from flowtap.monitor.gate.protocols.fields import Fields
from flowtap.monitor.gate.protocols.findings import OverLimit, Unreadable
from flowtap.monitor.gate.protocols.requests import Operation, Request, Value

GREETINGS = (b"AMQP\x00\x00\x09\x01", b"AMQP\x01\x01\x00\x09")
# The target of a declaration that leaves the queue's name to the broker.
SERVER_NAMED = "amq.gen-"
METHOD, HEADER, BODY, HEARTBEAT = 1, 2, 3, 8
_FRAME = struct.Struct(">BHI")

CHANNEL_OPEN, CHANNEL_CLOSE, CHANNEL_CLOSE_OK = (20, 10), (20, 40), (20, 41)
EXCHANGE_DECLARE, EXCHANGE_DELETE = (40, 10), (40, 20)
EXCHANGE_BIND, EXCHANGE_UNBIND = (40, 30), (40, 40)
QUEUE_DECLARE, QUEUE_DECLARE_OK, QUEUE_BIND = (50, 10), (50, 11), (50, 20)
QUEUE_PURGE, QUEUE_DELETE, QUEUE_UNBIND = (50, 30), (50, 40), (50, 50)
CONSUME, CONSUME_OK, CANCEL, CANCEL_OK = (60, 20), (60, 21), (60, 30), (60, 31)
PUBLISH, RETURN, DELIVER = (60, 40), (60, 50), (60, 60)
GET, GET_OK, GET_EMPTY = (60, 70), (60, 71), (60, 72)
ACK, REJECT, NACK = (60, 80), (60, 90), (60, 120)
RECOVERS = ((60, 100), (60, 110))
TX_SELECT = (90, 10)
# Of the connection, the channel, prefetch, confirms and transactions.
_HARMLESS = {
    *((10, method) for method in (11, 21, 31, 40, 50, 51, 70)),
    *((20, 20), (20, 21), (30, 10), (60, 10), (85, 10), (90, 20), (90, 30)),
    *(CANCEL_OK, CHANNEL_CLOSE_OK),
}


class Delivery(NamedTuple):
    message: Message
    redelivered: bool
    # What a Settlement will name. None if no acknowledgement is to come.
    receipt: tuple[int, int] | None


class Settlement(NamedTuple):
    receipt: tuple[int, int]
    may_return: bool


Event = Request | Delivery | Settlement


class _Source(NamedTuple):
    queue: str
    no_ack: bool


@dataclass(slots=True)
class _Channel:
    # What an empty name stands for. None while the broker is still to name it.
    last_queue: str | None = None
    consumers: dict[bytes, _Source] = field(default_factory=dict)
    # Tags that the client has cancelled, and not used again since.
    cancelled: set[bytes] = field(default_factory=set)
    # Those that await the broker's answer.
    declares: deque[bool] = field(default_factory=deque)
    consumes: deque[_Source] = field(default_factory=deque)
    gets: deque[_Source] = field(default_factory=deque)
    unacknowledged: dict[int, None] = field(default_factory=dict)
    is_transactional: bool = False
    is_open: bool = False
    client_closes: bool = False
    # The message whose frames are coming, in each direction.
    outgoing: tuple[str, Content] | None = None
    incoming: tuple[Delivery | None, Content] | None = None

    def size(self) -> int:
        waiting = len(self.declares) + len(self.consumes) + len(self.gets)
        return (
            3072
            + 768 * (len(self.consumers) + len(self.cancelled) + waiting)
            + 128 * len(self.unacknowledged)
            + (self.outgoing[1].size() if self.outgoing else 0)
            + (self.incoming[1].size() if self.incoming else 0)
        )


class AmqpSession:
    def __init__(self, meter: Meter, is_client: bool) -> None:
        """``is_client``: the protected port is, so its messages have values."""
        self._meter = meter
        self._is_client = is_client
        self._greeted = False
        self._buffers = {True: bytearray(), False: bytearray()}
        self._channels: dict[int, _Channel] = {}
        self._size = 0

    def size(self) -> int:
        return self._size + sum(map(len, self._buffers.values()))

    def subscriptions(self) -> Request:
        """What brings messages without the client's asking again."""
        queues = dict.fromkeys(
            source.queue
            for channel in self._channels.values()
            for source in (*channel.consumers.values(), *channel.consumes)
        )
        return Request([Operation("consume", one) for one in queues], tentative=True)

    def feed(self, from_client: bool, data: bytes) -> Iterator[Event]:
        buffer = self._buffers[from_client]
        buffer += data
        if from_client and not self._greeted:
            if not any(one.startswith(buffer[:8]) for one in GREETINGS):
                raise Unreadable("the client does not speak AMQP 0-9-1 in the clear")
            if len(buffer) < 8:
                return
            self._greeted = True
            del buffer[:8]
        while len(buffer) >= _FRAME.size:
            kind, number, length = _FRAME.unpack_from(buffer)
            if kind not in (METHOD, HEADER, BODY, HEARTBEAT):
                raise Unreadable("an AMQP frame is of an unknown type")
            if length > MAX_BODY:
                raise OverLimit(f"an AMQP frame is over {MAX_BODY} bytes")
            end = _FRAME.size + length
            if len(buffer) <= end:
                return
            if buffer[end] != 0xCE:
                raise Unreadable("an AMQP frame does not end where its length says")
            self._meter.work(MESSAGE_SECONDS)
            payload = bytes(buffer[_FRAME.size : end])
            del buffer[: end + 1]
            if kind != HEARTBEAT:
                yield from self._frame(from_client, kind, number, payload)

    def _frame(
        self, from_client: bool, kind: int, number: int, payload: bytes
    ) -> Iterator[Event]:
        channel = self._channels.get(number)
        self._size -= channel.size() if channel else 0
        channel = self._channels[number] = channel or _Channel()
        if kind != METHOD:
            yield from self._content(channel, from_client, kind, payload)
        elif channel.outgoing if from_client else channel.incoming:
            raise Unreadable("an AMQP method comes in the middle of a message")
        else:
            fields = Fields(payload, "big")
            method = (fields.integer(2), fields.integer(2))
            # When both ends close at once, the broker's answer is the last word.
            if method == CHANNEL_CLOSE_OK and not (
                from_client and channel.client_closes
            ):
                yield from _settle(channel, number, 0, True, may_return=True)
                del self._channels[number]
                return
            if from_client:
                yield from self._client(channel, number, method, fields)
            else:
                self._broker(channel, number, method, fields)
        self._size += channel.size()

    def _content(
        self, channel: _Channel, from_client: bool, kind: int, payload: bytes
    ) -> Iterator[Event]:
        coming = channel.outgoing if from_client else channel.incoming
        if coming is None or (kind == HEADER and coming[1].remaining is not None):
            raise Unreadable("AMQP content comes without its method")
        about, content = coming
        if kind == HEADER:
            content.start(payload, strict=from_client)
        else:
            content.add(payload)
        if content.remaining:
            return
        if isinstance(about, str):
            channel.outgoing = None
            yield _publication(about, content)
        else:
            channel.incoming = None
            if about:
                yield about

    def _client(
        self, channel: _Channel, number: int, method: tuple[int, int], fields: Fields
    ) -> Iterator[Event]:
        if method in _HARMLESS:
            return
        if method in (ACK, REJECT, NACK):
            tag, bits = fields.integer(8), fields.integer(1)
            requeues = {ACK: 0, REJECT: bits & 1, NACK: bits & 2}[method]
            multiple = method != REJECT and bool(bits & 1)
            # A transaction's acknowledgements can be rolled back.
            may_return = bool(requeues) or channel.is_transactional
            yield from _settle(channel, number, tag, multiple, may_return)
        elif method in RECOVERS:
            yield from _settle(channel, number, 0, True, may_return=True)
        elif method == CANCEL:
            channel.cancelled.add(fields.counted(1))
        elif method == CHANNEL_OPEN:
            if channel.is_open:
                raise Unreadable("an AMQP channel is opened before it has closed")
            channel.is_open = True
        elif method == CHANNEL_CLOSE:
            channel.client_closes = True
        elif method == TX_SELECT:
            channel.is_transactional = True
        elif method == PUBLISH:
            fields.take(2)
            exchange = name(fields.counted(1))
            content = Content(fields.counted(1), self._is_client, self._meter)
            channel.outgoing = (exchange, content)
        else:
            pairs = self._operations(channel, method, fields)
            yield Request([Operation(action, target) for action, target in pairs])

    def _operations(
        self, channel: _Channel, method: tuple[int, int], fields: Fields
    ) -> Iterator[tuple[str, str]]:
        fields.take(2)
        first = name(fields.counted(1))
        if method == EXCHANGE_DECLARE:
            fields.counted(1)
            fields.take(1)
            yield "declare", first
            yield from self._onward(fields, "alternate-exchange")
        elif method == EXCHANGE_DELETE:
            yield "delete", first
        elif method in (EXCHANGE_BIND, EXCHANGE_UNBIND):
            yield "bind", first
            yield "bind", name(fields.counted(1))
        elif method == QUEUE_DECLARE:
            channel.last_queue = first or None
            if not fields.integer(1) & 16:
                channel.declares.append(not first)
            yield "declare", first or SERVER_NAMED
            yield from self._onward(fields, "x-dead-letter-exchange")
        elif method in (QUEUE_BIND, QUEUE_UNBIND):
            yield "bind", _queue(channel, first)
            yield "bind", name(fields.counted(1))
        elif method in (QUEUE_PURGE, QUEUE_DELETE):
            yield "purge" if method == QUEUE_PURGE else "delete", _queue(channel, first)
        elif method == GET:
            source = _Source(_queue(channel, first), bool(fields.integer(1) & 1))
            channel.gets.append(source)
            yield "get", source.queue
        elif method == CONSUME:
            tag, bits = fields.counted(1), fields.integer(1)
            source = _Source(_queue(channel, first), bool(bits & 2))
            channel.cancelled.discard(tag)
            if not bits & 8:
                channel.consumes.append(source)
            # Else one queue's messages could be passed off as another's.
            elif not tag or channel.consumers.setdefault(tag, source) != source:
                raise Unreadable("a consumer's tag is missing or in use")
            yield "consume", source.queue
        else:
            raise Unreadable(f"the AMQP method {method[0]}.{method[1]} is unknown")

    def _onward(self, fields: Fields, key: str) -> Iterator[tuple[str, str]]:
        """Where a declaration has the broker send messages on."""
        arguments = messages.table(fields, self._meter)
        if key not in arguments:
            return
        exchange, queue = arguments[key], arguments.get("x-dead-letter-routing-key")
        if isinstance(exchange, Value) and exchange.text:
            yield "publish", name(exchange.text)
        elif isinstance(exchange, Value) and isinstance(queue, Value):
            yield "publish", name(queue.text)
        else:
            raise Unreadable(f"{key} could lead to any queue")

    def _broker(
        self, channel: _Channel, number: int, method: tuple[int, int], fields: Fields
    ) -> None:
        if method == DELIVER:
            source = channel.consumers.get(fields.counted(1))
            self._deliver(channel, number, source, fields)
        elif method in (GET_OK, GET_EMPTY):
            source = channel.gets.popleft() if channel.gets else None
            if method == GET_OK:
                self._deliver(channel, number, source, fields)
        elif method == RETURN:
            channel.incoming = (None, Content(b"", False, self._meter))
        elif method == CONSUME_OK and channel.consumes:
            channel.consumers[fields.counted(1)] = channel.consumes.popleft()
        elif method in (CANCEL, CANCEL_OK):
            tag = fields.counted(1)
            # A late answer must not hide a new consumer with the same tag.
            if method == CANCEL or tag in channel.cancelled:
                channel.cancelled.discard(tag)
                channel.consumers.pop(tag, None)
        elif method == QUEUE_DECLARE_OK and channel.declares:
            was_unnamed = channel.declares.popleft()
            if was_unnamed and not channel.declares and channel.last_queue is None:
                channel.last_queue = name(fields.counted(1))

    def _deliver(
        self, channel: _Channel, number: int, source: _Source | None, fields: Fields
    ) -> None:
        tag, redelivered = fields.integer(8), bool(fields.integer(1) & 1)
        fields.counted(1)
        content = Content(fields.counted(1), self._is_client, self._meter)
        delivery = None
        if source and self._is_client:
            message = Message("deliver", source.queue, content)
            receipt = None if source.no_ack else (number, tag)
            delivery = Delivery(message, redelivered, receipt)
            if receipt:
                channel.unacknowledged[tag] = None
        channel.incoming = (delivery, content)


def _queue(channel: _Channel, given: str) -> str:
    queue = given or channel.last_queue
    if queue is None:
        raise Unreadable("a queue has no name, and none was declared before")
    return queue


def _publication(exchange: str, content: Content) -> Request:
    if exchange:
        return Request([Message("publish", exchange, content)])
    # The default exchange routes by name, also to the names in these headers.
    queues = [name(content.properties["routing_key"])]
    for header in ("CC", "BCC"):
        if isinstance(more := content.headers.get(header), list):
            queues += [name(value.text) for value in more]
    return Request(
        [Message("publish", queue, content, i) for i, queue in enumerate(queues)]
    )


def _settle(
    channel: _Channel, number: int, tag: int, multiple: bool, may_return: bool
) -> Iterator[Settlement]:
    open_tags = channel.unacknowledged
    if multiple:
        tags = list(itertools.takewhile(lambda one: not tag or one <= tag, open_tags))
    else:
        tags = [tag] if tag in open_tags else []
    for one in tags:
        del open_tags[one]
        yield Settlement((number, one), may_return)
