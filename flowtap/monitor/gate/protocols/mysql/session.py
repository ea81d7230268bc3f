"""Follow both directions of a MySQL connection, whose commands may be pipelined."""

from collections.abc import Iterable, Iterator
from typing import Final

from flowtap.monitor.gate.protocols.fields import Fields
from flowtap.monitor.gate.protocols.findings import (
    Encrypted,
    OverLimit,
    Unreadable,
    encrypted,
)
from flowtap.monitor.gate.protocols.mysql import answers, packets
from flowtap.monitor.gate.protocols.mysql.answers import Answers, Awaited
from flowtap.monitor.gate.protocols.mysql.context import Context, database_name
from flowtap.monitor.gate.protocols.mysql.login import NOT_MYSQL, TLS_REQUEST, Login
from flowtap.monitor.gate.protocols.mysql.packets import Message, Packets
from flowtap.monitor.gate.protocols.mysql.parameters import UNKNOWN, Bound, Parameters
from flowtap.monitor.gate.protocols.mysql.state import Prepared, State
from flowtap.monitor.gate.protocols.mysql.statement import Run, Statement
from flowtap.monitor.gate.protocols.mysql.threads import Threads
from flowtap.monitor.gate.protocols.proxy import Opening
from flowtap.monitor.gate.protocols.reader import Event, Reader
from flowtap.monitor.gate.protocols.requests import Operation, Request
from flowtap.monitor.gate.protocols.sql.plans import MAX_STATEMENT, MAX_WORK, Plans

_QUIT: Final = 1
_INIT_DB: Final = 2
_QUERY: Final = 3
_FIELD_LIST: Final = 4
_STATISTICS: Final = 9
_PROCESS_KILL: Final = 12
_PING: Final = 14
_CHANGE_USER: Final = 17
_PREPARE: Final = 22
_EXECUTE: Final = 23
_LONG_DATA: Final = 24
_CLOSE: Final = 25
_RESET: Final = 26
_SET_OPTION: Final = 27
_FETCH: Final = 28
_RESET_CONNECTION: Final = 31
_BULK_EXECUTE: Final = 250

_HAS_PARAMETER_COUNT: Final = 8
# A statement's own length is limited, so there is room for what comes before it.
_KEPT: Final = MAX_STATEMENT + 4096
_SINGLE: Final = Awaited(answers.SINGLE)
_RESULTS: Final = Awaited(answers.RESULTS)
_ROWS: Final = Awaited(answers.ROWS)


class MysqlSession(Reader):
    def __init__(self, plans: Plans, threads: Threads) -> None:
        self._plans = plans
        self._threads = threads
        self._opening = Opening()
        self._login = Login()
        self._packets = Packets(_KEPT)
        self._answers = Answers(self._login)
        self._state = State(self._login.context)
        self._work = 0
        self._first_bytes = TLS_REQUEST

    def size(self) -> int:
        return self._state.size + self._packets.size() + 16 * self._answers.count

    def close(self) -> None:
        self._threads.leave()

    def feed(self, from_client: bool, data: bytes) -> Iterable[Event]:
        login = self._login
        if not from_client:
            was_done = login.is_done
            self._answers.feed(data)
            if login.is_done and not was_done:
                self._state = State(login.context)
                self._threads.enter(login.thread)
            return ()
        if not self._opening.is_past:
            data = self._opening.feed(data)
        self._work = 0
        if self._first_bytes:
            return self._first(data)
        messages = self._packets.feed(data)
        if len(messages) != 1 or not login.is_done:
            return self._several(messages)
        request = self._command(messages[0])
        return [] if request is None else [request]

    def _first(self, data: bytes) -> Iterator[Event]:
        first, rest = data[: self._first_bytes], data[self._first_bytes :]
        self._first_bytes -= len(first)
        try:
            yield from self._several(self._packets.feed(first))
        except Encrypted:
            raise encrypted(len(rest)) from None
        yield from self._several(self._packets.feed(rest))

    def _several(self, messages: list[Message]) -> Iterator[Event]:
        for message in messages:
            if not self._login.is_done:
                self._login.client(message)
            elif (request := self._command(message)) is not None:
                yield request
        # Other protocols would look like the start of a long message for ever.
        if not self._login.is_done and self._packets.length > 65536:
            raise Unreadable(NOT_MYSQL)

    def _command(self, message: Message) -> Request | None:
        if message.sequence or not message.length:
            raise Unreadable("the client sends data where a command belongs")
        fields, state = Fields(message.start, "little"), self._state
        command = fields.integer(1)
        if command == _QUERY:
            return self._query(fields, message)
        if command in (_EXECUTE, _BULK_EXECUTE):
            return self._execute(fields, message, command == _BULK_EXECUTE)
        if command == _PREPARE:
            return self._prepare(fields, message)
        if command == _LONG_DATA:
            prepared, index = state.find(fields.integer(4)), fields.integer(2)
            prepared.add_long_data(index, fields.rest())
        elif command == _CLOSE:
            state.close(fields.integer(4))
        elif command == _RESET:
            self._answers.expect(_SINGLE)
            state.find(fields.integer(4)).drop_long_data()
        elif command == _FETCH:
            self._answers.expect(_ROWS)
        elif command == _FIELD_LIST:
            self._answers.expect(_ROWS)
            return Request([Operation("select", "information_schema.columns")])
        elif command in (_PING, _STATISTICS, _SET_OPTION):
            self._answers.expect(_SINGLE)
        elif command == _PROCESS_KILL:
            self._threads.check(str(fields.integer(4)))
            self._answers.expect(_SINGLE)
        elif command == _INIT_DB:
            name = database_name(fields.rest(), state.contexts.codec)
            self._change(
                {Context(name, c.codec, c.dialect) for c in state.contexts.each}
            )
        elif command == _RESET_CONNECTION:
            state.forget_statements()
            _, codec, dialect = self._login.context
            self._change({Context(d, codec, dialect) for d in state.contexts.databases})
        elif command == _CHANGE_USER:
            if self._answers.count:
                raise Unreadable("the user is changed before the server has answered")
            self._login.change_user(fields)
        elif command != _QUIT:
            raise Unreadable(
                f"no rule can allow the MySQL command {command}; "
                "give a client that replicates or administers the server a tcp rule"
            )
        return None

    def _change(self, after: set[Context]) -> None:
        self._answers.expect(self._state.change(answers.SINGLE, after, after))

    def _query(self, fields: Fields, message: Message) -> Request:
        try:
            if self._login.capabilities & packets.QUERY_ATTRIBUTES:
                _skip_attributes(fields)
            return Request(self._run(self._read(fields, message), UNKNOWN))
        except Unreadable as problem:
            return self._refused(problem)

    def _read(self, fields: Fields, message: Message) -> Statement:
        sql = fields.rest()
        if len(sql) > MAX_STATEMENT or message.length > _KEPT:
            raise OverLimit(
                f"the statement is over {MAX_STATEMENT} bytes; send smaller batches, "
                "or bind large values to a prepared statement"
            )
        return Statement(sql, self._state.contexts, self._plans)

    def _refused(self, problem: Unreadable) -> Request:
        """Audit mode lets it pass, so it will be answered."""
        self._answers.expect(_RESULTS)
        return Request((), problem=problem)

    def _run(self, statement: Statement, bound: Bound) -> list[Operation]:
        now = self._state.contexts
        self._count(statement)
        if not statement.plan.has_changes:
            self._answers.expect(_RESULTS)
            return statement.operations(bound, now)
        run = Run(statement, now, self._login.context, self._threads)
        run.follow(bound)
        changes = self._state.change(answers.RESULTS, run.passed, run.after.each)
        self._answers.expect(changes)
        return run.operations

    def _count(self, statement: Statement) -> None:
        contexts = len(statement.contexts.each) + len(self._state.contexts.each) - 1
        self._work += statement.work() * contexts
        if self._work > MAX_WORK:
            raise OverLimit(
                f"the client uses tables over {MAX_WORK} times at once; "
                "send smaller batches"
            )

    def _prepare(self, fields: Fields, message: Message) -> Request:
        statement: Statement | None = None
        count = 0
        try:
            read = self._read(fields, message)
            count = read.prepare()
            self._count(read)
            request = Request(read.operations(UNKNOWN, read.contexts), tentative=True)
            statement = read
        except Unreadable as problem:
            request = Request((), tentative=True, problem=problem)
        self._answers.expect(Prepared(self._state, statement, count))
        return request

    def _execute(self, fields: Fields, message: Message, is_bulk: bool) -> Request:
        try:
            prepared = self._state.find(fields.integer(4))
            statement, bound = prepared.statement, UNKNOWN
            if statement is None:
                raise Unreadable("the client runs a statement that could not be read")
            # The server reads it again when one of its tables has been altered.
            statement.check(self._state.contexts)
            if is_bulk or message.length > _KEPT:
                prepared.parameters.types = None
            else:
                bound = self._bind(fields, prepared)
            prepared.drop_long_data()
            return Request(self._run(statement, bound), is_repeated=is_bulk)
        except Unreadable as problem:
            return self._refused(problem)

    def _bind(self, fields: Fields, prepared: Prepared) -> Bound:
        flags, count = fields.integer(1), prepared.count
        fields.integer(4)
        are_named = self._login.capabilities & packets.QUERY_ATTRIBUTES != 0
        if are_named and (count or flags & _HAS_PARAMETER_COUNT):
            count = fields.packed()
        return prepared.parameters.read(fields, count, are_named) if count else UNKNOWN


def _skip_attributes(fields: Fields) -> None:
    count = fields.packed()
    fields.packed()
    if count and Parameters().read(fields, count, True) is UNKNOWN:
        raise Unreadable("a query's attributes have no types")
