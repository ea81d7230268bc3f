"""What a session keeps between commands, and how the server's answers settle it."""

from typing import Final

from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.mysql import answers
from flowtap.monitor.gate.protocols.mysql.answers import Awaited
from flowtap.monitor.gate.protocols.mysql.context import Context, Contexts
from flowtap.monitor.gate.protocols.mysql.parameters import MAX_LONG_VALUE, Parameters
from flowtap.monitor.gate.protocols.mysql.statement import Statement

# In MariaDB, the statement that was prepared last.
_LAST: Final = 0xFFFFFFFF
_CHANGE_BYTES: Final = 2048


class State:
    def __init__(self, context: Context) -> None:
        self.contexts = Contexts({context})
        self.prepared: dict[int, Prepared] = {}
        self.last: Prepared | None = None
        # How many of each await their answers.
        self.changes = 0
        self.preparations = 0
        # About the bytes that it holds.
        self.size = 0

    def change(self, starts: int, passed: set[Context], after: set[Context]) -> Awaited:
        """A command leads through some contexts, and to others if it succeeds."""
        change = _Change(self, starts, Contexts(after))
        self.contexts = Contexts(self.contexts.each | passed)
        self.changes += 1
        self.size += _CHANGE_BYTES
        return change

    def find(self, statement_id: int) -> "Prepared":
        found = self.last if statement_id == _LAST else self.prepared.get(statement_id)
        if found is None:
            raise Unreadable("the client uses a statement that was not prepared")
        return found

    def close(self, statement_id: int) -> None:
        if (prepared := self.prepared.pop(statement_id, None)) is not None:
            prepared.forget()

    def forget_statements(self) -> None:
        if self.preparations:
            raise Unreadable("the session is reset while a statement is prepared")
        for statement_id in list(self.prepared):
            self.close(statement_id)


class _Change(Awaited):
    def __init__(self, state: State, starts: int, after: Contexts) -> None:
        super().__init__(starts)
        self._state = state
        self._before = state.contexts
        self._after = after

    def answered(self, succeeded: bool) -> None:
        state = self._state
        state.changes -= 1
        state.size -= _CHANGE_BYTES
        # A later change was worked out from all that this one could lead to.
        if not state.changes and succeeded:
            state.contexts = self._after
        # Only SQL can fail halfway.
        elif not state.changes and self.starts == answers.SINGLE:
            state.contexts = self._before


class Prepared(Awaited):
    def __init__(self, state: State, statement: Statement | None, count: int) -> None:
        super().__init__(answers.PREPARATION)
        # None if it could not be read, and audit mode let it pass.
        self.statement = statement
        self.count = count
        self.parameters = Parameters()
        self._state = state
        self._size = 1024 + 128 * count
        if statement is not None:
            self._size += statement.plan.size + 2 * len(statement.sql)
            self._size += 48 * len(statement.values)
        state.size += self._size
        state.preparations += 1
        state.last = self

    def prepared(self, statement_id: int, parameters: int) -> None:
        if self.statement is not None and parameters != self.count:
            raise Unreadable("the server counts other parameters than the monitor")
        self._state.close(statement_id)
        self._state.prepared[statement_id] = self

    def answered(self, succeeded: bool) -> None:
        self._state.preparations -= 1
        if not succeeded:
            self.forget()

    def forget(self) -> None:
        self.drop_long_data()
        self._state.size -= self._size
        self._size = 0
        if self._state.last is self:
            self._state.last = None

    def add_long_data(self, index: int, piece: bytes) -> None:
        if self.statement is not None and index >= self.count:
            raise Unreadable("long data is sent for a parameter that does not exist")
        if index not in self.parameters.long_data:
            self._state.size += MAX_LONG_VALUE
        self.parameters.add_long_data(index, piece)

    def drop_long_data(self) -> None:
        if self.parameters.long_data:
            self._state.size -= MAX_LONG_VALUE * len(self.parameters.long_data)
            self.parameters.long_data = {}
