"""Follow both directions of a MySQL connection, whose commands may be pipelined."""

import enum
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from flowtap.monitor.gate.protocols.budget import MESSAGE_SECONDS, Meter
from flowtap.monitor.gate.protocols.fields import Fields
from flowtap.monitor.gate.protocols.findings import OverLimit, Unreadable
from flowtap.monitor.gate.protocols.mysql import answers, context, parameters
from flowtap.monitor.gate.protocols.mysql.answers import Answer, Outcome
from flowtap.monitor.gate.protocols.mysql.context import Contexts, Statement
from flowtap.monitor.gate.protocols.mysql.login import Login
from flowtap.monitor.gate.protocols.mysql.packets import Can, Message, Packets
from flowtap.monitor.gate.protocols.requests import Operation, Request
from flowtap.monitor.gate.protocols.sql import literals, plans
from flowtap.monitor.gate.protocols.sql.effects import Change

MAX_STATEMENT = 2**20
MAX_UNANSWERED = 16384
# Longer long data passes, but is no value for an integrity rule.
MAX_LONG_VALUE = 4096
# In MariaDB, the statement that was prepared last.
_LAST = 0xFFFFFFFF
_PROGRESS = b"\xff\xff\xff"
_HAS_PARAMETER_COUNT = 8
_SECONDS_PER_PARAMETER = 2e-6


class Command(enum.IntEnum):
    QUIT = 1
    INIT_DB = 2
    QUERY = 3
    FIELD_LIST = 4
    STATISTICS = 9
    PING = 14
    CHANGE_USER = 17
    PREPARE = 22
    EXECUTE = 23
    LONG_DATA = 24
    CLOSE = 25
    RESET = 26
    SET_OPTION = 27
    FETCH = 28
    RESET_CONNECTION = 31
    BULK_EXECUTE = 250


@dataclass(slots=True)
class _Prepared:
    # None if it could not be read, and audit mode let it pass.
    statement: Statement | None
    size: int
    types: Sequence[int] | None = None
    long_data: dict[int, bytes | None] = field(default_factory=dict)


@dataclass(slots=True)
class _Awaited:
    answer: Answer
    # The contexts that the command leads through, if it changes any.
    steps: Sequence[Contexts]
    prepared: _Prepared | None
    # If it fails, it has changed nothing.
    is_atomic: bool


class MysqlSession:
    def __init__(self, meter: Meter, cache: plans.Plans) -> None:
        self._meter = meter
        self._plans = cache
        self._from_client = Packets(MAX_STATEMENT)
        self._from_server = Packets(256)
        self._login = Login()
        self._contexts: Contexts = frozenset()
        self._awaited: deque[_Awaited] = deque()
        self._prepared: dict[int, _Prepared] = {}
        self._last: _Prepared | None = None
        self._changes = 0
        self._size = 0

    def size(self) -> int:
        return self._size + len(self._from_client.start) + 1024 * len(self._awaited)

    def feed(self, from_client: bool, data: bytes) -> Iterator[Request]:
        if not from_client:
            for message in self._from_server.feed(data):
                self._meter.work(MESSAGE_SECONDS)
                self._server(message)
            return
        for message in self._from_client.feed(data):
            self._meter.work(MESSAGE_SECONDS)
            if not self._login.is_done:
                self._login.client(message)
            elif request := self._command(message):
                yield request
        # Other protocols would look like the start of a long message for ever.
        if not self._login.is_done and self._from_client.length > 65536:
            raise Unreadable("the client does not speak MySQL")

    def _server(self, message: Message) -> None:
        if not self._login.is_done:
            self._login.server(message)
            self._contexts = frozenset([self._login.context])
        elif message.start[:1] == answers.ERROR:
            # With nothing awaited, it is the server's goodbye.
            if self._awaited and not message.start.startswith(_PROGRESS):
                self._answered(answers.FAILED)
        elif not self._awaited:
            raise Unreadable("the server answers when nothing was asked")
        else:
            try:
                self._awaited[0].answer.send(message)
            except StopIteration as end:
                self._answered(end.value)

    def _await(
        self,
        kind: Callable[[int], Answer],
        steps: Sequence[Contexts] = (),
        prepared: _Prepared | None = None,
    ) -> None:
        answer = kind(self._login.capabilities)
        next(answer)
        if len(steps) > 1:
            self._contexts = context.merged(*steps)
            self._changes += 1
        self._awaited.append(_Awaited(answer, steps, prepared, kind is answers.single))

    def _answered(self, outcome: Outcome) -> None:
        awaited = self._awaited.popleft()
        if len(awaited.steps) > 1:
            self._changes -= 1
            # A later change was worked out from all that this one could lead to.
            if not self._changes and outcome.succeeded:
                self._contexts = awaited.steps[-1]
            elif not self._changes and awaited.is_atomic:
                self._contexts = awaited.steps[0]
        if prepared := awaited.prepared:
            statement = prepared.statement
            if not outcome.succeeded:
                self._size -= prepared.size
                self._last = None if self._last is prepared else self._last
            elif statement and statement.text.parameters != outcome.parameters:
                raise Unreadable("the server counts other parameters than the monitor")
            else:
                self._prepared[outcome.statement_id] = prepared

    def _command(self, message: Message) -> Request | None:
        if message.sequence:
            raise Unreadable("the client sends data where a command belongs")
        if len(self._awaited) >= MAX_UNANSWERED:
            raise OverLimit(f"over {MAX_UNANSWERED} commands await their answers")
        fields = Fields(message.start, "little")
        command = fields.integer(1)
        if command in (Command.QUERY, Command.PREPARE):
            return self._statement(command, fields, message)
        if command in (Command.EXECUTE, Command.BULK_EXECUTE):
            self._await(answers.results)
            return self._execute(command, fields, message)
        if command == Command.LONG_DATA:
            self._long_data(fields, message)
        elif command == Command.CLOSE:
            self._close(fields.integer(4))
        elif command == Command.RESET:
            self._await(answers.single)
            self._drop_long_data(self._find(fields.integer(4)))
        elif command == Command.FETCH:
            self._await(answers.rows)
        elif command == Command.FIELD_LIST:
            self._await(answers.rows)
            return Request([Operation("select", "information_schema.columns")])
        elif command in (Command.PING, Command.STATISTICS, Command.SET_OPTION):
            self._await(answers.single)
        elif command == Command.INIT_DB:
            self._change(database=context.database_name(fields.rest()))
        elif command in (Command.RESET_CONNECTION, Command.CHANGE_USER):
            self._start_afresh(command, fields)
        elif command != Command.QUIT:
            raise Unreadable(f"no rule can allow the MySQL command {command}")
        return None

    def _change(self, **changes: str | None) -> None:
        after = frozenset(
            one._replace(**changes)  # type: ignore[arg-type]
            for one in self._contexts
        )
        self._await(answers.single, [self._contexts, after])

    def _start_afresh(self, command: int, fields: Fields) -> None:
        if command == Command.CHANGE_USER and self._awaited:
            raise Unreadable("the user is changed before the server has answered")
        if any(awaited.prepared for awaited in self._awaited):
            raise Unreadable("the session is reset while a statement is prepared")
        self._prepared.clear()
        self._last, self._size = None, 0
        if command == Command.CHANGE_USER:
            self._login.change_user(fields)
        else:
            self._change(codec=self._login.context.codec)

    def _statement(self, command: int, fields: Fields, message: Message) -> Request:
        prepares = command == Command.PREPARE
        statement, steps = None, [self._contexts]
        request = Request((), tentative=prepares)
        try:
            _check_length(message)
            if not prepares and self._login.capabilities & Can.QUERY_ATTRIBUTES:
                count = fields.packed()
                fields.packed()
                if count:
                    self._parameters(fields, count, _Prepared(None, 0))
            text = literals.split(fields.rest(), self._login.quoting, self._meter)
            plan = self._plans.of(text.skeleton, self._meter)
            if prepares and any(isinstance(effect, Change) for _, effect in plan):
                raise Unreadable("USE, SET NAMES and SET sql_mode may not be prepared")
            read = Statement(text, plan, self._login.quoting, self._contexts)
            request.operations, steps = read.run()
            statement = read
        except Unreadable as problem:
            request.problem = problem
        if prepares:
            size = 1024 + 2 * message.length
            if statement:
                size += plans.size(text.skeleton, plan) + 128 * text.parameters
                size += 64 * len(text.values)
            self._size += size
            self._last = _Prepared(statement, size)
            self._await(answers.preparation, prepared=self._last)
        else:
            self._await(answers.results, steps)
        return request

    def _find(self, statement_id: int) -> _Prepared:
        found = (
            self._last if statement_id == _LAST else self._prepared.get(statement_id)
        )
        if found is None:
            raise Unreadable("the client uses a statement that was not prepared")
        return found

    def _close(self, statement_id: int) -> None:
        if prepared := self._prepared.pop(statement_id, None):
            self._drop_long_data(prepared)
            self._size -= prepared.size
            self._last = None if self._last is prepared else self._last

    def _long_data(self, fields: Fields, message: Message) -> None:
        prepared, index = self._find(fields.integer(4)), fields.integer(2)
        if prepared.statement and index >= prepared.statement.text.parameters:
            raise Unreadable("long data is sent for a parameter that does not exist")
        self._size += 0 if index in prepared.long_data else MAX_LONG_VALUE
        before = prepared.long_data.get(index, b"")
        if before is None or len(before) + message.length > MAX_LONG_VALUE:
            prepared.long_data[index] = None
        else:
            prepared.long_data[index] = before + fields.rest()

    def _drop_long_data(self, prepared: _Prepared) -> None:
        self._size -= MAX_LONG_VALUE * len(prepared.long_data)
        prepared.long_data = {}

    def _execute(self, command: int, fields: Fields, message: Message) -> Request:
        request = Request(())
        try:
            prepared = self._find(fields.integer(4))
            if prepared.statement is None:
                raise Unreadable("the client runs a statement that could not be read")
            _check_length(message)
            bound: list[parameters.Bound] = []
            if command == Command.BULK_EXECUTE:
                request.is_repeated = True
                prepared.types = None
            else:
                flags, count = fields.integer(1), prepared.statement.text.parameters
                fields.take(4)
                if self._login.capabilities & Can.QUERY_ATTRIBUTES and (
                    count or flags & _HAS_PARAMETER_COUNT
                ):
                    count = fields.packed()
                bound = self._parameters(fields, count, prepared) if count else []
            self._drop_long_data(prepared)
            request.operations, _ = prepared.statement.run(bound, self._contexts)
        except Unreadable as problem:
            request.problem = problem
        return request

    def _parameters(
        self, fields: Fields, count: int, prepared: _Prepared
    ) -> list[parameters.Bound]:
        if count > 32:
            self._meter.work(min(count, 65535) * _SECONDS_PER_PARAMETER)
        if count > 65535:
            raise OverLimit("a statement has over 65535 parameters")
        are_named = bool(self._login.capabilities & Can.QUERY_ATTRIBUTES)
        types, bound = parameters.read(
            fields, count, are_named, prepared.types, prepared.long_data
        )
        if types is None and prepared.statement is None:
            raise Unreadable("a query's attributes have no types")
        # A server that refuses long data for its size never reads the new types.
        is_sure = None not in prepared.long_data.values() or types == prepared.types
        prepared.types = types if is_sure else None
        return bound


def _check_length(message: Message) -> None:
    if message.length > MAX_STATEMENT:
        raise OverLimit(f"the statement is over {MAX_STATEMENT} bytes")
