"""A table's rows, and the hash indexes that joins ask of it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from ftc.engine.limits import LimitMeter
from ftc.language.syntax import ANYTHING, Term, Variable
from ftc.language.values import Row

Columns = tuple[int, ...]


def key_of(columns: Sequence[int]) -> Callable[[Row], Any]:
    """A hash key. For one column it is the bare value, which saves a tuple."""
    return itemgetter(*columns) if columns else itemgetter(slice(0))


def row_of(columns: Sequence[int]) -> Callable[[Row], Row]:
    if len(columns) == 1:
        return itemgetter(slice(columns[0], columns[0] + 1))
    return key_of(columns)


class Selection(NamedTuple):
    """What an atom asks of a row by itself: constants and repeated variables."""

    columns: Columns
    constants: Row
    equal: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, terms: Sequence[Term]) -> "Selection":
        fixed = {i: t for i, t in enumerate(terms) if not isinstance(t, Variable)}
        equal = tuple(
            (first, i)
            for i, term in enumerate(terms)
            if isinstance(term, Variable)
            and term != ANYTHING
            and (first := terms.index(term)) != i
        )
        return cls(tuple(fixed), tuple(fixed.values()), equal)

    def apply(self, rows: Collection[Row]) -> Collection[Row]:
        if self.columns:
            pick, constants = row_of(self.columns), self.constants
            rows = [row for row in rows if pick(row) == constants]
        for left, right in self.equal:
            rows = [row for row in rows if row[left] == row[right]]
        return rows


class Relation:
    """Indexes are built when first asked for, and kept current as rows come."""

    def __init__(self, rows: Collection[Row], meter: LimitMeter) -> None:
        self.rows = rows
        self._meter = meter
        self._groups: dict[Columns, dict[Row, list[Row]]] = {}
        self._keys: dict[tuple[Selection, Columns], set[Any]] = {}
        self._indexes: dict[tuple[Selection, Columns, Columns], dict[Any, Any]] = {}
        self._followers: list[Callable[[Collection[Row]], None]] = []

    def grow(self, fresh: set[Row]) -> None:
        """Add rows that the relation does not hold yet."""
        assert isinstance(self.rows, set)
        self.rows |= fresh
        for follow in self._followers:
            follow(fresh)

    def select(self, selection: Selection) -> Collection[Row]:
        columns, constants, equal = selection
        rows = self.rows
        if columns:
            # One pass serves all the rules that differ only in their constants.
            if columns not in self._groups:
                groups = self._groups[columns] = defaultdict(list)
                pick = row_of(columns)
                self._follow(rows, lambda new: _group(groups, map(pick, new), new))
            rows = self._groups[columns].get(constants, ())
        if equal:
            self._meter.spend(len(rows))
            rows = Selection((), (), equal).apply(rows)
        return rows

    def keys(self, selection: Selection, columns: Columns) -> set[Any]:
        """The distinct keys among the selected rows."""
        if (selection, columns) not in self._keys:
            keys = self._keys[selection, columns] = set()
            key = key_of(columns)
            self._follow(
                self.select(selection),
                lambda new: keys.update(map(key, new)),
                selection,
            )
        return self._keys[selection, columns]

    def index(
        self, selection: Selection, columns: Columns, wanted: Columns
    ) -> dict[Any, list[Row]]:
        """For each key, the ``wanted`` columns of the selected rows."""
        name = selection, columns, wanted
        if name not in self._indexes:
            index = self._indexes[name] = defaultdict(list)
            key, pick = key_of(columns), row_of(wanted)

            def add(new: Collection[Row]) -> None:
                # Rows that differ only in unwanted columns would multiply a join.
                if new and len(next(iter(new))) > len(columns + wanted):
                    both = map(row_of(columns + wanted), new)
                    new = dict(zip(both, new, strict=True)).values()
                _group(index, map(key, new), map(pick, new))

            self._follow(self.select(selection), add, selection)
        return self._indexes[name]

    def _follow(
        self,
        rows: Collection[Row],
        add: Callable[[Collection[Row]], None],
        selection: Selection | None = None,
    ) -> None:
        add(rows)
        self._meter.spend(len(rows))
        self._followers.append(
            (lambda new: add(selection.apply(new))) if selection else add
        )


def _group(
    groups: dict[Any, list[Row]], keys: Iterable[Any], rows: Iterable[Row]
) -> None:
    for key, row in zip(keys, rows, strict=True):
        groups[key].append(row)
