"""Checks beyond the language: contracts' constants, regexes, rights, and rules."""

import time
from collections.abc import Iterator

from ftc.compile import block, tap
from ftc.compile.rules import lint as rules_lint
from ftc.language import safety, schema, validators
from ftc.language.diagnostics import Report
from ftc.language.program import EDGE_BLOCK, TAP, Atom, Call, Program, Rule
from ftc.language.syntax import ANYTHING, Variable

# A short filter or regex can be costly to compile. What this much processor
# time does not reach is checked when the policy is evaluated.
_SECONDS = 0.5

_ASK_ADMIN = "only a policy that an admin applies may use it"


def check(program: Program, admin: bool, report: Report) -> None:
    deadline = time.thread_time() + _SECONDS
    for rule in (rule for rules in program.rules.values() for rule in rules):
        if not admin:
            _check_rights(rule, report)
        for call in rule.body:
            if isinstance(call, Call) and time.thread_time() < deadline:
                _check_regex(call, report)
    for head in _heads(program, EDGE_BLOCK):
        if time.thread_time() < deadline:
            _check_block(head, report)
    for head in _heads(program, TAP):
        if time.thread_time() < deadline:
            _check_tap(head, admin, report)
    rules_lint.check(program, report, time.thread_time() + _SECONDS)


def require_rights(program: Program, admin: bool) -> None:
    """For a program that was checked before it was known who would apply it."""
    if not admin:
        report = Report()
        check(program, admin, report)
        report.finish()


def _heads(program: Program, action: str) -> Iterator[Atom]:
    for table in program.defined(action):
        yield from (rule.head for rule in program.rules.get(table, ()))
        yield from (Atom(table, *fact) for fact in program.facts.get(table, ()))


def _check_block(head: Atom, report: Report) -> None:
    for position, read in enumerate((tap.read_port, block.read_prefix)):
        if not isinstance(term := head.terms[position], Variable):
            try:
                read(term)
            except tap.TapError as error:
                span = head.term_spans[position] if head.term_spans else head.span
                report.error(span, "contract", error.message, error.hint)


def _check_tap(head: Atom, admin: bool, report: Report) -> None:
    readers = (
        *(tap.read_port, tap.read_port),
        *(tap.read_flow, tap.read_action, tap.read_attributes),
    )
    found = {}
    for position, term in enumerate(head.terms):
        if isinstance(term, Variable):
            continue
        try:
            found[position] = value = readers[position](term)
            if isinstance(value, dict):
                if value.get("provider") and not admin:
                    raise tap.TapError("provider is for admins", _ASK_ADMIN)
                if 3 in found:
                    tap.check_together(str(found[3]), value)
        except tap.TapError as error:
            span = head.term_spans[position] if head.term_spans else head.span
            report.error(span, "contract", error.message, error.hint)


def _check_regex(call: Call, report: Report) -> None:
    if call.builtin == "validate_string" and isinstance(call.inputs[0], str):
        try:
            validators.compile_regex(call.inputs[0])
        except validators.RegexError as error:
            report.error(call.span, "regex", error.message, error.hint)


def _check_rights(rule: Rule, report: Report) -> None:
    """A hidden column reads "None", and a join on it would match everything."""
    uses = None
    for atom in rule.body:
        if isinstance(atom, Call):
            continue
        name = atom.table.name
        if name in schema.ADMIN_TABLES:
            message = f"the table '{name}' is for admins"
            report.error(atom.span, "rights", message, _ASK_ADMIN)
        elif column := schema.ADMIN_COLUMNS.get(name):
            term = atom.terms[schema.TABLES[name].index(column)]
            uses = uses or safety.uses(rule)
            if not isinstance(term, Variable) or (term != ANYTHING and uses[term] > 1):
                message = f"the column '{column}' of '{name}' is for admins"
                hint = "use host_id" if column == "host_name" else _ASK_ADMIN
                report.error(atom.span, "rights", message, hint)
