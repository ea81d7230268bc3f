"""Follow the server's answer to one command, to know where it ends."""

from collections.abc import Generator
from typing import NamedTuple

from flowtap.monitor.gate.protocols.fields import Fields
from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.mysql.packets import FULL, Can, Message

OK, LOCAL_INFILE, EOF, ERROR = b"\x00", b"\xfb", b"\xfe", b"\xff"
_MORE_RESULTS, _CURSOR_EXISTS = 0x08, 0x40


class Outcome(NamedTuple):
    succeeded: bool
    # Of a prepared statement.
    statement_id: int = 0
    parameters: int = 0


FAILED, SUCCEEDED = Outcome(False), Outcome(True)
# Is sent the server's messages, but for errors, each of which ends any answer.
Answer = Generator[None, Message, Outcome]


def status_of_ok(message: Message) -> int:
    fields = Fields(message.start[1:], "little")
    fields.packed()
    fields.packed()
    return fields.integer(2)


def single(capabilities: int) -> Answer:
    yield
    return SUCCEEDED


def rows(capabilities: int) -> Answer:
    yield from _rows(capabilities)
    return SUCCEEDED


def results(capabilities: int) -> Answer:
    status = _MORE_RESULTS
    while status & _MORE_RESULTS:
        message = yield
        if message.start[:1] == LOCAL_INFILE:
            raise Unreadable("the server asks for a file of the client's")
        if message.start[:1] == OK:
            status = status_of_ok(message)
            continue
        fields = Fields(message.start, "little")
        columns = fields.packed()
        may_skip = capabilities & (Can.CACHE_METADATA | Can.OPTIONAL_METADATA)
        if may_skip and fields and not fields.integer(1):
            columns = 0
        for _ in range(columns):
            yield
        if not capabilities & Can.DEPRECATE_EOF:
            status = _status_of_end((yield), capabilities)
            if status & _CURSOR_EXISTS:
                break
        status = yield from _rows(capabilities)
    return SUCCEEDED


def preparation(capabilities: int) -> Answer:
    fields = Fields((yield).start, "little")
    if fields.take(1) != OK:
        raise Unreadable("the server's answer is not that to a prepared statement")
    statement_id, columns, parameters = (fields.integer(size) for size in (4, 2, 2))
    skips = capabilities & Can.OPTIONAL_METADATA and fields.rest()[3:] == b"\0"
    for count in () if skips else filter(None, (parameters, columns)):
        for _ in range(count + (not capabilities & Can.DEPRECATE_EOF)):
            yield
    return Outcome(True, statement_id, parameters)


def _rows(capabilities: int) -> Generator[None, Message, int]:
    while True:
        message = yield
        # A row that starts so has a field of 16 MiB or more.
        if message.start[:1] == EOF and message.length < FULL:
            return _status_of_end(message, capabilities)


def _status_of_end(message: Message, capabilities: int) -> int:
    if message.start[:1] != EOF:
        raise Unreadable("the server's answer does not end where it should")
    if capabilities & Can.DEPRECATE_EOF:
        return status_of_ok(message)
    return Fields(message.start[3:], "little").integer(2)
