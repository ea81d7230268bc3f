"""Match a server's answers with the messages of a pipeline.

After an error in the extended protocol, the server skips all until the next Sync. So
only its answers tell which statements it has prepared, and which settings it has taken.
"""

from collections import deque
from collections.abc import Callable
from typing import Final

from flowtap.monitor.gate.protocols.findings import UNREAD, Unreadable, malformed

PARSE: Final = ord("P")
BIND: Final = ord("B")
DESCRIBE: Final = ord("D")
EXECUTE: Final = ord("E")
CLOSE: Final = ord("C")
SYNC: Final = ord("S")
QUERY: Final = ord("Q")
COPY_DONE: Final = ord("c")

READY: Final = ord("Z")
ERROR: Final = ord("E")
_COPY_IN: Final = ord("G")
# The answers that end each message of the extended protocol.
_ENDS: Final = {PARSE: b"1", BIND: b"2", DESCRIBE: b"Tn", EXECUTE: b"CIs", CLOSE: b"3"}
_OF_STATEMENTS: Final = b"DHdc"
_TYPES: Final = ord("t")

#: Called with the body of the answer that shows success, or else with None.
Outcome = Callable[[bytes | None], None]


class Answers:
    def __init__(self) -> None:
        self._awaited: deque[tuple[int, Outcome | None]] = deque()
        self.is_skipping = self._is_copying = False
        self._has_lost_sync = self._has_failed = False

    def size(self) -> int:
        return 128 * len(self._awaited)

    def expect(self, kind: int, outcome: Outcome | None = None) -> None:
        if self._is_copying and kind in (SYNC, COPY_DONE):
            self._has_lost_sync |= kind == SYNC
            self._is_copying = kind == SYNC
        elif self.is_skipping and kind != SYNC:
            if outcome is not None:
                outcome(None)
        elif kind != COPY_DONE or self._awaited:
            self.is_skipping = False
            self._awaited.append((kind, outcome))

    def hear(self, kind: int, body: bytes) -> None:
        awaited = self._awaited
        if not awaited:
            if kind != ERROR:
                raise malformed("an answer to no message of PostgreSQL", "server")
            return
        asked, outcome = awaited[0]
        if kind == ERROR:
            self._fail(asked)
        elif kind == _COPY_IN:
            self._begin_copy()
        elif asked in (QUERY, SYNC):
            if kind == READY:
                has_failed, self._has_failed = self._has_failed, False
                self._finish(None if has_failed else body)
        elif kind == _TYPES and asked == DESCRIBE:
            awaited[0] = asked, None
            if outcome is not None:
                outcome(body)
        elif kind in _ENDS[asked]:
            self._finish(body)
        elif asked != EXECUTE or kind not in _OF_STATEMENTS:
            raise malformed("an answer of PostgreSQL that is out of turn", "server")

    def _finish(self, body: bytes | None) -> None:
        outcome = self._awaited.popleft()[1]
        self._has_lost_sync = False
        # The server ignores these outside a copy.
        while self._awaited and self._awaited[0][0] == COPY_DONE:
            self._awaited.popleft()
        if outcome is not None:
            outcome(body)

    def _fail(self, asked: int) -> None:
        if self._has_lost_sync:
            raise Unreadable(
                "a COPY with Sync messages has failed, so later answers cannot be "
                f"matched; send COPY as a simple query, or {UNREAD}"
            )
        self._has_failed, self._is_copying = True, False
        if asked not in (QUERY, SYNC):
            while self._awaited and self._awaited[0][0] != SYNC:
                self._finish(None)
            self.is_skipping = not self._awaited

    def _begin_copy(self) -> None:
        """The server ignores each Sync until the end of the data."""
        awaited = self._awaited
        while len(awaited) > 1 and awaited[1][0] == SYNC:
            del awaited[1]
            self._has_lost_sync = True
        self._is_copying = len(awaited) == 1
        if not self._is_copying:
            if awaited[1][0] != COPY_DONE:
                raise malformed("a message of PostgreSQL within the data of a COPY")
            del awaited[1]
