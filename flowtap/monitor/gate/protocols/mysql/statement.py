"""A text with its values, and what it does in a session."""

import re
import unicodedata
from typing import Final

from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.mysql import charsets
from flowtap.monitor.gate.protocols.mysql.context import (
    Context,
    Contexts,
    database_name,
)
from flowtap.monitor.gate.protocols.mysql.parameters import Bound
from flowtap.monitor.gate.protocols.mysql.threads import Threads
from flowtap.monitor.gate.protocols.requests import (
    Missing,
    Operation,
    Type,
    Value,
    number,
)
from flowtap.monitor.gate.protocols.sql.effects import (
    INFORMATION_SCHEMA,
    Access,
    Change,
    Setting,
    Slot,
    Term,
)
from flowtap.monitor.gate.protocols.sql.mysql import literals, modes, vocabulary
from flowtap.monitor.gate.protocols.sql.plans import MARIADB, MYSQL, ORACLE, Plans
from flowtap.monitor.gate.protocols.sql.uses import TableUse

# PyMySQL writes a float with e0. With 15 digits, no two are the same double.
_PLAIN_NUMBER: Final = re.compile(r"(\d+(?:\.\d+)?)|(?=.{3,17}$)(\d+(?:\.\d+)?)e0")
# Text that is read alike in every character set.
_PLAINEST: Final = re.compile(rb"[-\w\s',=.()@;+:]*")


class Statement:
    def __init__(self, sql: bytes, contexts: Contexts, plans: Plans) -> None:
        self.sql = sql
        # Those in which the server may read it.
        self.contexts = contexts
        self.values: list[bytes] = []
        skeleton = literals.split(sql, contexts.dialect, self.values)
        server = ORACLE if contexts.dialect & literals.OWN_MODES else MARIADB
        server = MYSQL if contexts.dialect & literals.MYSQL else server
        self.plan = plans.of(skeleton, server)
        # The number of each parameter by its place among the values.
        self.parameters: dict[int, int] | None = None
        self._sensitivity = -1
        self.check(contexts)

    def prepare(self) -> int:
        """Give the number of its parameters."""
        places = [at for at, one in enumerate(self.values) if one == literals.PARAMETER]
        self.parameters = {place: index for index, place in enumerate(places)}
        for effect in self.plan.effects:
            if isinstance(effect, Change) and effect.setting is Setting.DATABASE:
                raise Unreadable("USE may not be prepared; send it as plain SQL")
        return len(places)

    def work(self) -> int:
        """About the steps that it takes to judge one run."""
        steps = len(self.plan.effects) + len(self.values) // 16
        return steps + len(self.sql) // 16 if self.plan.has_changes else steps

    def check(self, contexts: Contexts) -> None:
        """Refuse it if a server in these contexts could read it otherwise."""
        if contexts.codec != charsets.UTF8:
            if self.plan.needs_utf8:
                raise Unreadable(
                    "a name in the SQL is not ASCII, nor surely UTF-8; use utf8mb4"
                )
            if contexts.codec == charsets.UNSAFE and not _PLAINEST.fullmatch(self.sql):
                raise Unreadable(
                    "the login's character set could hide a quote; "
                    "send SET NAMES utf8mb4 first"
                )
        read = self.contexts.dialect
        doubts = contexts.doubts | (contexts.dialect ^ read)
        # What was read with the server's own modes in mind holds without them too.
        if doubts := doubts & ~(read & literals.OWN_MODES):
            if self._sensitivity < 0:
                self._sensitivity = literals.sensitivity(self.sql)
            if doubts & self._sensitivity:
                raise Unreadable(
                    "the SQL has double quotes, backslashes or nextval, whose meaning "
                    "sql_mode changes; SET it first, and wait for the answer"
                )

    def operations(self, bound: Bound, now: Contexts) -> list[Operation]:
        """Of a statement that has no changes."""
        found: list[Operation] = []
        codec = charsets.either(self.contexts.codec, now.codec)
        for effect in self.plan.effects:
            if isinstance(effect, Access):
                self.use(effect, self.contexts, bound, codec, found)
        return found

    def use(
        self,
        access: Access,
        contexts: Contexts,
        bound: Bound,
        codec: str,
        found: list[Operation],
    ) -> None:
        if access.database is not None:
            found.append(_TableUse(access, access.database, self, bound, codec))
            return
        for database in contexts.databases:
            found.append(_TableUse(access, database, self, bound, codec))

    def word(self, term: Term) -> str:
        if term.place < 0:
            return term.word
        written = self.values[term.place]
        text = literals.string(written, self.contexts.dialect)
        return (written if text is None else text).decode("latin-1")


class Run:
    """The operations of a statement with changes, and the contexts that it leads to."""

    def __init__(
        self, statement: Statement, now: Contexts, login: Context, threads: Threads
    ) -> None:
        self.operations: list[Operation] = []
        self.before = self.after = now
        # Where it stops if one of its parts fails.
        self.passed = set(now.each)
        self._statement = statement
        self._login = login
        self._threads = threads

    def follow(self, bound: Bound) -> None:
        statement = self._statement
        # MySQL reads all of one SET before it changes the character set.
        codec = charsets.either(statement.contexts.codec, self.before.codec)
        for effect in statement.plan.effects:
            if isinstance(effect, Access):
                is_prepared = statement.parameters is not None
                contexts = statement.contexts if is_prepared else self.after
                statement.use(effect, contexts, bound, codec, self.operations)
            elif effect.setting is Setting.KILL:
                self._threads.check(statement.word(effect.to))
            elif effect.setting is Setting.ENGINE:
                self._engine(effect)
            else:
                each = {self._changed(one, effect) for one in self.after.each}
                if each == self.after.each:
                    continue
                self.after = Contexts(each)
                self.passed |= each
                codec = charsets.either(codec, self.after.codec)
                # The server reads each statement when the one before it has run.
                if effect.part < statement.plan.part:
                    statement.check(self.after)

    def _engine(self, change: Change) -> None:
        engine = self._statement.word(change.to)
        if engine.upper() in vocabulary.ENGINES:
            return
        if not change.variable:
            raise Unreadable(
                f"a table with ENGINE {engine[:40]!r} could reach other tables; "
                "use InnoDB, or give this client a tcp rule"
            )
        self.operations.append(Operation("set", change.variable, change.part))

    def _changed(self, context: Context, change: Change) -> Context:
        statement = self._statement
        database, codec, dialect = context.database, context.codec, context.dialect
        if change.setting is Setting.DATABASE:
            database = database_name(change.to.word.encode(), codec)
        elif change.setting is Setting.SQL_MODE:
            read, default = statement.contexts.dialect, self._login.dialect
            dialect = modes.dialect(change.to, statement.values, read, dialect, default)
        elif change.setting is Setting.NAMES:
            codec = charsets.of_name(statement.word(change.to))
        else:
            codec = charsets.either(codec, charsets.of_name(statement.word(change.to)))
        return Context(database, codec, dialect)


class _TableUse(TableUse):
    def __init__(
        self,
        access: Access,
        database: str,
        statement: Statement,
        bound: Bound,
        codec: str,
    ) -> None:
        target = database + "." + access.table if database else access.table
        # The server takes these names in any case.
        if len(database) == 18 and database.lower() == INFORMATION_SCHEMA:
            target = target.lower()
        super().__init__(access, target)
        self._statement = statement
        self._bound = bound
        self._codec = codec

    def column(self, name: str) -> str:
        return name.lower()

    def slot_value(self, slot: Slot, column: str) -> Value:
        statement = self._statement
        written = statement.values[slot.place]
        found: bytes | Value | None
        if statement.parameters and slot.place in statement.parameters:
            found = self._bound.value(statement.parameters[slot.place])
        else:
            found = literals.string(written, statement.contexts.dialect)
            if found is None and (digits := _PLAIN_NUMBER.fullmatch(written.decode())):
                found = number(digits[1] or digits[2])
        if isinstance(found, bytes):
            try:
                found = Value(found.decode(self._codec or charsets.ASCII))
            except UnicodeDecodeError:
                found = None
        if found is None or (slot.negated and found.type is not Type.NUMBER):
            raise Missing("its value is not a plain string or number")
        if (
            written.startswith(b'"')
            and literals.may_quote_names(statement.contexts.dialect)
            and (statement.plan.is_nested or _names(found.text, column))
        ):
            raise Missing(
                "MySQL could take its value in double quotes for a column; "
                "put it between single quotes"
            )
        if found.type is Type.NUMBER and slot.compared and not _is_nonzero(found.text):
            raise Missing("it compares with the number 0, which equals nearly any text")
        return Value(f"-{found.text}", found.type) if slot.negated else found


def _names(text: str, column: str) -> bool:
    """Servers ignore case and accents in a column's name."""
    letters = unicodedata.normalize("NFKD", text[:256].upper())
    name = "".join([one for one in letters if not unicodedata.combining(one)])
    return text.lower() == column or name.lower() in (column, "_rowid")


def _is_nonzero(text: str) -> bool:
    return bool(re.fullmatch(r"-?[\d.]+", text) and text.strip("-0."))
