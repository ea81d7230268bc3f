"""Cut a client's stream into commands. What the server sends is not read.

hiredis reads replies, so it takes forms that a server reads otherwise, and it holds
each value whole. A command has one form, and its values need only be counted off.
"""

import re
from collections.abc import Iterator
from typing import Final

from flowtap.monitor.gate.protocols.findings import UNREAD, Unreadable, malformed
from flowtap.monitor.gate.protocols.proxy import Opening
from flowtap.monitor.gate.protocols.reader import Event, Reader
from flowtap.monitor.gate.protocols.redis.commands import Command, text_of
from flowtap.monitor.gate.protocols.requests import Operation, Request

_LENGTH: Final = re.compile(rb"[*$](0|[1-9][0-9]{0,9})\r\n").fullmatch
# Health checks send these without a client's library.
_INLINE: Final = re.compile(rb"(?:ping|quit)?\r?\n", re.I).fullmatch
_LONGEST_LINE: Final = 16
_KEPT_BYTES: Final = 256
# What goes on until it is taken back.
_LASTING: Final = ("subscribe", "psubscribe", "ssubscribe", "monitor", "sync", "psync")


class RedisSession(Reader):
    def __init__(self) -> None:
        self._opening = Opening()
        self._line = b""
        self._command = Command()
        self._arguments_left = 0
        # Of the present argument, with its line end. 0 between arguments.
        self._bytes_left = 0
        self._kept: bytearray | None = None
        self._lasting: dict[str, set[str]] = {}
        self._lasting_size = 0

    def size(self) -> int:
        kept = 0 if self._kept is None else len(self._kept)
        return self._opening.size() + self._command.size + kept + self._lasting_size

    def under_way(self) -> list[Request]:
        operations = [
            Operation(action, target)
            for action, targets in self._lasting.items()
            for target in targets
        ]
        return [Request(operations, tentative=True)]

    def feed(self, from_client: bool, data: bytes) -> Iterator[Event]:
        if not from_client:
            return
        if not self._opening.is_past:
            data = self._opening.feed(data)
        at = 0
        while at < len(data):
            if not self._bytes_left:
                at = self._length(data, at)
                continue
            at = self._argument(data, at)
            if not (self._bytes_left or self._arguments_left):
                command, self._command = self._command, Command()
                if operations := command.operations():
                    yield Request(operations)
                self._note(command, operations)

    def _length(self, data: bytes, at: int) -> int:
        end = data.find(b"\n", at, at + _LONGEST_LINE) + 1
        line = self._line + data[at : end or at + _LONGEST_LINE]
        if not end and len(line) < _LONGEST_LINE and line[0] != 0x16:
            self._line = line
            return len(data)
        self._line, found = b"", _LENGTH(line)
        if found is None or line[0] != ord("$" if self._arguments_left else "*"):
            if self._arguments_left or not _INLINE(line):
                raise _not_a_command(line)
        elif self._arguments_left:
            length = int(found[1])
            self._arguments_left -= 1
            self._bytes_left = length + 2
            self._kept = bytearray() if length <= self._command.room() else None
        else:
            self._arguments_left = int(found[1])
        return end

    def _argument(self, data: bytes, at: int) -> int:
        left = self._bytes_left
        if left > 2:
            end = min(at + left - 2, len(data))
            if self._kept is not None:
                self._kept += data[at:end]
        else:
            end = min(at + left, len(data))
            if not b"\r\n"[2 - left :].startswith(data[at:end]):
                raise malformed("a Redis argument that is longer than it says")
        self._bytes_left = left - (end - at)
        if not self._bytes_left:
            kept, self._kept = self._kept, None
            self._command.add(None if kept is None else bytes(kept))
        return end

    def _note(self, command: Command, operations: list[Operation]) -> None:
        name = command.name
        if name in _LASTING:
            targets = self._lasting.setdefault(name, set())
            for operation in operations:
                if operation.target not in targets:
                    targets.add(operation.target)
                    self._lasting_size += _KEPT_BYTES + len(operation.target)
        elif name.endswith("unsubscribe"):
            targets = self._lasting.get(name.replace("un", ""), set())
            for target in [text_of(each) for each in command.arguments] or list(
                targets
            ):
                if target in targets:
                    targets.remove(target)
                    self._lasting_size -= _KEPT_BYTES + len(target)


def _not_a_command(line: bytes) -> Unreadable:
    if line[0] == 0x16:
        return Unreadable(
            "TLS where the rules expect plain Redis; "
            f"give its service a tls_key, or {UNREAD}"
        )
    return malformed("what is not a Redis command in the form that libraries send")
