"""Parse MySQL's queries, where they differ from PostgreSQL's."""

from typing import Final

from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.sql.effects import Plan
from flowtap.monitor.gate.protocols.sql.lexing import words
from flowtap.monitor.gate.protocols.sql.mysql import functions, vocabulary
from flowtap.monitor.gate.protocols.sql.queries import Queries, Table
from flowtap.monitor.gate.protocols.sql.tokens import NAME, SOFT, VALUE, Tokens

_JOIN_KINDS: Final = words("NATURAL INNER CROSS LEFT RIGHT OUTER")
_JOINS: Final = words("JOIN STRAIGHT_JOIN ,")
_HINTS: Final = words("USE IGNORE FORCE")
_DIRECTIONS: Final = words("ASC DESC")
_OF_FETCH: Final = words(f"OFFSET FETCH FIRST NEXT ROW ROWS ONLY TIES {VALUE}")
_OF_LOCKS: Final = words(f"NOWAIT WAIT SKIP LOCKED {VALUE}")


class MysqlQueries(Queries):
    def __init__(self, tokens: Tokens, plan: Plan, is_mysql: bool) -> None:
        super().__init__(tokens, plan, _JOIN_KINDS, _JOINS, _DIRECTIONS)
        self._more_functions = functions.OF_MYSQL if is_mysql else functions.OF_MARIADB

    def definition(self, outer: list[set[str]], names: set[str]) -> None:
        # Servers differ on what else a definition sees, so that is a table.
        self.scopes = [names]
        self.subquery()

    def selection(self) -> list[Table]:
        tokens = self.tokens
        while tokens.take_any(vocabulary.SELECT_OPTIONS):
            pass
        self.results()
        self._into()
        return self.tables() if tokens.take("FROM") and not tokens.take("DUAL") else []

    def alias(self) -> None:
        if not self.tokens.take(VALUE):
            self.tokens.name()

    def is_condition(self) -> bool:
        return self.tokens.key() == "ON" and self.tokens.key(2) != "KEY"

    def endings(self) -> None:
        tokens = self.tokens
        if tokens.key() == ";" or tokens.key() == ")":
            return
        if tokens.take("ORDER"):
            self.ordering()
        if tokens.take("LIMIT"):
            tokens.expect(VALUE)
            if tokens.take(","):
                tokens.expect(VALUE)
        if tokens.key() == "OFFSET" or tokens.key() == "FETCH":
            while tokens.take_any(_OF_FETCH) or tokens.take_all("WITH", "TIES"):
                pass
        self._into()
        while (
            tokens.take_all("FOR", "UPDATE")
            or tokens.take_all("FOR", "SHARE")
            or tokens.take_all("LOCK", "IN", "SHARE", "MODE")
        ):
            if tokens.take("OF"):
                tokens.name()
                while tokens.take(","):
                    tokens.name()
            while tokens.take_any(_OF_LOCKS):
                pass
        self._into()

    def _into(self) -> None:
        tokens = self.tokens
        more = tokens.take("INTO")
        while more:
            if not tokens.key().startswith("@"):
                raise Unreadable(
                    "no rule can allow SELECT INTO a file; have the client write it"
                )
            tokens.at += 1
            more = tokens.take(",")

    def item(self) -> Table:
        tokens = self.tokens
        if tokens.key() == "JSON_TABLE" and tokens.key(1) == "(":
            tokens.at += 1
            self.expression(only_group=True)
            return self.derived()
        parts = tokens.name()
        if tokens.take("PARTITION"):
            tokens.names()
        has_alias = tokens.take("AS") or tokens.roles[tokens.at] == NAME
        table = Table(parts, tokens.word() if has_alias else parts[-1])
        while tokens.take_any(_HINTS):
            if not tokens.take("KEY"):
                tokens.expect("INDEX")
            if tokens.take("FOR") and not tokens.take("JOIN"):
                if not tokens.take("ORDER"):
                    tokens.expect("GROUP")
                tokens.expect("BY")
            tokens.names()
        return table

    def goes_on(self, at: int, depth: int) -> bool:
        tokens = self.tokens
        keys = tokens.keys
        key = keys[at]
        if tokens.roles[at] == SOFT:
            if not depth and self._is_clause(at):
                return False
            if keys[at + 1] == "(":
                self.call(at)
            return True
        if key == "FOR":
            if keys[at - 1] == "VALUE" and keys[at - 2] in ("NEXT", "PREVIOUS"):
                self._sequence(
                    "nextval" if keys[at - 2] == "NEXT" else "lastval", at + 1
                )
                return True
            return depth > 0
        return keys[at + 1] == "(" and key in ("LEFT", "RIGHT", "GROUP")

    def _is_clause(self, at: int) -> bool:
        tokens = self.tokens
        if tokens.keys[at] == "OFFSET":
            return tokens.keys[at + 1] == VALUE
        if tokens.keys[at] == "WINDOW":
            return tokens.is_name(at + 1) and tokens.keys[at + 2] == "AS"
        # MySQL allows a column named so, and MariaDB starts a clause.
        if not tokens.ends_operand(at - 1):
            tokens.at = at
            tokens.refuse()
        return True

    def call(self, at: int) -> None:
        tokens = self.tokens
        key = tokens.keys[at]
        if key in functions.OF_BOTH or key in self._more_functions:
            return
        if key in functions.AFTER_OPERAND and (
            tokens.keys[at - 1] == "AS" or tokens.ends_operand(at - 1)
        ):
            return
        parts = tokens.parts(at)
        if parts[-1].upper() == "LOAD_FILE":
            raise Unreadable(
                "no rule can allow LOAD_FILE; have the client send the data"
            )
        if key in functions.OF_SEQUENCES and tokens.is_name(at + 2):
            self._sequence(parts[0], at + 2)
        else:
            self.plan.access("call", parts)

    def _sequence(self, function: str, at: int) -> None:
        """A call in the sequence's own database."""
        tokens = self.tokens
        tokens.at = at
        self.plan.access("call", [*tokens.name()[:-1], function])
