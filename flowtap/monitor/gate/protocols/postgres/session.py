"""Follow both directions of a connection, whose messages may be pipelined."""

from collections.abc import Iterable, Iterator
from typing import Final

from flowtap.monitor.gate.protocols.fields import Fields
from flowtap.monitor.gate.protocols.findings import (
    UNREAD,
    OverLimit,
    Unreadable,
    encrypted,
    malformed,
)
from flowtap.monitor.gate.protocols.postgres import answers as a
from flowtap.monitor.gate.protocols.postgres import startup
from flowtap.monitor.gate.protocols.postgres.answers import Answers, Outcome
from flowtap.monitor.gate.protocols.postgres.messages import OPENING, Messages
from flowtap.monitor.gate.protocols.postgres.prepared import Prepared
from flowtap.monitor.gate.protocols.postgres.settings import Settings
from flowtap.monitor.gate.protocols.postgres.statement import Run, Statement
from flowtap.monitor.gate.protocols.proxy import Opening
from flowtap.monitor.gate.protocols.reader import Event, Reader
from flowtap.monitor.gate.protocols.requests import Request
from flowtap.monitor.gate.protocols.sql.plans import MAX_STATEMENT, MAX_WORK, Plans
from flowtap.monitor.gate.protocols.sql.postgres.tokens import NAME_BYTES

# A statement's own length is limited, so there is room for what is around it.
_KEPT: Final = MAX_STATEMENT + (264 << 10)
# A password, a flush, the end, and the data of a COPY.
_UNANSWERED: Final = b"pHXd"
# A notice and a notification.
_UNASKED: Final = b"NA"
_SETTING: Final = ord("S")


class PostgresSession(Reader):
    def __init__(self, plans: Plans) -> None:
        self._plans = plans
        self._opening = Opening()
        self._of_client = Messages("client", b"\0QPBDCE", _KEPT)
        self._of_client.is_opening = True
        self._of_server = Messages("server", b"SZt", _KEPT)
        self._settings, self._answers = Settings(), Answers()
        self._prepared = Prepared()
        self._has_offered = self._is_logged_in = False
        self._work = 0
        # The last run, its portal, and whether the server has been told to do it.
        self._run: Run | None = None
        self._portal = b""
        self._is_executed = False

    def size(self) -> int:
        size = self._of_client.size() + self._of_server.size()
        return size + self._prepared.size + self._answers.size()

    def feed(self, from_client: bool, data: bytes) -> Iterable[Event]:
        if from_client:
            return self._requests(data)
        if self._has_offered and data:
            self._has_offered, answer, data = False, data[:1], data[1:]
            if answer == b"S":
                raise encrypted(len(data))
            if answer != b"N":
                raise Unreadable(
                    "the server encrypts with GSSAPI; give the client "
                    f"gssencmode=disable, or {UNREAD}"
                )
        messages, at = self._of_server, 0
        while at < len(data):
            at = messages.cut(data, at)
            if messages.is_whole:
                self._hear(messages.kind, messages.body)
        return ()

    def _hear(self, kind: int, body: bytes) -> None:
        if kind == _SETTING:
            name, _, value = body.decode("latin-1").rstrip("\0").partition("\0")
            self._settings.hear(name, value)
        elif not self._is_logged_in:
            self._is_logged_in = kind == a.READY
        elif kind not in _UNASKED:
            self._answers.hear(kind, body)

    def _requests(self, data: bytes) -> Iterator[Event]:
        if not self._opening.is_past:
            data = self._opening.feed(data)
        messages, at, self._work = self._of_client, 0, 0
        while at < len(data):
            if self._has_offered:
                raise malformed("bytes behind an unanswered request for encryption")
            at = messages.cut(data, at)
            if messages.is_whole and (request := self._message(messages)) is not None:
                yield request

    def _message(self, message: Messages) -> Request | None:
        kind, fields = message.kind, Fields(message.body, "big")
        message.body = b""
        if kind == a.QUERY:
            return self._query(fields)
        if kind == a.BIND:
            return self._bind(fields, message.length <= _KEPT)
        if kind == a.PARSE:
            return self._parse(fields)
        if kind == a.EXECUTE:
            self._is_executed = _name(fields) == self._portal
            self._answers.expect(kind)
        elif kind == a.SYNC:
            self._prepared.sync()
            self._answers.expect(kind, self._confirmation())
        elif kind == a.DESCRIBE or kind == a.CLOSE:
            self._about(kind, fields.take(1) == b"S", _name(fields))
        elif kind in b"cf":
            self._answers.expect(a.COPY_DONE)
        elif kind == OPENING and message.is_opening:
            return self._open(fields)
        elif kind not in _UNANSWERED:
            raise Unreadable(
                f"no rule can allow PostgreSQL's message {chr(kind)!a}, such as a call "
                f"for a large object; {UNREAD}"
            )
        return None

    def _open(self, fields: Fields) -> Request | None:
        version = fields.integer(4)
        self._has_offered = version in startup.OFFERS
        if self._has_offered or version == startup.CANCEL:
            return None
        self._of_client.is_opening = False
        needed = startup.log_in(version, fields, self._settings)
        return Request(needed) if needed else None

    def _statement(self, fields: Fields) -> Statement:
        if fields.find(b"\0", MAX_STATEMENT + 1) < 0:
            raise OverLimit(
                f"the SQL is over {MAX_STATEMENT} bytes; send less at once, or send "
                "the values as parameters"
            )
        return Statement(fields.terminated(), self._settings, self._plans)

    def _query(self, fields: Fields) -> Request | None:
        request = self._start(self._statement(fields), b"")
        self._is_executed = True
        self._answers.expect(a.QUERY, self._confirmation())
        return request

    def _parse(self, fields: Fields) -> Request | None:
        name, statement = _name(fields), self._statement(fields)
        statement.types = [fields.integer(4) for _ in range(fields.integer(2))]
        statement.size += 40 * len(statement.types)
        self._answers.expect(a.PARSE, self._prepared.add(name, statement))
        needed = Run(statement, self._settings, b"").operations(has_effect=False)
        return Request(needed, tentative=True) if needed else None

    def _bind(self, fields: Fields, is_whole: bool) -> Request | None:
        """The server may run a function as it plans, so this counts as the run."""
        self._portal, name = _name(fields), _name(fields)
        self._answers.expect(a.BIND)
        if self._answers.is_skipping:
            return None
        self._is_executed = False
        statement = self._prepared.require(name)
        return self._start(statement, fields.rest() if is_whole else b"")

    def _start(self, statement: Statement, bind: bytes) -> Request | None:
        effects = len(statement.plan.effects)
        self._work += effects * len(self._settings.schemas)
        if self._work > MAX_WORK:
            raise OverLimit("too many statements are run at once; send fewer together")
        run = Run(statement, self._settings, bind)
        needed = run.operations(has_effect=True)
        self._run = None if run.path is None else run
        for name in run.closes:
            if name:
                self._prepared.close(name.encode())
            else:
                self._prepared.close_all()
        return Request(needed) if needed else None

    def _about(self, kind: int, is_statement: bool, name: bytes) -> None:
        outcome: Outcome | None = None
        if is_statement and kind == a.DESCRIBE:
            outcome = self._prepared.describe(name)
        elif is_statement:
            self._prepared.close(name)
        self._answers.expect(kind, outcome)

    def _confirmation(self) -> Outcome | None:
        """A new search path counts alone once it is committed, if none has followed."""
        run = self._run
        if run is None or not self._is_executed:
            return None
        self._is_executed, self._portal = False, b"\0"

        def confirm(status: bytes | None) -> None:
            if status == b"I" and self._run is run and run.path is not None:
                self._settings.search(run.path)

        return confirm


def _name(fields: Fields) -> bytes:
    name = fields.terminated()
    # In another encoding, the server could take two such names for one.
    if not name.isascii():
        raise malformed("a statement or portal whose name is not ASCII")
    return name[:NAME_BYTES]
