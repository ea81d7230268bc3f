"""Check that a rule binds every variable that it needs."""

from collections import Counter, defaultdict

from ftc.language import schema
from ftc.language.diagnostics import Report, did_you_mean
from ftc.language.program import Call, Rule, needs, variables
from ftc.language.syntax import ANYTHING, Literal, Statement, Variable

_LOOK_CONSTANT = {"true", "false", "none", "tcp", "udp", "icmp", "active"}


def check_fact(head: Literal, follows_rule: bool, report: Report) -> bool:
    for term, span, _ in head.arguments:
        if isinstance(term, Variable):
            hint = f'for a string, write "{term.name}"'
            if follows_rule:
                hint = f"is a comma missing before '{head.table}'? Otherwise, {hint}"
            message = f"a fact cannot hold the variable '{term.name}'"
            report.error(span, "unsafe", message, hint)
            return False
    return True


def check_rule(rule: Rule, statement: Statement, report: Report) -> None:
    bound = _bound(rule)
    reported: set[Variable] = set()

    def require(literal: Literal, count: int | None, where: str) -> None:
        for term, span, _ in literal.arguments[:count]:
            if not isinstance(term, Variable) or term in bound or term in reported:
                continue
            if term == ANYTHING and count is None:
                continue
            reported.add(term)
            hint = did_you_mean(
                term.name,
                sorted(variable.name for variable in bound),
                "use it in a table that is not negated"
                + (", or write _ for any value" if count is None else "")
                + f'; for a string, write "{term.name}"',
            )
            message = f"nothing binds the variable '{term.name}' {where}"
            report.error(span, "unsafe", message, hint)

    for condition, literal in zip(rule.body, statement.body, strict=True):
        if isinstance(condition, Call):
            require(literal, len(condition.inputs), f"that '{literal.table}' reads")
        if condition.negated:
            require(literal, None, "under 'not'")
    require(statement.heads[0], len(rule.head.terms), "in the head")
    _warn_of_unquoted_strings(rule, statement, report)


def _bound(rule: Rule) -> set[Variable]:
    positive = [condition for condition in rule.body if not condition.negated]
    missing = [set(needs(condition)) for condition in positive]
    waiting = defaultdict(list)
    for index, wanted in enumerate(missing):
        for variable in wanted:
            waiting[variable].append(index)
    ready = [index for index, wanted in enumerate(missing) if not wanted]
    bound: set[Variable] = set()
    while ready:
        for variable in variables(positive[ready.pop()].terms):
            bound.add(variable)
            for index in waiting.pop(variable, ()):
                missing[index].remove(variable)
                if not missing[index]:
                    ready.append(index)
    return bound


def uses(rule: Rule) -> Counter[Variable]:
    return Counter(
        term
        for part in (rule.head, *rule.body)
        for term in part.terms
        if isinstance(term, Variable)
    )


def _warn_of_unquoted_strings(rule: Rule, statement: Statement, report: Report) -> None:
    counts = None
    for literal in statement.body:
        if ":" in literal.table and literal.table not in schema.TABLES:
            continue  # Its values are not ours to know.
        for position, (term, span, column) in enumerate(literal.arguments):
            is_tag = literal.table == schema.PORT_TAGS and (
                column in ("tag", 1) or (column is None and position == 1)
            )
            if (
                isinstance(term, Variable)
                and _looks_constant(term.name, is_tag)
                and term.name != column
                and (counts := counts or uses(rule))[term] == 1
            ):
                report.warning(
                    span,
                    "variable",
                    f"'{term.name}' is a variable, so it matches every value",
                    f'for a string, write "{term.name}"',
                )


def _looks_constant(name: str, is_tag: bool) -> bool:
    stands_for_any = len(name) == 1 or name.startswith("_") or "tag" in name.lower()
    return name.lower() in _LOOK_CONSTANT or (is_tag and not stands_for_any)
