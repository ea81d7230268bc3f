"""Parse queries and their lists of tables, and search expressions for more of them."""

from typing import Final

from flowtap.monitor.gate.protocols.findings import OverLimit, Unreadable
from flowtap.monitor.gate.protocols.sql import confinement, functions, vocabulary
from flowtap.monitor.gate.protocols.sql.confinement import Terms
from flowtap.monitor.gate.protocols.sql.effects import NONE, Plan
from flowtap.monitor.gate.protocols.sql.tokens import (
    ARGUMENT,
    CLOSE,
    NAME,
    OPEN,
    PLAIN,
    SOFT,
    VALUE,
    Tokens,
)
from flowtap.monitor.gate.protocols.sql.vocabulary import SET_OPERATORS, words

# The servers allow 64.
MAX_NESTING: Final = 80
_STARTS: Final = words("SELECT WITH VALUES")
_CONTINUES: Final = SET_OPERATORS | words("ORDER LIMIT )")
_JOIN_KINDS: Final = words("NATURAL INNER CROSS LEFT RIGHT OUTER")
_JOINS: Final = words("JOIN STRAIGHT_JOIN ,")
_HINTS: Final = words("USE IGNORE FORCE")
_DIRECTIONS: Final = words("ASC DESC")
_QUANTIFIERS: Final = words("ALL DISTINCT")
_OF_FETCH: Final = words(f"OFFSET FETCH FIRST NEXT ROW ROWS ONLY TIES {VALUE}")
_OF_LOCKS: Final = words(f"NOWAIT WAIT SKIP LOCKED {VALUE}")
_NO_TERMS: Final[Terms] = {}


class Table:
    """An item of a list of tables."""

    def __init__(self, parts: list[str], alias: str) -> None:
        # Empty for a subquery or a table function.
        self.parts = parts
        self.alias = alias

    def database(self) -> str:
        return self.parts[0] if len(self.parts) > 1 else ""


class Queries:
    """Each method takes what it is named for, and adds what that reads to the plan."""

    def __init__(self, tokens: Tokens, plan: Plan, is_mysql: bool) -> None:
        self.tokens = tokens
        self.plan = plan
        self._more_functions = functions.OF_MYSQL if is_mysql else functions.OF_MARIADB
        # The names of the common table expressions that are surely in sight.
        self.scopes: list[set[str]] = []
        # The closing parenthesis of each subquery in an expression, by its opening one.
        self._ends: dict[int, int] = {}
        self._nesting = 0

    def starts_query(self) -> bool:
        """Whether one follows, perhaps after parentheses."""
        tokens, at = self.tokens, self.tokens.at
        while tokens.roles[at] == OPEN:
            at += 1
        return tokens.keys[at] in _STARTS

    def query(self) -> None:
        self._nesting += 1
        if self._nesting > MAX_NESTING:
            raise OverLimit("the SQL has more nested queries than a server allows")
        scopes = self.scopes
        self.definitions()
        self._operand()
        self.rest_of_query()
        self.scopes = scopes
        self._nesting -= 1

    def definitions(self) -> None:
        """WITH, if it is there. Its names stay in ``scopes``."""
        tokens = self.tokens
        if not tokens.take("WITH"):
            return
        is_recursive, outer = tokens.take("RECURSIVE"), self.scopes
        names: set[str] = set()
        # Servers differ on what else a definition sees, so that is a table.
        self.scopes = [names]
        while True:
            name = tokens.word()
            if tokens.key() == "(":
                tokens.names()
            if is_recursive:
                names.add(name)
            tokens.expect("AS")
            self._subquery()
            names.add(name)
            if not tokens.take(","):
                break
        self.scopes = [*outer, names]

    def rest_of_query(self) -> None:
        """What may follow a query's first operand."""
        self.endings()
        while self.tokens.take_any(SET_OPERATORS):
            self.tokens.take_any(_QUANTIFIERS)
            self._operand()
            self.endings()

    def _subquery(self) -> None:
        self.tokens.expect("(")
        self.query()
        self.tokens.expect(")")

    def _operand(self) -> None:
        tokens = self.tokens
        if tokens.take("SELECT"):
            self._select()
        elif tokens.take("VALUES"):
            self.expressions()
        else:
            opened = 0
            while tokens.key() == "(" and tokens.key(1) == "(":
                tokens.at += 1
                opened += 1
            self._subquery()
            for _ in range(opened):
                self.rest_of_query()
                tokens.expect(")")

    def _select(self) -> None:
        tokens = self.tokens
        while tokens.take_any(vocabulary.SELECT_OPTIONS):
            pass
        self.results()
        self._into()
        tables = (
            self.tables() if tokens.take("FROM") and not tokens.take("DUAL") else []
        )
        self.read(tables, self.where())
        if tokens.take("GROUP"):
            self._ordering()
            tokens.take_all("WITH", "ROLLUP")
        if tokens.take("HAVING"):
            self.expression()
        if tokens.take("WINDOW"):
            while True:
                tokens.word()
                tokens.expect("AS")
                self.expression()
                if not tokens.take(","):
                    break

    def results(self) -> None:
        """Expressions with their aliases."""
        tokens = self.tokens
        while True:
            self.expression()
            if tokens.take("AS") and not tokens.take(VALUE):
                tokens.name()
            if not tokens.take(","):
                return

    def where(self) -> Terms:
        tokens = self.tokens
        if not tokens.take("WHERE"):
            return _NO_TERMS
        start = tokens.at
        self.expression()
        return confinement.terms(tokens, start, tokens.at, self._ends)

    def read(self, tables: list[Table], terms: Terms) -> None:
        namesakes: dict[str, int] = {}
        for table in tables:
            alias = table.alias.casefold()
            namesakes[alias] = namesakes.get(alias, 0) + 1
        for table in tables:
            if not table.parts or self._is_defined(table.parts):
                continue
            confined = NONE
            if terms and namesakes[table.alias.casefold()] == 1:
                confined = confinement.of_table(
                    terms, table.database(), table.alias, len(tables) == 1
                )
            self.plan.access("select", table.parts, confined)

    def _is_defined(self, parts: list[str]) -> bool:
        return len(parts) == 1 and any(parts[0] in names for names in self.scopes)

    def endings(self) -> None:
        """ORDER BY, LIMIT and locking clauses."""
        tokens = self.tokens
        if tokens.key() == ";" or tokens.key() == ")":
            return
        if tokens.take("ORDER"):
            self._ordering()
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

    def _ordering(self) -> None:
        self.tokens.expect("BY")
        while True:
            self.expression()
            self.tokens.take_any(_DIRECTIONS)
            if not self.tokens.take(","):
                return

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

    def tables(self) -> list[Table]:
        tokens = self.tokens
        found: list[Table] = []
        depth = 0
        while True:
            opened = 0
            while tokens.key() == "(" and tokens.key(1) not in _STARTS:
                tokens.at += 1
                opened += 1
            if tokens.key() == "LATERAL" and tokens.key(1) == "(":
                tokens.at += 1
            if tokens.key() == "(":
                self._subquery()
                # The parentheses before it may turn out to be those of a union.
                while opened and tokens.key() in _CONTINUES:
                    self.rest_of_query()
                    tokens.expect(")")
                    opened -= 1
                found.append(self._derived())
            elif tokens.key() == "JSON_TABLE" and tokens.key(1) == "(":
                tokens.at += 1
                self.expression(only_group=True)
                found.append(self._derived())
            else:
                found.append(self._table())
            depth = self._conditions(depth + opened)
            has_kind = False
            while tokens.take_any(_JOIN_KINDS):
                has_kind = True
            if not tokens.take_any(_JOINS):
                if depth or has_kind:
                    tokens.refuse()
                return found

    def _derived(self) -> Table:
        tokens = self.tokens
        tokens.take("AS")
        alias = tokens.word() if tokens.is_name(tokens.at) else ""
        if tokens.key() == "(":
            tokens.names()
        return Table([], alias)

    def _table(self) -> Table:
        tokens = self.tokens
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

    def _conditions(self, depth: int) -> int:
        """What follows a table in a join. Gives the parentheses that stay open."""
        tokens = self.tokens
        while True:
            if tokens.key() == "ON" and tokens.key(2) != "KEY":
                tokens.at += 1
                self.expression()
            elif tokens.take("USING"):
                tokens.names()
            elif depth and tokens.take(")"):
                depth -= 1
            else:
                return depth

    def expressions(self) -> None:
        self.expression()
        while self.tokens.take(","):
            self.expression()

    def expression(self, only_group: bool = False) -> None:
        """``only_group``: no more than the parenthesis that it starts with."""
        tokens = self.tokens
        keys, roles = tokens.keys, tokens.roles
        start = at = tokens.at
        depth = 0
        while True:
            role = roles[at]
            if role == PLAIN:
                pass
            elif role == NAME:
                if roles[at + 1] == OPEN:
                    self._call(at)
            elif role == OPEN:
                if keys[at + 1] == "SELECT" or keys[at + 1] == "WITH":
                    tokens.at = at
                    self._subquery()
                    self._ends[at] = at = tokens.at - 1
                else:
                    depth += 1
            elif role == CLOSE and depth:
                depth -= 1
                if only_group and not depth:
                    at += 1
                    break
            elif role == ARGUMENT and depth and keys[at] != "FOR":
                pass
            elif not self._goes_on(at, depth):
                if not depth:
                    break
                tokens.at = at
                if keys[at] not in SET_OPERATORS:
                    tokens.refuse()
                self.rest_of_query()
                if tokens.key() != ")":
                    tokens.refuse()
                at = tokens.at - 1
            at += 1
        tokens.at = at
        if at == start:
            tokens.refuse()

    def _goes_on(self, at: int, depth: int) -> bool:
        """Whether a word that mostly ends an expression is a part of it here."""
        tokens = self.tokens
        keys = tokens.keys
        key = keys[at]
        if tokens.roles[at] == SOFT:
            if not depth and self._is_clause(at):
                return False
            if keys[at + 1] == "(":
                self._call(at)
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

    def _call(self, at: int) -> None:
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
