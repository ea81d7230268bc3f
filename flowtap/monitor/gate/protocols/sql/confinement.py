"""Find the columns in which every row that a statement touches has a given value."""

from typing import Final

from flowtap.monitor.gate.protocols.sql.effects import NONE, Columns, Slot
from flowtap.monitor.gate.protocols.sql.lexing import words
from flowtap.monitor.gate.protocols.sql.tokens import CLOSE, OPEN, VALUE, Tokens

# They end an INTERVAL.
UNITS: Final = words("""
    MICROSECOND SECOND MINUTE HOUR DAY WEEK MONTH QUARTER YEAR DAY_HOUR DAY_MICROSECOND
    DAY_MINUTE DAY_SECOND HOUR_MICROSECOND HOUR_MINUTE HOUR_SECOND MINUTE_MICROSECOND
    MINUTE_SECOND SECOND_MICROSECOND YEAR_MONTH
""")
# What binds more loosely than AND, or in some sql_mode does. The second line shows that
# parentheses hold a query, and no condition.
_LOOSE: Final = words("""
    OR XOR || := , QUALIFY
    UNION EXCEPT INTERSECT ORDER LIMIT FETCH FOR VALUES
""")
_NOTABLE: Final = _LOOSE | UNITS | words("AND && BETWEEN CASE END INTERVAL ( )")

# By the database and the table that qualify the column, either of which may be empty.
Terms = dict[tuple[str, str], Columns]


class _Level:
    """A condition, or a part of one between parentheses."""

    def __init__(self, start: int, first: int) -> None:
        # Where its present term starts, and which is the first equality found in it.
        self.start = start
        self.first = first
        self.betweens = 0
        # Each CASE and INTERVAL is counted until it has surely ended.
        self.open = 0
        self.is_loose = False


def terms(tokens: Tokens, start: int, end: int, queries: dict[int, int]) -> Terms:
    """The terms ``column = value`` that AND joins at the top of a condition.

    ``queries`` has the end of each subquery by its start.
    """
    keys = tokens.keys
    found: list[tuple[int, Slot]] = []
    outer: list[_Level] = []
    level, at = _Level(start, 0), start
    while at < end:
        key = keys[at]
        if key not in _NOTABLE:
            pass
        elif key == "AND" or key == "&&":
            if level.betweens:
                level.betweens -= 1
            elif not level.open:
                _equality(tokens, level.start, at, found)
                level.start = at + 1
        elif tokens.roles[at] == OPEN:
            if at == level.start and at not in queries:
                outer.append(level)
                level = _Level(at + 1, len(found))
            else:
                at = _closing(tokens, at, queries)
        elif tokens.roles[at] == CLOSE:
            follows = keys[at + 1]
            is_term = at + 1 == end or follows in ("AND", "&&", ")")
            _finish(tokens, level, at, is_term, found)
            level = outer.pop()
        elif key == "BETWEEN":
            level.betweens += 1
        elif key == "CASE" or key == "INTERVAL":
            level.open += 1
        elif key in _LOOSE:
            level.is_loose |= not level.open
        elif level.open and tokens.ends_operand(at - 1):
            level.open -= 1
        at += 1
    _finish(tokens, level, end, True, found)
    result: Terms = {}
    for column, slot in found:
        parts = ["", "", *tokens.parts(column)]
        columns = result.setdefault((parts[-3], parts[-2]), {})
        columns.setdefault(tokens.column(parts[-1]), []).append(slot)
    return result


def of_table(found: Terms, database: str, alias: str, is_alone: bool) -> Columns:
    qualifiers = [("", alias)]
    if database:
        qualifiers.append((database, alias))
    if is_alone:
        qualifiers.append(("", ""))
    confined: Columns = {}
    for qualifier in qualifiers:
        for column, slots in found.get(qualifier, NONE).items():
            confined.setdefault(column, []).extend(slots)
    return confined


def slot(tokens: Tokens, start: int, end: int, compared: bool) -> Slot | None:
    """If these tokens are a plain value."""
    first = tokens.keys[start]
    if tokens.keys[end - 1] != VALUE or not (
        end == start + 1 or (end == start + 2 and first in ("-", "N"))
    ):
        return None
    return Slot(tokens.place(end - 1), first == "-", compared)


class Assignments:
    """What a statement writes to the columns of one row."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        # In folded case, and empty for a column that has none.
        self.tables: set[str] = set()
        self._plain: Columns = {}
        self._computed: set[str] = set()
        self._may_be_any = False

    def add(self, column: str, value: Slot | None) -> None:
        name = self._tokens.column(column)
        # _rowid is the primary key, and servers match letters loosely outside ASCII.
        self._may_be_any |= name == "_rowid" or not column.isascii()
        if value is None:
            self._computed.add(name)
        else:
            self._plain.setdefault(name, []).append(value)

    def written(self) -> Columns:
        """The columns that are given a plain value."""
        return self._unless_computed(self._plain)

    def kept(self, confined: Columns) -> Columns:
        """The columns that stay confined."""
        return self._unless_computed(
            {
                name: slots + self._plain.get(name, [])
                for name, slots in confined.items()
            }
        )

    def _unless_computed(self, columns: Columns) -> Columns:
        if self._may_be_any:
            return NONE
        return {name: s for name, s in columns.items() if name not in self._computed}


def _closing(tokens: Tokens, at: int, queries: dict[int, int]) -> int:
    depth = 0
    while True:
        if tokens.roles[at] == OPEN:
            depth += 1
            if at in queries:
                at = queries[at]
                continue
        elif tokens.roles[at] == CLOSE:
            depth -= 1
            if not depth:
                return at
        at += 1


def _finish(
    tokens: Tokens, level: _Level, end: int, counts: bool, found: list[tuple[int, Slot]]
) -> None:
    if counts and not (level.is_loose or level.open or level.betweens):
        _equality(tokens, level.start, end, found)
    else:
        del found[level.first :]


def _equality(
    tokens: Tokens, start: int, end: int, found: list[tuple[int, Slot]]
) -> None:
    if not 3 <= end - start <= 6:
        return
    keys, column = tokens.keys, start
    value: Slot | None = None
    if not tokens.is_name(start) or keys[start + 1] == VALUE:
        column = end - 1
        if tokens.is_name(column) and keys[end - 2] in ("=", "<=>"):
            value = slot(tokens, start, end - 2, True)
    elif keys[start + 1] in ("=", "<=>"):
        value = slot(tokens, start + 2, end, True)
    elif keys[start + 1] == "IN" and keys[start + 2] == "(" and keys[end - 1] == ")":
        value = slot(tokens, start + 3, end - 1, True)
    if value is not None:
        found.append((column, value))
