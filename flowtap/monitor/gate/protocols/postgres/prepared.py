"""The prepared statements that a server holds for one connection."""

from flowtap.monitor.gate.protocols.fields import Fields
from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.postgres.answers import Outcome
from flowtap.monitor.gate.protocols.postgres.statement import Statement


class Prepared:
    """A server that refuses a statement may keep an older one of that name."""

    def __init__(self) -> None:
        self.size = 0
        self._accepted: dict[bytes, Statement] = {}
        self._unanswered: dict[bytes, list[Statement]] = {}
        # Those since the last Sync. If one fails, the server skips what uses it.
        self._recent: dict[bytes, Statement] = {}
        self._has_closed = False

    def add(self, name: bytes, statement: Statement) -> Outcome:
        def settle(answer: bytes | None) -> None:
            waiting = self._unanswered[name]
            del waiting[0]
            if not waiting:
                del self._unanswered[name]
            if self._recent.get(name) is statement:
                del self._recent[name]
            if answer is None:
                self.size -= statement.size
            else:
                self._drop(name)
                self._accepted[name] = statement

        self.size += statement.size
        self._unanswered.setdefault(name, []).append(statement)
        self._recent[name] = statement
        return settle

    def sync(self) -> None:
        self._recent.clear()

    def find(self, name: bytes) -> Statement | None:
        """None if it cannot be told."""
        waiting = self._unanswered.get(name)
        if waiting is None:
            return self._accepted.get(name)
        is_first = len(waiting) == 1 and name not in self._accepted
        if is_first and not self._has_closed:
            return waiting[0]
        return self._recent.get(name)

    def require(self, name: bytes) -> Statement:
        statement = self.find(name)
        if statement is None:
            raise Unreadable(
                "a statement is run that is not surely prepared; "
                "wait for the answer to its preparation"
            )
        return statement

    def describe(self, name: bytes) -> Outcome | None:
        statement = self.find(name)

        def learn(answer: bytes | None) -> None:
            if answer is not None and statement is not None:
                fields = Fields(answer, "big")
                statement.types = [fields.integer(4) for _ in range(fields.integer(2))]

        return learn

    def close(self, name: bytes) -> None:
        self._has_closed = True
        self._drop(name)

    def close_all(self) -> None:
        for name in [each for each in self._accepted if each]:
            self.close(name)

    def _drop(self, name: bytes) -> None:
        old = self._accepted.pop(name, None)
        if old is not None:
            self.size -= old.size
