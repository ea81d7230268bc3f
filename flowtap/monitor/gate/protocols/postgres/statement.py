"""A text with its values, and what it does in a session."""

import re
import uuid
from collections.abc import Sequence
from typing import Final

from flowtap.monitor.gate.protocols.fields import Fields
from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.postgres.settings import (
    FOLLOWED,
    PATH,
    USERS,
    Settings,
)
from flowtap.monitor.gate.protocols.requests import (
    Missing,
    Operation,
    Type,
    Value,
    number,
)
from flowtap.monitor.gate.protocols.sql.effects import (
    Access,
    Change,
    Setting,
    Slot,
    Term,
)
from flowtap.monitor.gate.protocols.sql.plans import POSTGRES, Plans
from flowtap.monitor.gate.protocols.sql.postgres import literals
from flowtap.monitor.gate.protocols.sql.postgres.queries import CATALOG
from flowtap.monitor.gate.protocols.sql.postgres.statements import DEFAULT
from flowtap.monitor.gate.protocols.sql.uses import TableUse

# The numbers of types. Others could change a value, as "char" cuts it short.
_UNDECLARED: Final = 0
_STRINGS: Final = (25, 1042, 1043)
_INTEGERS: Final = (20, 21, 23)
_NUMERIC: Final = 1700
_UUID: Final = 2950
_PLAIN_NUMBER: Final = re.compile(rb"\d+(?:\.\d+)?").fullmatch


class Statement:
    def __init__(self, sql: bytes, settings: Settings, plans: Plans) -> None:
        self.values: list[bytes] = []
        self.plan = plans.of(literals.split(sql, self.values), POSTGRES)
        settings.check(sql, self.plan.needs_utf8)
        #: Those of its parameters, as far as they are known.
        self.types: list[int] = []
        self.size = 256 + 2 * len(sql) + 64 * len(self.values) + self.plan.size


class Run:
    """One execution of a statement."""

    def __init__(self, statement: Statement, settings: Settings, bind: bytes) -> None:
        """``bind`` is that message from its formats on, if there is a whole one."""
        self._statement, self._settings, self._bind = statement, settings, bind
        self._is_utf8 = settings.is_utf8
        self._bound: list[tuple[bool, bytes | None]] | None = None
        #: The search path after it, if it surely sets that and does nothing else.
        self.path: list[str] | None = None
        #: The prepared statements that it closes. An empty name stands for all.
        self.closes: list[str] = []

    def operations(self, has_effect: bool) -> list[Operation]:
        found: list[Operation] = []
        for effect in self._statement.plan.effects:
            if isinstance(effect, Access):
                self._use(effect, found)
            elif has_effect:
                found += self._change(effect)
        return found

    def _use(self, access: Access, found: list[Operation]) -> None:
        if access.database is not None:
            found.append(_Use(access, access.database, (), self))
        elif access.table.startswith("pg_"):
            found.append(_Use(access, CATALOG, (), self))
        else:
            for schema in self._settings.schemas:
                found.append(_Use(access, schema, self._settings.of_users, self))

    def _change(self, change: Change) -> list[Operation]:
        to, name, settings = change.to, change.variable, self._settings
        if change.setting is Setting.CLOSE:
            self.closes.append(to.word)
            return []
        if change.setting is Setting.FUNCTION:
            name = self._word(to).lower()
        value: str | None = None
        if name in FOLLOWED and to.word != DEFAULT:
            words = [self._word(term) for term in to.arguments or [Term("", -2)]]
            if name == PATH and change.setting is not Setting.FUNCTION:
                words = ['"' + word.replace('"', '""') + '"' for word in words]
            value = ",".join(words)
        elif name in USERS and to.arguments:
            value = self._known_word(to.arguments[0])
        is_alone = not self._statement.plan.part and change.setting is Setting.SESSION
        if name == PATH and is_alone:
            self.path = settings.path(value)
        return settings.change(name, value, change.part, to.word == DEFAULT)

    def _word(self, term: Term) -> str:
        word = self._known_word(term)
        if word is None:
            raise Unreadable("a setting's name or value is not plain; write it out")
        return word

    def _known_word(self, term: Term) -> str | None:
        if term.place == -1:
            return term.word
        found = self.value(term.place) if term.place >= 0 else None
        return None if found is None else found.text

    def value(self, place: int) -> Value | None:
        written = self._statement.values[place]
        if index := literals.parameter(written):
            return self._parameter(index - 1)
        if _PLAIN_NUMBER(written):
            return number(written.decode())
        return self._text(literals.string(written))

    def _text(self, raw: bytes | None) -> Value | None:
        if raw is None or not (self._is_utf8 or raw.isascii()):
            return None
        return Value(raw.decode(errors="surrogateescape"))

    def _parameter(self, index: int) -> Value | None:
        if self._bound is None:
            self._bound = _parameters(self._bind) if self._bind else []
        if index >= len(self._bound):
            return None
        types = self._statement.types
        kind = types[index] if index < len(types) else _UNDECLARED
        is_binary, raw = self._bound[index]
        if raw is None or kind in _STRINGS:
            return self._text(raw)
        if not is_binary:
            is_plain = kind in (_UNDECLARED, _NUMERIC, _UUID) or kind in _INTEGERS
            return self._text(raw) if is_plain else None
        if kind in _INTEGERS and len(raw) <= 8:
            return number(str(int.from_bytes(raw, "big", signed=True)))
        is_uuid = kind == _UUID and len(raw) == 16
        return Value(str(uuid.UUID(bytes=raw))) if is_uuid else None


def _parameters(bind: bytes) -> list[tuple[bool, bytes | None]]:
    """Each with whether it is binary."""
    fields = Fields(bind, "big")
    formats = [fields.integer(2) for _ in range(fields.integer(2))] or [0]
    found: list[tuple[bool, bytes | None]] = []
    for index in range(fields.integer(2)):
        size = fields.integer(4)
        raw = None if size == 0xFFFFFFFF else fields.take(size)
        found.append((bool(formats[min(index, len(formats) - 1)]), raw))
    return found


class _Use(TableUse):
    def __init__(
        self, access: Access, schema: str, of_users: Sequence[str], run: Run
    ) -> None:
        super().__init__(access, schema + "." + access.table)
        self._of_users = of_users
        self._run = run

    def readings(self) -> Sequence[str]:
        return [schema + "." + self._access.table for schema in self._of_users]

    def slot_value(self, slot: Slot, column: str) -> Value:
        found = self._run.value(slot.place)
        if found is None or (slot.negated and found.type is not Type.NUMBER):
            raise Missing("its value is not a plain string or number")
        return Value(f"-{found.text}", found.type) if slot.negated else found
