"""Parse queries and their lists of tables, and search expressions for more of them."""

from typing import Final

from flowtap.monitor.gate.protocols.findings import OverLimit
from flowtap.monitor.gate.protocols.sql import confinement
from flowtap.monitor.gate.protocols.sql.confinement import Assignments, Terms
from flowtap.monitor.gate.protocols.sql.effects import NONE, Columns, Plan
from flowtap.monitor.gate.protocols.sql.lexing import words
from flowtap.monitor.gate.protocols.sql.tokens import (
    ARGUMENT,
    CLOSE,
    NAME,
    OPEN,
    PLAIN,
    Tokens,
)

# MySQL and MariaDB allow 64.
MAX_NESTING: Final = 80
_SET_OPERATORS: Final = words("UNION EXCEPT INTERSECT")
_STARTS: Final = words("SELECT WITH VALUES")
_CONTINUES: Final = _SET_OPERATORS | words("ORDER LIMIT )")
_QUANTIFIERS: Final = words("ALL DISTINCT")
_NO_TERMS: Final[Terms] = {}


class Table:
    """An item of a list of tables."""

    def __init__(self, parts: list[str], alias: str) -> None:
        # Empty for a subquery or a table function.
        self.parts = parts
        self.alias = alias
        # The query gives its columns other names, so no condition confines it.
        self.is_renamed = False

    def database(self) -> str:
        return self.parts[0] if len(self.parts) > 1 else ""


class Queries:
    """Each method takes what it is named for, and adds what that reads to the plan."""

    def __init__(
        self,
        tokens: Tokens,
        plan: Plan,
        join_kinds: frozenset[str],
        joins: frozenset[str],
        directions: frozenset[str],
    ) -> None:
        self.tokens = tokens
        self.plan = plan
        self._join_kinds, self._joins, self._directions = join_kinds, joins, directions
        # The names of the common table expressions that are surely in sight.
        self.scopes: list[set[str]] = []
        # The closing parenthesis of each subquery in an expression, by its opening one.
        self._ends: dict[int, int] = {}
        self.nesting = 0

    # What the servers do each in their own way

    def definition(self, outer: list[set[str]], names: set[str]) -> None:
        """What follows AS in a WITH that has defined ``names`` so far."""
        raise NotImplementedError

    def selection(self) -> list[Table]:
        """What lies between SELECT and WHERE."""
        raise NotImplementedError

    def alias(self) -> None:
        """That of a result, after AS."""
        raise NotImplementedError

    def endings(self) -> None:
        """ORDER BY, LIMIT and locking clauses."""
        raise NotImplementedError

    def item(self) -> Table:
        """One of a list of tables that does not begin with a parenthesis."""
        raise NotImplementedError

    def is_condition(self) -> bool:
        """Whether the ON of a join follows."""
        raise NotImplementedError

    def goes_on(self, at: int, depth: int) -> bool:
        """Whether a word that mostly ends an expression is a part of it here."""
        raise NotImplementedError

    def call(self, at: int) -> None:
        """Note a name that a parenthesis follows."""
        raise NotImplementedError

    # What they have in common

    def starts_query(self) -> bool:
        """Whether one follows, perhaps after parentheses."""
        tokens, at = self.tokens, self.tokens.at
        while tokens.roles[at] == OPEN:
            at += 1
        return tokens.keys[at] in _STARTS

    def descend(self) -> None:
        self.nesting += 1
        if self.nesting > MAX_NESTING:
            raise OverLimit(f"the SQL has nested queries over {MAX_NESTING} deep")

    def query(self) -> None:
        self.descend()
        scopes = self.scopes
        self.definitions()
        self._operand()
        self.rest_of_query()
        self.scopes = scopes
        self.nesting -= 1

    def definitions(self) -> None:
        """WITH, if it is there. Its names stay in ``scopes``."""
        tokens = self.tokens
        if not tokens.take("WITH"):
            return
        is_recursive, outer = tokens.take("RECURSIVE"), self.scopes
        names: set[str] = set()
        while True:
            name = tokens.word()
            if tokens.key() == "(":
                tokens.names()
            if is_recursive:
                names.add(name)
            tokens.expect("AS")
            self.definition(outer, names)
            names.add(name)
            if not tokens.take(","):
                break
        self.scopes = [*outer, names]

    def rest_of_query(self) -> None:
        """What may follow a query's first operand."""
        self.endings()
        while self.tokens.take_any(_SET_OPERATORS):
            self.tokens.take_any(_QUANTIFIERS)
            self._operand()
            self.endings()

    def subquery(self) -> None:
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
            self.subquery()
            for _ in range(opened):
                self.rest_of_query()
                tokens.expect(")")

    def _select(self) -> None:
        tokens = self.tokens
        tables = self.selection()
        self.read(tables, self.where(), len(tables) == 1)
        if tokens.take("GROUP"):
            self.ordering()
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
            if tokens.take("AS"):
                self.alias()
            if not tokens.take(","):
                return

    def returning(self) -> bool:
        if not self.tokens.take("RETURNING"):
            return False
        self.results()
        return True

    def rows(self, columns: list[str]) -> Columns:
        """The plain values, if there is one row and it goes into named columns."""
        tokens, row, count = self.tokens, Assignments(self.tokens), 0
        tokens.take("ROW")
        tokens.expect("(")
        while not tokens.take(")"):
            if count:
                tokens.expect(",")
            start = tokens.at
            self.expression()
            if count < len(columns):
                row.add(
                    columns[count], confinement.slot(tokens, start, tokens.at, False)
                )
            count += 1
        is_alone = not tokens.take(",")
        if not is_alone:
            self.expressions()
        self.endings()
        is_alone = is_alone and tokens.key() not in _SET_OPERATORS
        self.rest_of_query()
        return row.written() if is_alone and count == len(columns) else NONE

    def where(self) -> Terms:
        tokens = self.tokens
        if not tokens.take("WHERE"):
            return _NO_TERMS
        start = tokens.at
        self.expression()
        return confinement.terms(tokens, start, tokens.at, self._ends)

    def read(self, tables: list[Table], terms: Terms, is_alone: bool) -> None:
        namesakes: dict[str, int] = {}
        for table in tables:
            alias = table.alias.casefold()
            namesakes[alias] = namesakes.get(alias, 0) + 1
        for table in tables:
            if not table.parts or self._is_defined(table.parts):
                continue
            confined = NONE
            if (
                terms
                and namesakes[table.alias.casefold()] == 1
                and not table.is_renamed
            ):
                confined = confinement.of_table(
                    terms, table.database(), table.alias, is_alone
                )
            self.plan.access("select", table.parts, confined)

    def _is_defined(self, parts: list[str]) -> bool:
        return len(parts) == 1 and any(parts[0] in names for names in self.scopes)

    def ordering(self) -> None:
        self.tokens.expect("BY")
        while True:
            self.expression()
            while self.tokens.take_any(self._directions):
                pass
            if not self.tokens.take(","):
                return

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
                self.subquery()
                # The parentheses before it may turn out to be those of a union.
                while opened and tokens.key() in _CONTINUES:
                    self.rest_of_query()
                    tokens.expect(")")
                    opened -= 1
                found.append(self.derived())
            else:
                found.append(self.item())
            depth = self._conditions(depth + opened)
            has_kind = False
            while tokens.take_any(self._join_kinds):
                has_kind = True
            if not tokens.take_any(self._joins):
                if depth or has_kind:
                    tokens.refuse()
                return found

    def derived(self) -> Table:
        tokens = self.tokens
        tokens.take("AS")
        alias = tokens.word() if tokens.is_name(tokens.at) else ""
        if tokens.key() == "(":
            tokens.names()
        return Table([], alias)

    def _conditions(self, depth: int) -> int:
        """What follows a table in a join. Gives the parentheses that stay open."""
        tokens = self.tokens
        while True:
            if self.is_condition():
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
                    self.call(at)
            elif role == OPEN:
                if keys[at + 1] == "SELECT" or keys[at + 1] == "WITH":
                    tokens.at = at
                    self.subquery()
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
            elif not self.goes_on(at, depth):
                if not depth:
                    break
                tokens.at = at
                if keys[at] not in _SET_OPERATORS:
                    tokens.refuse()
                self.descend()
                self.rest_of_query()
                self.nesting -= 1
                if tokens.key() != ")":
                    tokens.refuse()
                at = tokens.at - 1
            at += 1
        tokens.at = at
        if at == start:
            tokens.refuse()
