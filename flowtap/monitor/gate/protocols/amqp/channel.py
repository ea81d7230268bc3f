"""Follow one channel of an AMQP connection."""

from collections import deque
from typing import Final, NamedTuple

from flowtap.monitor.gate.protocols.amqp import methods, tables
from flowtap.monitor.gate.protocols.amqp.messages import Content, Message
from flowtap.monitor.gate.protocols.amqp.tables import Table, name, text
from flowtap.monitor.gate.protocols.budget import PORT_BYTES, Meter
from flowtap.monitor.gate.protocols.fields import Fields
from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.reader import Delivery, Event, Settlement
from flowtap.monitor.gate.protocols.requests import Operation, Request, Value

# The target of a declaration that leaves the queue's name to the broker.
SERVER_NAMED: Final = "amq.gen-"
# The target of one that could lead to any queue. Only the pattern * matches it.
ANY_QUEUE: Final = "*"
# While the port holds less, a delivery keeps its values for rules loaded later.
_KEPT_BYTES: Final = PORT_BYTES // 8


class _Source(NamedTuple):
    queue: str
    no_ack: bool


class _Transfer:
    """A message whose frames are coming."""

    def __init__(self, content: Content, exchange: str = "") -> None:
        self.content = content
        self.exchange = exchange
        # Of a delivery to the protected port.
        self.source: _Source | None = None
        self.tag = 0
        self.redelivered = False


class Channel:
    def __init__(self, number: int, is_client: bool, meter: Meter) -> None:
        """``is_client``: the protected port is, so its messages have values."""
        self._number = number
        self._is_client = is_client
        self._meter = meter
        # What an empty name stands for. None while the broker is still to name it.
        self._last_queue: str | None = None
        self._consumers: dict[bytes, _Source] = {}
        # Tags that the client has cancelled, and not used again since.
        self._cancelled: set[bytes] = set()
        # Those that await the broker's answer.
        self._declares: deque[bool] = deque()
        self._consumes: deque[_Source] = deque()
        self._gets: deque[_Source] = deque()
        self._unacknowledged: dict[int, None] = {}
        self._is_transactional = self._is_open = self._client_closes = False
        self.is_closed = False
        self._outgoing: _Transfer | None = None
        self._incoming: _Transfer | None = None

    def size(self) -> int:
        waiting = len(self._declares) + len(self._consumes) + len(self._gets)
        return (
            3072
            + 768 * (len(self._consumers) + len(self._cancelled) + waiting)
            + 96 * len(self._unacknowledged)
            + (0 if self._outgoing is None else self._outgoing.content.size())
            + (0 if self._incoming is None else self._incoming.content.size())
        )

    def subscriptions(self) -> list[str]:
        return [one.queue for one in (*self._consumers.values(), *self._consumes)]

    def method(self, from_client: bool, payload: bytes) -> list[Event]:
        if (self._outgoing if from_client else self._incoming) is not None:
            raise Unreadable("an AMQP method comes in the middle of a message")
        fields = Fields(payload, "big")
        method = fields.integer(4)
        # When both ends close at once, the broker's answer is the last word.
        if method == methods.CHANNEL_CLOSE_OK and not (
            from_client and self._client_closes
        ):
            self.is_closed = True
            return self._settle(0, True, may_return=True)
        if from_client:
            return self._client(method, fields)
        self._broker(method, fields)
        return []

    def content(
        self, from_client: bool, is_header: bool, payload: bytes
    ) -> list[Event]:
        transfer = self._outgoing if from_client else self._incoming
        if transfer is None or is_header != (transfer.content.remaining < 0):
            raise Unreadable("AMQP content comes without its method or header")
        content = transfer.content
        if is_header:
            content.start(payload)
        else:
            content.add(payload)
        if content.remaining:
            return []
        if from_client:
            self._outgoing = None
            return [_publication(transfer.exchange, content)]
        self._incoming = None
        source = transfer.source
        return [] if source is None else [self._delivery(transfer, source)]

    def _delivery(self, transfer: _Transfer, source: _Source) -> Delivery:
        is_kept = self._meter.budget.held < _KEPT_BYTES
        message = Message("deliver", source.queue, transfer.content, 0, is_kept)
        if source.no_ack:
            return Delivery(message, transfer.redelivered, None)
        self._unacknowledged[transfer.tag] = None
        return Delivery(message, transfer.redelivered, self._receipt(transfer.tag))

    def _receipt(self, tag: int) -> int:
        return tag << 16 | self._number

    def _settle(self, tag: int, multiple: bool, may_return: bool) -> list[Event]:
        tags = [tag] if tag in self._unacknowledged and not multiple else []
        if multiple:
            for one in self._unacknowledged:
                if tag and one > tag:
                    break
                tags.append(one)
        for one in tags:
            del self._unacknowledged[one]
        return [Settlement(self._receipt(one), may_return) for one in tags]

    def _client(self, method: int, fields: Fields) -> list[Event]:
        if method == methods.PUBLISH:
            fields.skip(2)
            exchange = _name(fields)
            content = Content(fields.counted(1), self._is_client, self._meter)
            self._outgoing = _Transfer(content, exchange)
        elif method in (methods.ACK, methods.REJECT, methods.NACK):
            tag, bits = fields.integer(8), fields.integer(1)
            is_reject = method == methods.REJECT
            requeues = method != methods.ACK and bits & (1 if is_reject else 2) != 0
            # A transaction's acknowledgements can be rolled back.
            may_return = requeues or self._is_transactional
            return self._settle(tag, not is_reject and bits & 1 != 0, may_return)
        elif method in (methods.RECOVER, methods.RECOVER_ASYNC):
            return self._settle(0, True, may_return=True)
        elif method == methods.CANCEL:
            self._cancelled.add(fields.counted(1))
        elif method == methods.CHANNEL_OPEN:
            if self._is_open:
                raise Unreadable("an AMQP channel is opened before it has closed")
            self._is_open = True
        elif method == methods.CHANNEL_CLOSE:
            self._client_closes = True
        elif method == methods.TX_SELECT:
            self._is_transactional = True
        elif method not in methods.HARMLESS:
            return [Request(self._operations(method, fields))]
        return []

    def _operations(self, method: int, fields: Fields) -> list[Operation]:
        fields.skip(2)
        first = _name(fields)
        if method == methods.EXCHANGE_DECLARE:
            fields.counted(1)
            onward = _onward(
                _arguments(fields.integer(1), fields), "alternate-exchange"
            )
            return [Operation("declare", first), *onward]
        if method == methods.EXCHANGE_DELETE:
            return [Operation("delete", first)]
        if method in (methods.EXCHANGE_BIND, methods.EXCHANGE_UNBIND):
            return [Operation("bind", first), Operation("bind", _name(fields))]
        if method == methods.QUEUE_DECLARE:
            return self._declare(first, fields)
        if method in (methods.QUEUE_BIND, methods.QUEUE_UNBIND):
            queue = self._queue(first)
            return [Operation("bind", queue), Operation("bind", _name(fields))]
        if method == methods.QUEUE_PURGE:
            return [Operation("purge", self._queue(first))]
        if method == methods.QUEUE_DELETE:
            return [Operation("delete", self._queue(first))]
        if method == methods.GET:
            self._gets.append(_Source(self._queue(first), fields.integer(1) & 1 != 0))
            return [Operation("get", self._queue(first))]
        if method == methods.CONSUME:
            self._consume(self._queue(first), fields)
            return [Operation("consume", self._queue(first))]
        raise Unreadable(
            f"the AMQP method {method >> 16}.{method & 0xFFFF} is unknown; "
            "give a client that needs it a tcp rule"
        )

    def _queue(self, given: str) -> str:
        queue = given or self._last_queue
        if queue is None:
            raise Unreadable(
                "a queue has no name, and none was declared before; "
                "wait for the broker to name it"
            )
        return queue

    def _declare(self, queue: str, fields: Fields) -> list[Operation]:
        self._last_queue = queue or None
        bits = fields.integer(1)
        if not bits & 16:
            self._declares.append(not queue)
        arguments = _arguments(bits, fields)
        onward = _onward(
            arguments, "x-dead-letter-exchange", "x-dead-letter-routing-key"
        )
        return [Operation("declare", queue or SERVER_NAMED), *onward]

    def _consume(self, queue: str, fields: Fields) -> None:
        tag, bits = fields.counted(1), fields.integer(1)
        source = _Source(queue, bits & 2 != 0)
        self._cancelled.discard(tag)
        if not bits & 8:
            self._consumes.append(source)
        # Else one queue's messages could be passed off as another's.
        elif not tag or self._consumers.setdefault(tag, source) != source:
            raise Unreadable("a consumer's tag is missing or in use; give it a new one")

    def _broker(self, method: int, fields: Fields) -> None:
        if method == methods.DELIVER:
            self._deliver(self._consumers.get(fields.counted(1)), fields)
        elif method in (methods.GET_OK, methods.GET_EMPTY):
            source = self._gets.popleft() if self._gets else None
            if method == methods.GET_OK:
                self._deliver(source, fields)
        elif method == methods.RETURN:
            self._incoming = _Transfer(Content(b"", False, self._meter))
        elif method == methods.CONSUME_OK and self._consumes:
            self._consumers[fields.counted(1)] = self._consumes.popleft()
        elif method in (methods.CANCEL, methods.CANCEL_OK):
            tag = fields.counted(1)
            # A late answer must not hide a new consumer with the same tag.
            if method == methods.CANCEL or tag in self._cancelled:
                self._cancelled.discard(tag)
                self._consumers.pop(tag, None)
        elif method == methods.QUEUE_DECLARE_OK and self._declares:
            was_unnamed = self._declares.popleft()
            if was_unnamed and not self._declares and self._last_queue is None:
                self._last_queue = _name(fields)

    def _deliver(self, source: _Source | None, fields: Fields) -> None:
        tag, redelivered = fields.integer(8), fields.integer(1) & 1 != 0
        fields.skip(fields.integer(1))
        transfer = _Transfer(Content(fields.counted(1), self._is_client, self._meter))
        transfer.source = source if self._is_client else None
        transfer.tag, transfer.redelivered = tag, redelivered
        self._incoming = transfer


def _name(fields: Fields) -> str:
    return name(text(fields.counted(1)))


def _arguments(bits: int, fields: Fields) -> Table:
    """Of a declaration. The broker ignores those of a passive one."""
    arguments = tables.table(fields.counted(4))
    return {} if bits & 1 else arguments


def _onward(arguments: Table, key: str, routing_key: str = "") -> list[Operation]:
    """Where a declaration has the broker send messages on."""
    if key not in arguments:
        return []
    exchange = arguments[key]
    queue = arguments.get(routing_key) if routing_key else None
    if isinstance(exchange, Value) and exchange.text:
        return [Operation("publish", name(exchange.text))]
    if isinstance(exchange, Value) and isinstance(queue, Value):
        return [Operation("publish", name(queue.text))]
    return [Operation("publish", ANY_QUEUE)]


def _publication(exchange: str, content: Content) -> Request:
    headers = content.headers()
    if exchange:
        return Request([Message("publish", exchange, content, 0, True)])
    # The default exchange routes by name, also to the names in these headers.
    queues = [name(text(content.routing_key))]
    for header in tables.COPIES:
        if isinstance(more := headers.get(header), list):
            queues += [name(value.text) for value in more]
    return Request(
        [Message("publish", one, content, i, True) for i, one in enumerate(queues)]
    )
