"""Check parsed policies and join them into one program."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import cast

from flowtap.model.rules import MAX_INSPECTORS
from ftc.language import safety, schema, strata
from ftc.language.diagnostics import Report, plural
from ftc.language.names import Names, builtin_named
from ftc.language.program import ACTIONS, Atom, Program, Rule, Table, as_prefix
from ftc.language.source import Span
from ftc.language.syntax import Literal, Policy, Statement, Term
from ftc.language.values import Real, Row, show_fact

CONDITIONS = 100
ARGUMENTS = 100
NAME_CHARACTERS = 255

_TAP_SHAPE = "execute[flowtap:tap(source, destination, flow, action[, attributes])]"
_PROTECT_SHAPE = "execute[flowtap:protect(service, monitor[, attributes])]"
_ISOLATE_SHAPE = "execute[flowtap:isolate(service[, attributes])]"
_INSPECT_SHAPE = "execute[flowtap:inspect(service, inspector, ...)]"
# Each action's shape, and its fewest and most arguments.
_ACTIONS = {
    "flowtap:tap": (_TAP_SHAPE, 4, 5),
    "flowtap:protect": (_PROTECT_SHAPE, 2, 3),
    "flowtap:isolate": (_ISOLATE_SHAPE, 1, 2),
    "flowtap:inspect": (_INSPECT_SHAPE, 2, 1 + MAX_INSPECTORS),
    "flowtap:edge_block": ("execute[flowtap:edge_block(port, prefix)]", 2, 2),
}


def link(policies: Sequence[Policy], report: Report) -> Program:
    """Errors go to ``report``; the program then holds only the sound rules."""
    _check_policy_names(policies, report)
    for policy in policies:
        _warn_of_missing_commas(policy, report)
    heads = []
    widths: dict[Table, int] = {}
    first: dict[Table, Span] = {}
    for policy, statement in _after_events(policies, report):
        head = _head(statement, policy, report) if _fits(statement, report) else None
        if head is None:
            continue
        heads.append((policy, statement, head))
        first.setdefault(head.table, head.span)
        width = widths.setdefault(head.table, len(head.terms))
        if width != len(head.terms) and not head.table.is_action:
            _other_width(head, width, first[head.table], report)

    names = Names(policies, widths, report)
    facts: dict[Table, list[tuple[Row, Span]]] = defaultdict(list)
    rules: dict[Table, list[Rule]] = defaultdict(list)
    follows_rule = False
    for policy, statement, head in heads:
        names.positional(statement.heads[0])
        if _declares_empty(statement):
            continue
        if statement.body:
            if rule := _rule(head, statement, policy, names, report):
                rules[head.table].append(rule)
        elif safety.check_fact(statement.heads[0], follows_rule, report):
            facts[head.table].append((cast(Row, head.terms), head.span))
        follows_rule = bool(statement.body)
    for table, stated in facts.items():
        _warn_of_equal_numbers(table, stated, report)
    _warn_of_bare_taps(first, widths, rules, report)
    return Program(
        policies=tuple(policy.name for policy in policies),
        facts=dict(facts),
        rules=dict(rules),
        strata=strata.stratify(rules, report),
        widths=names.widths,
        undefined=names.undefined,
        warnings=(),
    )


def _declares_empty(statement: Statement) -> bool:
    """Its head defines the table, and needs no variable bound."""
    body = [(c.table, c.negated, c.modal, len(c.arguments)) for c in statement.body]
    return body == [("false", False, None, 0)]


def _check_policy_names(policies: Sequence[Policy], report: Report) -> None:
    seen: dict[str, Policy] = {}
    for policy in policies:
        other = seen.setdefault(as_prefix(policy.name), policy)
        if other is not policy:
            message = f"{other.span.source.name} has a policy '{other.name}' too"
            report.error(policy.span, "policy", message, "rename one of them")


def _warn_of_missing_commas(policy: Policy, report: Report) -> None:
    """The condition after the gap is a statement, and the rule holds without it."""
    for rule, after in itertools.pairwise(policy.statements):
        head = after.heads[0]
        if not rule.body or after.body or head.modal or not report.wants_warnings:
            continue
        source, start, _ = head.span
        gap = source.text[rule.body[-1].span.end : start]
        if (
            source is rule.span.source
            and "\n" in gap
            and not gap.lstrip().startswith((";", ".", "]"))
            and _indentation(head.span) > _indentation(rule.span)
        ):
            report.warning(
                head.name_span,
                "comma",
                "this is indented like a condition, but the rule above has ended",
                "add the missing comma, or end that rule with ';'",
            )


def _indentation(span: Span) -> int:
    text = span.source.text
    line = text[text.rfind("\n", 0, span.start) + 1 : span.start].expandtabs()
    return len(line) - len(line.lstrip())


def _warn_of_bare_taps(
    first: Mapping[Table, Span],
    widths: Mapping[Table, int],
    rules: Mapping[Table, list[Rule]],
    report: Report,
) -> None:
    bodies = (rule.body for group in rules.values() for rule in group)
    read = {c.table for body in bodies for c in body if isinstance(c, Atom)}
    for table, span in first.items():
        if table.name == "tap" and widths[table] in (4, 5) and table not in read:
            message = "'tap' is an ordinary table, so it makes no contract"
            report.warning(span, "action", message, f"write {_TAP_SHAPE}")


def _after_events(
    policies: Sequence[Policy], report: Report
) -> Iterator[tuple[Policy, Statement]]:
    """The statements that remain once ``insert[]`` and ``delete[]`` have run."""
    by_name = {policy.name: policy for policy in policies}
    placed = []
    for policy in policies:
        for statement in policy.statements:
            target = by_name.get(statement.target) if statement.target else policy
            if target is None:
                message = f"there is no policy '{statement.target}' to change"
                report.error(statement.span, "policy", message, "give its file too")
            else:
                placed.append((target, statement))
    deleted = {
        _identity(policy, statement): position
        for position, (policy, statement) in enumerate(placed)
        if statement.change == "delete"
    }
    for position, (policy, statement) in enumerate(placed):
        if not deleted or deleted.get(_identity(policy, statement), -1) < position:
            yield policy, statement


def _identity(policy: Policy, statement: Statement) -> tuple[str, str]:
    def shapes(literals: Sequence[Literal]) -> list[str]:
        return sorted(
            repr((table, negated, modal, [(a.column, a.term) for a in arguments]))
            for table, arguments, _, negated, modal in literals
        )

    return policy.name, repr((shapes(statement.heads), shapes(statement.body)))


def _fits(statement: Statement, report: Report) -> bool:
    if len(statement.body) > CONDITIONS:
        message = f"the rule has more than {CONDITIONS} conditions"
        report.error(statement.span, "limit", message, "split it into several tables")
        return False
    for literal in (*statement.heads, *statement.body):
        if len(literal.arguments) > ARGUMENTS or len(literal.table) > NAME_CHARACTERS:
            report.error(
                literal.span,
                "limit",
                f"a table has at most {ARGUMENTS} columns, and a name of at most "
                f"{NAME_CHARACTERS} characters",
                "state one fact for each value",
            )
            return False
    return True


def _head(statement: Statement, policy: Policy, report: Report) -> Atom | None:
    head = statement.heads[0]
    if problem := _problem_with_head(statement, policy):
        report.error(statement.heads[-1].name_span, *problem)
        return None
    name = f"execute[{head.table}]" if head.modal == "execute" else head.table
    action = head.table.lower().replace(".", ":").split(":")
    is_ours = f"flowtap:{action[-1]}" in _ACTIONS
    meant = action[0] == "flowtap" or is_ours
    if head.modal == "execute" and name not in ACTIONS and meant:
        message = f"'{head.table}' is not FlowTap's action, so it makes no contract"
        hint = f"write flowtap:{action[-1] if is_ours else 'tap'}"
        report.warning(head.name_span, "action", message, hint)
    terms: tuple[Term, ...] = tuple(argument.term for argument in head.arguments)
    spans = tuple(argument.span for argument in head.arguments)
    return Atom(Table(policy.name, name), terms, head.span, term_spans=spans)


def _problem_with_head(
    statement: Statement, policy: Policy
) -> tuple[str, str, str] | None:
    head = statement.heads[0]
    if len(statement.heads) > 1:
        hint = "write ':-' before a body, and one rule or fact for each head"
        return "head", "a statement has only one head", hint
    if head.negated:
        hint = "say what holds, and use 'not' in the body of another rule"
        return "head", "a head cannot be negated", hint
    if head.modal == "execute":
        if head.table in _ACTIONS:
            (shape, least, most), given = _ACTIONS[head.table], len(head.arguments)
            if not least <= given <= most:
                word = "or" if most == least + 1 else "to"
                takes = f"{least} {word} {most} arguments, not {given}"
                return "arity", f"{head.table} takes {takes}", f"write {shape}"
        elif head.table.startswith("flowtap:"):
            hint = "write " + " or ".join(shape for shape, _, _ in _ACTIONS.values())
            return "head", f"there is no action '{head.table}'", hint
        return None
    if head.modal and statement.body:
        hint = "the only modal for a head is execute[...]"
        return "modal", f"the modal {head.modal}[...] cannot be a rule's head", hint
    if head.modal == "delete":
        message = (
            "a fact cannot be deleted (Congress would ignore the modal and add it)"
        )
        return "modal", message, "remove the fact instead"
    if ":" in head.table:
        hint = "drop the prefix; to ask for an action, write execute[service:action()]"
        if head.table in schema.TABLES:
            hint = "a policy only reads this table; to try rows out, use --facts"
        elif head.table in _ACTIONS:
            hint = f"write {_ACTIONS[head.table][0]}"
        return "head", f"a head cannot have a prefix, as '{head.table}' does", hint
    if builtin_named(head.table, policy):
        hint = "choose another name; or is a comma missing before it?"
        return "head", f"a head cannot be the builtin '{head.table}'", hint
    return None


def _other_width(head: Atom, width: int, first: Span, report: Report) -> None:
    report.error(
        head.span,
        "arity",
        f"'{head.table.name}' has {plural(len(head.terms), 'column')} here, and "
        f"{width} at {first}",
        "give all heads of a table the same number of arguments",
    )


def _rule(
    head: Atom, statement: Statement, policy: Policy, names: Names, report: Report
) -> Rule | None:
    body = []
    for literal in statement.body:
        if literal.modal:
            message = f"the modal {literal.modal}[...] cannot be in a body"
            hint = "derive a table, and use it both here and in the modal's rule"
            report.error(literal.span, "modal", message, hint)
        elif condition := names.resolve(literal, policy):
            body.append(condition)
    if len(body) < len(statement.body):
        return None
    rule = Rule(head, tuple(body))
    safety.check_rule(rule, statement, report)
    return rule


def _warn_of_equal_numbers(
    table: Table, stated: list[tuple[Row, Span]], report: Report
) -> None:
    if not any(isinstance(value, Real) for row, _ in stated for value in row):
        return
    # Keyed by text, as a hostile policy could choose integers of one hash.
    seen: dict[str, Row] = {}
    for row, span in stated:
        key = [int(v) if isinstance(v, Real) and v.is_integer() else v for v in row]
        other = seen.setdefault(repr(key), row)
        if other != row and report.wants_warnings:
            report.warning(
                span,
                "quirk",
                f"ftc keeps both this fact and {show_fact(table.name, other)}; "
                "Congress keeps only the first",
                "write the number the same way in both",
            )
