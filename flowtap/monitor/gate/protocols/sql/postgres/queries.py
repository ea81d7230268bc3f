"""Parse PostgreSQL's queries and writes, where they differ from MySQL's."""

from typing import Final

from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.sql import confinement
from flowtap.monitor.gate.protocols.sql.confinement import Assignments
from flowtap.monitor.gate.protocols.sql.effects import (
    NONE,
    Columns,
    Plan,
    Setting,
    Term,
)
from flowtap.monitor.gate.protocols.sql.lexing import words
from flowtap.monitor.gate.protocols.sql.postgres import functions
from flowtap.monitor.gate.protocols.sql.postgres.tokens import FIELD, RESERVED
from flowtap.monitor.gate.protocols.sql.queries import Queries, Table
from flowtap.monitor.gate.protocols.sql.tokens import END, NAME, VALUE, Tokens

CATALOG: Final = "pg_catalog"
_JOIN_KINDS: Final = words("NATURAL INNER CROSS LEFT RIGHT FULL OUTER")
_JOINS: Final = words("JOIN ,")
_DIRECTIONS: Final = words("ASC DESC NULLS FIRST LAST")
_OF_FETCH: Final = words(f"FETCH FIRST NEXT ROW ROWS ONLY {VALUE}")
_OF_LOCKS: Final = words("UPDATE SHARE NO KEY NOWAIT SKIP LOCKED READ ONLY")


class PostgresQueries(Queries):
    def __init__(self, tokens: Tokens, plan: Plan) -> None:
        super().__init__(tokens, plan, _JOIN_KINDS, _JOINS, _DIRECTIONS)
        # The columns that are declared for each function in a list of tables.
        self._functions: dict[str, set[str]] = {}

    def finish(self, start: int) -> None:
        """After ``FROM f() g``, g.h is a call of h if g has no such column."""
        tokens = self.tokens
        for at in range(start, tokens.at if self._functions else 0):
            parts = tokens.parts(at) if tokens.roles[at] == NAME else []
            columns = self._functions.get(parts[-2]) if len(parts) > 1 else None
            if columns is not None and parts[-1] not in columns:
                self._field(parts[-1])
        self._functions = {}

    def on_rows(self) -> None:
        """A query or a write."""
        tokens, scopes = self.tokens, self.scopes
        self.descend()
        self.definitions()
        if tokens.take_all("INSERT", "INTO"):
            self._insert()
        elif tokens.take("UPDATE"):
            self._update()
        elif tokens.take_all("DELETE", "FROM"):
            self._delete()
        else:
            self.query()
        self.scopes = scopes
        self.nesting -= 1

    def definition(self, outer: list[set[str]], names: set[str]) -> None:
        tokens = self.tokens
        tokens.take("NOT")
        tokens.take("MATERIALIZED")
        tokens.expect("(")
        self.scopes = [*outer, names]
        self.on_rows()
        tokens.expect(")")

    # Clauses

    def selection(self) -> list[Table]:
        tokens = self.tokens
        if tokens.take_all("DISTINCT", "ON"):
            self.expression(only_group=True)
        if tokens.key() not in ("FROM", ")", END):
            self.results()
        return self.tables() if tokens.take("FROM") else []

    def alias(self) -> None:
        if self.tokens.key() in RESERVED:
            self.tokens.at += 1
        else:
            self.tokens.word()

    def endings(self) -> None:
        tokens = self.tokens
        if tokens.take("ORDER"):
            self.ordering()
        while True:
            if tokens.take("LIMIT") or tokens.take("OFFSET"):
                self.expression()
            elif tokens.key() == "FETCH":
                while tokens.take_any(_OF_FETCH) or tokens.take_all("WITH", "TIES"):
                    if tokens.key() == "(":
                        self.expression(only_group=True)
            elif tokens.take("FOR"):
                self._lock()
            else:
                return

    def _lock(self) -> None:
        tokens = self.tokens
        while tokens.take_any(_OF_LOCKS):
            if tokens.take("OF"):
                tokens.name()
                while tokens.take(","):
                    tokens.name()

    # Tables

    def item(self) -> Table:
        tokens = self.tokens
        tokens.take("LATERAL")
        if tokens.key(1) != "(" or not tokens.is_name(tokens.at):
            table = self._target("")
            if tokens.key() == "(":
                tokens.names()
                table.is_renamed = True
            return table
        name = tokens.parts(tokens.at)[-1]
        self.call(tokens.at)
        tokens.at += 1
        self.expression(only_group=True)
        tokens.take_all("WITH", "ORDINALITY")
        tokens.take("AS")
        alias = tokens.word() if tokens.is_name(tokens.at) else name
        if alias == "trim":
            # The server would know it by one of three other names.
            tokens.refuse()
        start = tokens.at
        if tokens.key() == "(":
            self.expression(only_group=True)
        firsts = [at + 1 for at in range(start, tokens.at) if tokens.keys[at] in "(,"]
        columns = {tokens.parts(at)[-1] for at in firsts if tokens.is_name(at)}
        if not columns and name in functions.OF_ONE_COLUMN:
            columns = {alias}
        self._functions[alias] = columns & self._functions.get(alias, columns)
        return Table([], alias)

    def _target(self, keyword: str) -> Table:
        """``keyword`` may follow it, and is no alias."""
        tokens = self.tokens
        tokens.take("ONLY")
        parts = tokens.name()
        is_bare = tokens.roles[tokens.at] == NAME and tokens.key() != keyword
        return Table(
            parts, tokens.word() if tokens.take("AS") or is_bare else parts[-1]
        )

    def is_condition(self) -> bool:
        return self.tokens.key() == "ON" and self.tokens.key(1) != "CONFLICT"

    # Expressions

    def goes_on(self, at: int, depth: int) -> bool:
        keys = self.tokens.keys
        key = keys[at]
        if key == FIELD:
            self._field(self.tokens.parts(at)[-1])
            return True
        if key == "FROM":
            first = at - 3 if keys[at - 2] == "NOT" else at - 2
            return keys[at - 1] == "DISTINCT" and keys[first] == "IS"
        if key == "WITH":
            return keys[at + 1] == "TIME" and keys[at + 2] == "ZONE"
        if key == "FOR":
            return depth > 0
        return keys[at + 1] == "(" and key in ("LEFT", "RIGHT", "GROUP")

    def _field(self, name: str) -> None:
        """The server reads (x).f as f(x), if x has no such field."""
        if name not in functions.FIELDS:
            self._function([name])

    def call(self, at: int) -> None:
        tokens = self.tokens
        if tokens.texts[at + 1] == "[" or tokens.keys[at - 1] in ("::", "AS"):
            return
        parts = tokens.parts(at)
        is_built_in = len(parts) == 1 or parts[0] == CATALOG
        if is_built_in and parts[-1] == "set_config" and self._is_setting(at + 2):
            name, to = (Term("", tokens.place(at + ahead)) for ahead in (2, 4))
            name.arguments = (
                [to] if tokens.keys[at + 4 : at + 6] == [VALUE, ","] else []
            )
            self.plan.change(Setting.FUNCTION, name)
        elif not (len(parts) == 1 and parts[0] in functions.SYNTAX):
            self._function(parts)

    def _is_setting(self, at: int) -> bool:
        return self.tokens.keys[at] == VALUE and self.tokens.keys[at + 1] == ","

    def _function(self, parts: list[str]) -> None:
        name = parts[-1]
        is_built_in = len(parts) == 1 or parts[-2] in (CATALOG, "information_schema")
        if is_built_in and name in functions.HARMLESS:
            return
        if functions.runs_sql(name) or name == "set_config":
            raise Unreadable(
                f"no rule can allow this call of {name}, whose effect cannot be seen; "
                "give a client that needs it a tcp rule"
            )
        is_system = len(parts) == 1 and functions.is_system(name)
        self.plan.access("call", [CATALOG, name] if is_system else parts)

    # Writes

    def _insert(self) -> None:
        tokens, plan = self.tokens, self.plan
        table = tokens.name()
        if tokens.take("AS"):
            tokens.word()
        has_columns = tokens.key() == "(" and not self.starts_query()
        columns = self._columns() if has_columns else []
        if tokens.take("OVERRIDING"):
            tokens.at += 1
            tokens.expect("VALUE")
        row = NONE
        if tokens.take("VALUES"):
            row = self.rows(columns)
        elif not tokens.take_all("DEFAULT", "VALUES"):
            self.query()
        plan.access("insert", table, row, row)
        updates = tokens.take_all("ON", "CONFLICT") and self._conflict()
        if updates:
            plan.access("update", table)
        if self.returning() and updates:
            plan.access("select", table)

    def _columns(self) -> list[str]:
        """A name with a dot is a field of a column."""
        tokens = self.tokens
        tokens.expect("(")
        names = [tokens.word()]
        while tokens.take(","):
            names.append(tokens.word())
        tokens.expect(")")
        return names

    def _conflict(self) -> bool:
        """Whether it updates the row that is in the way."""
        tokens = self.tokens
        if tokens.take_all("ON", "CONSTRAINT"):
            tokens.word()
        elif tokens.key() == "(":
            self.expression(only_group=True)
            self.where()
        tokens.expect("DO")
        if tokens.take("NOTHING"):
            return False
        tokens.expect("UPDATE")
        self._assignments()
        self.where()
        return True

    def _update(self) -> None:
        table = self._target("SET")
        assignments = self._assignments()
        confined = self._rest_of_write(table, "FROM")
        kept = assignments.kept(confined)
        self.plan.access("update", table.parts, kept, assignments.written())

    def _delete(self) -> None:
        table = self._target("")
        self.plan.access("delete", table.parts, self._rest_of_write(table, "USING"))

    def _rest_of_write(self, table: Table, keyword: str) -> Columns:
        """Gives the columns in which the written table is confined."""
        others = self.tables() if self.tokens.take(keyword) else []
        terms = self.where()
        self.read(others, terms, is_alone=False)
        confined = confinement.of_table(
            terms, table.database(), table.alias, not others
        )
        if self.returning():
            self.plan.access("select", table.parts, confined)
        return confined

    def _assignments(self) -> Assignments:
        tokens, found = self.tokens, Assignments(self.tokens)
        tokens.expect("SET")
        while True:
            is_plain = tokens.key() != "("
            columns = [tokens.word()] if is_plain else self._columns()
            while tokens.key() == "(":
                self.expression(only_group=True)
                is_plain = False
            tokens.expect("=")
            start = tokens.at
            self.expression()
            slot = confinement.slot(tokens, start, tokens.at, False)
            for column in columns:
                found.add(column, slot if is_plain else None)
            if not tokens.take(","):
                return found
