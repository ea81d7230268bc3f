"""Resolve a body's literals to tables and builtins, and arguments to columns."""

from collections.abc import Mapping, Sequence

from ftc.language import builtins, schema
from ftc.language.diagnostics import Report, did_you_mean, plural
from ftc.language.program import Atom, Call, Condition, Table, as_prefix, how_to_define
from ftc.language.source import Span
from ftc.language.syntax import ANYTHING, Literal, Policy, Term, Variable
from ftc.language.values import show

# What people expect to be a builtin or a keyword, and what to write for it.
_EXPECTED = {
    **dict.fromkeys(("neq", "ne", "not_equal", "notequal"), "write not equal(x, y)"),
    "eq": "write equal(x, y)",
    **dict.fromkeys(("le", "lte"), "write lteq(x, y)"),
    **dict.fromkeys(("ge", "gte"), "write gteq(x, y)"),
    "min": "there is no such builtin; write two rules, with lteq and with gt",
    "Not": "write 'not' or 'NOT'",
}


def builtin_named(name: str, policy: Policy) -> bool:
    """Whether this name, without a prefix, is a builtin's."""
    return (
        name in builtins.CONGRESS
        or name in ("true", "false")
        or (policy.kind == "z3" and name in builtins.BITWISE)
    )


class Names:
    """Resolves literals, once the heads of all policies are known."""

    def __init__(
        self, policies: Sequence[Policy], defined: Mapping[Table, int], report: Report
    ) -> None:
        self._prefixes = {as_prefix(policy.name): policy.name for policy in policies}
        self._defined = defined
        self._report = report
        # A statement that was refused may have defined any table.
        self._all_heads_known = not report.errors
        self.widths = dict(defined)
        self.undefined: dict[Table, Span] = {}

    def resolve(self, literal: Literal, policy: Policy) -> Condition | None:
        """Return None after reporting an error."""
        prefix, _, name = literal.table.partition(":")
        if not name:
            prefix, name = "", prefix
        if prefix == "builtin" or builtin_named(name, policy):
            return self._call(literal, prefix, name)
        # A policy may have had the name "kubernetes" before the datasource did.
        is_shadowed = prefix == schema.CLUSTER and (
            Table(self._prefixes.get(prefix, ""), name) in self._defined
        )
        if prefix in schema.DATASOURCES and not is_shadowed:
            return self._datasource(literal)
        if not prefix or prefix in self._prefixes:
            owner = self._prefixes[prefix] if prefix else policy.name
            return self._local(literal, Table(owner, name))
        return self._foreign(literal, prefix)

    def positional(self, literal: Literal) -> bool:
        for argument in literal.arguments:
            if argument.column is not None:
                self._report.error(
                    argument.span,
                    "column",
                    f"'{literal.table}' has no named or numbered columns",
                    "only datasource tables do; give the arguments in order",
                )
                return False
        return True

    def _call(self, literal: Literal, prefix: str, name: str) -> Call | None:
        builtin = builtins.ALL.get(name)
        if builtin is None:
            hint = did_you_mean(name, builtins.ALL, "see the list of builtins")
            hint = _EXPECTED.get(name, hint)
            message = f"there is no builtin '{name}'"
            self._report.error(literal.name_span, "table", message, hint)
            return None
        terms = _terms(literal)
        if len(terms) != builtin.inputs + builtin.outputs:
            self._report.error(
                literal.span,
                "arity",
                f"the builtin '{name}' takes {builtin.inputs + builtin.outputs} "
                f"arguments, not {len(terms)} (Congress would read an empty table)",
                f"give its inputs ({builtin.inputs}), then its outputs "
                f"({builtin.outputs})",
            )
            return None
        if prefix not in ("", "builtin"):
            self._report.warning(
                literal.name_span,
                "quirk",
                f"as in Congress, this is the builtin '{name}', whatever its prefix",
                f"write builtin:{name}",
            )
        if not self.positional(literal):
            return None
        inputs, outputs = terms[: builtin.inputs], terms[builtin.inputs :]
        return Call(name, inputs, outputs, literal.span, literal.negated)

    def _datasource(self, literal: Literal) -> Atom | None:
        if literal.table in schema.TABLES:
            terms = self._columns(literal, schema.TABLES[literal.table])
            if terms is None:
                return None
            self._check_booleans(literal, terms)
            return self._atom(literal, Table("", literal.table), terms)
        message = (
            f"there is no table '{literal.table}', so its columns are unknown"
            if _has_named_columns(literal)
            else f"there is no table '{literal.table}' (Congress would read it as "
            "empty)"
        )
        hint = did_you_mean(literal.table, schema.TABLES, "see the list of tables")
        self._report.error(literal.name_span, "table", message, hint)
        return None

    def _check_booleans(self, literal: Literal, terms: tuple[Term, ...]) -> None:
        for column, term in zip(schema.TABLES[literal.table], terms, strict=True):
            if column not in schema.BOOLEAN_COLUMNS or isinstance(term, Variable):
                continue
            if term not in ("True", "False", "None"):
                self._report.warning(
                    literal.span,
                    "value",
                    f"the column '{column}' is never {show(term)}, so no row matches",
                    'write "True" or "False"',
                )

    def _columns(
        self, literal: Literal, columns: tuple[str, ...]
    ) -> tuple[Term, ...] | None:
        listing = f"the columns are {', '.join(columns)}"
        given: dict[int, Term] = {}
        errors = len(self._report.errors)
        named = False
        for position, (term, span, column) in enumerate(literal.arguments):
            if column is None and named:
                message = "a positional argument follows a named column"
                self._report.error(span, "column", message, "name this column too")
                continue
            if column is None and position >= len(columns):
                message = f"'{literal.table}' has only {len(columns)} columns"
                self._report.error(span, "arity", message, listing)
                break
            if column is not None:
                named = True
                if column not in columns and column not in range(len(columns)):
                    meant = "tenant_id" if column == "project_id" else str(column)
                    message = f"'{literal.table}' has no column '{column}'"
                    hint = did_you_mean(meant, columns, listing)
                    self._report.error(span, "column", message, hint)
                    continue
                position = columns.index(column) if isinstance(column, str) else column
            if position in given:
                message = f"the column '{columns[position]}' is given twice"
                self._report.error(span, "column", message, "give each column once")
            given[position] = term
        if len(self._report.errors) > errors:
            return None
        return tuple(given.get(position, ANYTHING) for position in range(len(columns)))

    def _local(self, literal: Literal, table: Table) -> Atom | None:
        if not self.positional(literal):
            return None
        width, given = self._defined.get(table), len(literal.arguments)
        if width is None:
            self._never_defined(literal, table)
        elif given != width:
            columns = plural(width, "column")
            message = f"'{literal.table}' has {columns}, and this gives {given}"
            if given > width:
                hint = "remove the extra arguments, or add them to the table's heads"
                self._report.error(literal.span, "arity", message, hint)
                return None
            hint = "the missing ones match anything; write _ for each to say so"
            self._report.warning(literal.span, "arity", message, hint)
        return self._atom(literal, table, _terms(literal))

    def _never_defined(self, literal: Literal, table: Table) -> None:
        if table in self.undefined:
            return
        self.undefined[table] = literal.name_span
        if not (self._all_heads_known and self._report.wants_warnings):
            return
        known = (other.name for other in self._defined)
        hint = _EXPECTED.get(table.name, how_to_define(table, len(literal.arguments)))
        hint = did_you_mean(table.name, known, hint)
        for name in (*schema.TABLES, *(f"builtin:{name}" for name in builtins.ALL)):
            if name.partition(":")[2] == table.name:
                hint = f"did you mean '{name}'?"
        message = f"the table '{literal.table}' is used and never defined"
        self._report.warning(literal.name_span, "undefined", message, hint)

    def _foreign(self, literal: Literal, prefix: str) -> Atom:
        named = _has_named_columns(literal)
        # Without a schema, no row that a facts file gives could be matched by name.
        table = Table("", literal.table + ("(named columns)" if named else ""))
        if table not in self.undefined and self._report.wants_warnings:
            self._report.warning(
                literal.name_span,
                "datasource",
                f"ftc has no datasource or policy '{prefix}', so '{literal.table}' "
                "is empty",
                did_you_mean(
                    prefix,
                    (name for n in (schema.DATASOURCES, self._prefixes) for name in n),
                    "if it is a policy, give its file too",
                ),
            )
        self.undefined.setdefault(table, literal.name_span)
        return self._atom(literal, table, _terms(literal))

    def _atom(self, literal: Literal, table: Table, terms: tuple[Term, ...]) -> Atom:
        self.widths[table] = max(self.widths.get(table, 0), len(terms))
        return Atom(table, terms, literal.span, literal.negated)


def _has_named_columns(literal: Literal) -> bool:
    return any(argument.column is not None for argument in literal.arguments)


def _terms(literal: Literal) -> tuple[Term, ...]:
    return tuple(argument.term for argument in literal.arguments)
