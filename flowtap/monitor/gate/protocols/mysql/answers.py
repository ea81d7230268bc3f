"""Follow the server's answers, to know where each ends and whether it is an error."""

from collections import deque
from typing import Final

from flowtap.monitor.gate.protocols.fields import Fields
from flowtap.monitor.gate.protocols.findings import OverLimit, Unreadable
from flowtap.monitor.gate.protocols.mysql import packets
from flowtap.monitor.gate.protocols.mysql.login import Login
from flowtap.monitor.gate.protocols.mysql.packets import EOF, ERROR, FULL, OK

MAX_UNANSWERED: Final = 2**20
# What comes next. An answer starts with one of the first four.
SINGLE: Final = 0
RESULTS: Final = 1
ROWS: Final = 2
PREPARATION: Final = 3
_END_OF_COLUMNS: Final = 4
_RESULT_ROWS: Final = 5
_LAST_DEFINITION: Final = 6
_IDLE: Final = 7

_MORE_RESULTS: Final = 0x08
_CURSOR_EXISTS: Final = 0x40
# So much of a message is looked at.
_START: Final = 256
_PROGRESS: Final = b"\xff\xff\xff"


class Awaited:
    """A command that has no answer yet."""

    def __init__(self, starts: int) -> None:
        self.starts = starts

    def prepared(self, statement_id: int, parameters: int) -> None:
        """The server has prepared its statement."""

    def answered(self, succeeded: bool) -> None:
        """Its answer has ended."""


class Answers:
    def __init__(self, login: Login) -> None:
        self._login = login
        # The command that is being answered, and those after it.
        self._first = Awaited(_IDLE)
        self._others: deque[Awaited] = deque()
        self.count = 0
        self._next = _IDLE
        # Definitions of columns and parameters that come before that.
        self._definitions = 0
        # The start of a packet, or how much of one is still to come.
        self._head = b""
        self._skip = 0
        self._continues = False

    def expect(self, awaited: Awaited) -> None:
        if self.count >= MAX_UNANSWERED:
            raise OverLimit(
                f"over {MAX_UNANSWERED} commands await their answers; "
                "read some before sending more"
            )
        if self.count:
            self._others.append(awaited)
        else:
            self._first, self._next = awaited, awaited.starts
        self.count += 1

    def feed(self, data: bytes) -> None:
        if self._head:
            data, self._head = self._head + data, b""
        at, size = self._skip, len(data)
        while at + 4 <= size:
            length = data[at] | data[at + 1] << 8 | data[at + 2] << 16
            start = at + 4
            if not self._continues:
                end = start + (length if length < _START else _START)
                if end > size:
                    break
                first = data[start] if length else -1
                if self._next != _RESULT_ROWS or self._definitions or first >= EOF:
                    self._message(data, start, end, first, length)
            self._continues = length == FULL
            at = start + length
        if at < size:
            self._head = data[at:]
        self._skip = at - size if at > size else 0

    def _message(self, data: bytes, at: int, end: int, first: int, length: int) -> None:
        comes = self._next
        if not self._login.is_done:
            self._login.server(data[at:end])
        elif first == ERROR:
            # With nothing awaited, it is the server's goodbye.
            if self.count and not data[at:end].startswith(_PROGRESS):
                self._finish(False)
        elif self._definitions:
            self._definitions -= 1
        elif comes == RESULTS:
            self._result(data, at, end, first)
        elif comes in (_RESULT_ROWS, ROWS):
            # A row that starts so has a field of 16 MiB or more.
            if first == EOF and length < FULL:
                status = self._status_of_end(data, at, end)
                self._go_on(status if comes == _RESULT_ROWS else 0)
        elif comes == _END_OF_COLUMNS:
            if first != EOF:
                raise Unreadable("the server's answer does not end where it should")
            self._next = _RESULT_ROWS
            if self._status_of_end(data, at, end) & _CURSOR_EXISTS:
                self._finish(True)
        elif comes == PREPARATION:
            self._preparation(Fields(data[at:end], "little"))
        elif comes == _IDLE:
            raise Unreadable("the server answers when nothing was asked")
        else:
            self._finish(True)

    def _result(self, data: bytes, at: int, end: int, first: int) -> None:
        if first == OK:
            self._go_on(packets.status_of_ok(data, at, end))
            return
        if first == packets.LOCAL_INFILE:
            raise Unreadable("the server asks for a file of the client's")
        can, columns = self._login.capabilities, first
        if 0 < first < packets.LOCAL_INFILE:
            at += 1
        elif first == 0xFC:
            columns, at = packets.status_at(data, at + 1, end), at + 3
        else:
            raise Unreadable("the server's answer has no number of columns")
        may_skip = can & (packets.CACHE_METADATA | packets.OPTIONAL_METADATA)
        self._definitions = 0 if may_skip and at < end and not data[at] else columns
        self._next = _RESULT_ROWS if can & packets.DEPRECATE_EOF else _END_OF_COLUMNS

    def _preparation(self, fields: Fields) -> None:
        if fields.integer(1) != OK:
            raise Unreadable("the server's answer is not that to a prepared statement")
        can, statement_id = self._login.capabilities, fields.integer(4)
        columns, parameters = fields.integer(2), fields.integer(2)
        self._first.prepared(statement_id, parameters)
        count = columns + parameters
        if not can & packets.DEPRECATE_EOF:
            count += bool(columns) + bool(parameters)
        if not count or (
            can & packets.OPTIONAL_METADATA and fields.rest()[3:] == b"\0"
        ):
            self._finish(True)
        else:
            self._definitions, self._next = count - 1, _LAST_DEFINITION

    def _status_of_end(self, data: bytes, at: int, end: int) -> int:
        if self._login.capabilities & packets.DEPRECATE_EOF:
            return packets.status_of_ok(data, at, end)
        return packets.status_at(data, at + 3, end)

    def _go_on(self, status: int) -> None:
        if status & _MORE_RESULTS:
            self._next = RESULTS
        else:
            self._finish(True)

    def _finish(self, succeeded: bool) -> None:
        self._first.answered(succeeded)
        self.count -= 1
        self._definitions, self._next = 0, _IDLE
        if self.count:
            self._first = self._others.popleft()
            self._next = self._first.starts
