"""Find every verb on every table in a query, an INSERT, an UPDATE or a DELETE."""

import logging
from collections.abc import Iterator, Sequence

from sqlglot import exp
from sqlglot.dialects.mysql import MySQL

from flowtap.monitor.gate.protocols.budget import Meter
from flowtap.monitor.gate.protocols.findings import OverLimit, Unreadable
from flowtap.monitor.gate.protocols.sql import confinement, vocabulary, words
from flowtap.monitor.gate.protocols.sql.effects import Access, Columns, access
from flowtap.monitor.gate.protocols.sql.words import Kind, Token

# It would log tenants' text.
logging.getLogger("sqlglot").setLevel(logging.CRITICAL)

_DIALECT = MySQL()
_SECONDS_PER_TOKEN = 4e-5
_WRITES = ("INSERT", "REPLACE", "UPDATE", "DELETE")
_MODIFIERS = ("LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "IGNORE", "INTO")
_AFTER_TABLES = (
    *("WHERE", "GROUP", "HAVING", "ORDER", "LIMIT", "UNION", "EXCEPT", "INTERSECT"),
    *("SET", "UPDATE", "RETURNING", "WINDOW", "WITH", "VALUES"),
)
# Where sqlglot's precedence is not the server's, or the server's has a setting.
_LOOSE = ("XOR", "||", ":=")

# A verb, its table, and the columns that are confined and written.
_Use = tuple[str, exp.Table, Columns, Columns]


def accesses(tokens: Sequence[Token], meter: Meter) -> list[Access]:
    try:
        return list(_accesses(tokens, meter))
    except Unreadable:
        raise
    except RecursionError:
        raise OverLimit("the SQL is nested too deeply") from None
    except Exception:
        # On odd text, sqlglot raises more than its own errors, and builds odd trees.
        raise Unreadable("the SQL does not parse") from None


def _accesses(tokens: Sequence[Token], meter: Meter) -> Iterator[Access]:
    replaces = tokens[0].key == "REPLACE"
    tokens = _plain(tokens)
    text, starts = words.rewrite(tokens)
    tree = _parse(text, len(tokens), meter)
    all_tables = [t for t in tree.find_all(exp.Table) if not t.find_ancestor(exp.Lock)]
    _cross_check(tree, all_tables, tokens, starts)
    yield from _calls(tree, tokens, starts)
    confinable = not any(token.key in _LOOSE for token in tokens)
    for verb, table, confined, written in _uses(tree, all_tables, replaces):
        parts = [part.name for part in table.parts]
        yield access(
            verb, parts, confined=confined if confinable else {}, written=written
        )


def _plain(tokens: Sequence[Token]) -> list[Token]:
    """Without the modifiers that sqlglot would take for a table, or refuse."""
    first, rest = tokens[0].key, list(tokens[1:])
    head = [tokens[0]]
    if first in _WRITES:
        modifiers = (*_MODIFIERS, "QUICK") if first == "DELETE" else _MODIFIERS
        while rest and rest[0].key in modifiers:
            del rest[0]
    if first in ("INSERT", "REPLACE"):
        head = [words.keyword("INSERT"), words.keyword("INTO")]
    for before, token in zip([head[-1], *rest], rest, strict=False):
        if token.key in ("INTO", "TABLE", "PROCEDURE", "LOW_PRIORITY"):
            raise Unreadable(f"no rule can allow {token.key} in a query")
        if (before.key, token.key) == ("VALUE", "FOR"):
            raise Unreadable("a sequence is read with VALUE FOR; use NEXTVAL()")
    return head + rest


def _parse(text: str, tokens: int, meter: Meter) -> exp.Expression:
    meter.work((tokens + 10) * _SECONDS_PER_TOKEN)
    # sqlglot backtracks, exponentially on some texts.
    parser = _DIALECT.parser(max_nodes=4 * tokens + 64)
    (tree,) = parser.parse(_DIALECT.tokenize(text), text)
    if not isinstance(
        tree,
        exp.Select
        | exp.SetOperation
        | exp.Subquery
        | exp.Insert
        | exp.Update
        | exp.Delete,
    ):
        raise Unreadable("the SQL does not parse")
    return tree


def _start(node: exp.Expression) -> int | None:
    first = node.parts[0] if isinstance(node, exp.Table) and node.parts else node
    return first.meta.get("start")


def _cross_check(
    tree: exp.Expression,
    tables: Sequence[exp.Table],
    tokens: Sequence[Token],
    starts: Sequence[int],
) -> None:
    """Refuse a tree that lacks something which the tokens plainly have."""
    found = {_start(table) for table in tables}
    names = {at for at, t in zip(starts, tokens, strict=True) if t.kind is Kind.NAME}
    selects = sum(token.key == "SELECT" for token in tokens)
    if (
        any(starts[index] not in found for index in _table_places(tokens))
        or not found <= names
        or not all(isinstance(table.this, exp.Identifier) for table in tables)
        or selects != sum(1 for _ in tree.find_all(exp.Select))
        or any(n is not tree for n in tree.find_all(exp.Insert, exp.Update, exp.Delete))
        or any(
            interval.text("unit").upper() not in vocabulary.UNITS
            for interval in tree.find_all(exp.Interval)
        )
    ):
        raise Unreadable("the SQL could be read in two ways")


def _table_places(tokens: Sequence[Token]) -> Iterator[int]:
    """The names that follow FROM or JOIN, or a comma in a list of tables."""
    # For each open parenthesis: whether it has a query, and is in its tables.
    in_query, in_tables = [True], [False]
    expected = False
    for index, token in enumerate(tokens):
        key, before = token.key, tokens[index - 1].key if index else ""
        if expected and token.kind is Kind.NAME and key not in vocabulary.RESERVED:
            yield index
        if key == "(":
            in_query.append(False)
            in_tables.append(expected)
            continue
        if key == ")" and len(in_query) > 1:
            del in_query[-1], in_tables[-1]
        elif key == "SELECT":
            in_query[-1], in_tables[-1] = True, False
        elif (key == "FROM" and in_query[-1]) or (key, index) == ("UPDATE", 0):
            in_tables[-1] = expected = True
            continue
        elif key in _AFTER_TABLES and before != "FOR":
            in_tables[-1] = False
        joins = key in (",", "JOIN", "STRAIGHT_JOIN") and before != "FOR"
        expected = key == "INTO" or (in_tables[-1] and joins)


def _calls(
    tree: exp.Expression, tokens: Sequence[Token], starts: Sequence[int]
) -> Iterator[Access]:
    """Taken from the tokens, as sqlglot knows the functions of every dialect."""
    with_columns = {
        _start(node.this)
        for node in tree.find_all(exp.Insert, exp.Schema, exp.TableAlias)
        if node.this
    } - {None}
    for index, token in enumerate(tokens[:-1]):
        if (
            token.kind is Kind.NAME
            and tokens[index + 1].key == "("
            and token.key not in vocabulary.NOT_CALLS
            and starts[index] not in with_columns
        ):
            if token.parts[-1].upper() == "LOAD_FILE":
                raise Unreadable("no rule can allow LOAD_FILE")
            yield access("call", token.parts)


def _uses(
    tree: exp.Expression, tables: Sequence[exp.Table], replaces: bool
) -> Iterator[_Use]:
    owned: dict[int, list[exp.Table]] = {}
    for table in tables:
        owned.setdefault(id(table.find_ancestor(exp.Select) or tree), []).append(table)
    own = owned.pop(id(tree), []) if not isinstance(tree, exp.Select) else []
    if isinstance(tree, exp.Insert):
        yield from _insert(tree, own, replaces)
    elif isinstance(tree, exp.Update):
        yield from _update(tree, own)
    elif isinstance(tree, exp.Delete):
        yield from _delete(tree, own)
    elif own:
        raise Unreadable("the SQL has a table outside any query")
    for siblings in owned.values():
        for table in siblings:
            if not _is_derived(table):
                query = table.find_ancestor(exp.Select)
                assert query
                yield "select", table, confinement.where(query, table, siblings), {}


def _is_derived(table: exp.Table) -> bool:
    """Whether it is DUAL, or surely a common table expression."""
    if table.db:
        return False
    if table.name == "DUAL" and not table.this.quoted:
        return True
    node: exp.Expr = table
    while parent := node.parent:
        if isinstance(parent, exp.With):
            # Servers differ on what else a definition sees, so that is a table.
            seen = (node.index or 0) + bool(parent.args.get("recursive"))
            return any(cte.alias == table.name for cte in parent.expressions[:seen])
        clause = parent.args.get("with_")
        if (
            clause
            and clause is not node
            and not isinstance(parent, exp.Insert)
            and any(cte.alias == table.name for cte in clause.expressions)
        ):
            return True
        node = parent
    return False


def _insert(
    tree: exp.Insert, own: Sequence[exp.Table], replaces: bool
) -> Iterator[_Use]:
    if len(own) != 1:
        raise Unreadable("the INSERT has no table, or several")
    row = confinement.row(tree)
    yield "insert", own[0], row, row
    # The row that is in the way may be anyone's, through another unique key.
    conflict = tree.args.get("conflict")
    if replaces:
        yield "delete", own[0], {}, {}
    if conflict:
        yield "update", own[0], {}, {}
        if tree.args.get("returning"):
            yield "select", own[0], {}, {}


def _update(tree: exp.Update, own: Sequence[exp.Table]) -> Iterator[_Use]:
    assignments = confinement.assignments(tree)
    if not own:
        raise Unreadable("the UPDATE has no table")
    if len(own) == 1 and not _joins(tree):
        confined = confinement.where(tree, own[0], own)
        kept, written = confinement.updated(confined, assignments)
        yield "update", own[0], kept, written
        if tree.args.get("returning"):
            yield "select", own[0], confined, {}
        return
    named = {column.table.casefold() for column, _ in assignments}
    yield from _several("update", named, own)


def _delete(tree: exp.Delete, own: Sequence[exp.Table]) -> Iterator[_Use]:
    if not own:
        raise Unreadable("the DELETE has no table")
    if len(own) == 1 and not _joins(tree) and own[0] is tree.this:
        confined = confinement.where(tree, own[0], own)
        yield "delete", own[0], confined, {}
        if tree.args.get("returning"):
            yield "select", own[0], confined, {}
        return
    lists = tree.args.get("tables") or ([tree.this] if tree.args.get("using") else [])
    targets = {id(t): t for node in lists for t in node.find_all(exp.Table)}
    named = {target.name.casefold() for target in targets.values()}
    yield from _several("delete", named, [t for t in own if id(t) not in targets])


def _joins(tree: exp.Expression) -> bool:
    return any(not join.find_ancestor(exp.Select) for join in tree.find_all(exp.Join))


def _several(verb: str, named: set[str], tables: Sequence[exp.Table]) -> Iterator[_Use]:
    """A write through a join: to the ``named`` tables, or to any if that is unsure."""
    known = {table.alias_or_name.casefold() for table in tables}
    if not tables:
        raise Unreadable(f"the {verb.upper()} has no table")
    for table in tables:
        if not named or named - known or table.alias_or_name.casefold() in named:
            yield verb, table, {}, {}
        yield "select", table, {}, {}
