"""Find the mistakes in rule tables that show without a cloud."""

import contextlib
import time
from collections.abc import Iterator

from ftc.compile.rules import tables
from ftc.compile.rules.entries import CODE, Entries
from ftc.compile.rules.permissions import Permissions
from ftc.language.diagnostics import Report, did_you_mean
from ftc.language.program import ACTIONS, GUARDS, INSPECT, Atom, Program, Table
from ftc.language.source import Span

_NAMES = [name for name in tables.COLUMNS if name not in ACTIONS]
_PROTECT = 'execute[flowtap:protect(name, "MONITOR")] :- service(name, _)'


class _OutOfTime(Exception):
    pass


class _Timed(Entries):
    deadline = 0.0

    def spend(self, work: int) -> None:
        if time.thread_time() > self.deadline:
            raise _OutOfTime


def check(program: Program, report: Report, deadline: float) -> None:
    """What is not reached by ``deadline`` is found when the policy is evaluated."""
    # A statement that was refused may have been the row that another one needs.
    complete = not report.errors
    bodies = (rule.body for rules in program.rules.values() for rule in rules)
    read = {c.table for body in bodies for c in body if isinstance(c, Atom)}
    protecting = {table.policy for table in program.guards}
    misshapen = set()
    for table, span in _heads(program):
        columns = tables.COLUMNS.get(table.name, ())
        fits = bool(columns) and program.widths[table] == len(columns)
        if table.policy not in protecting:
            if fits and complete and table not in read and table.name != tables.SERVICE:
                message = f"nothing enforces '{table.name}': no service is protected"
                report.warning(span, CODE, message, f"add {_PROTECT} to this policy")
        elif columns and not fits:
            message = f"'{table.name}' has {len(columns)} columns"
            report.error(span, "arity", message, f"they are {', '.join(columns)}")
            misshapen.add(table.policy)
        elif not columns and complete and table not in read:
            _unread(table, span, report)
    for table in program.defined(INSPECT):
        if complete and table.policy not in protecting:
            facts = program.facts.get(table)
            span = facts[0][1] if facts else program.rules[table][0].head.span
            message = "nothing is inspected, since no service is protected"
            report.error(span, CODE, message, f"add {_PROTECT} to this policy")
    for policy in sorted(protecting - misshapen) if complete else ():
        entries = _Timed(program, policy, report)
        entries.deadline = deadline
        with contextlib.suppress(_OutOfTime):
            entries.check_heads()
            for name in (tables.SERVICE, *GUARDS, INSPECT):
                list(entries.of(name))
            Permissions(entries)


def _heads(program: Program) -> Iterator[tuple[Table, Span]]:
    first = {table: rules[0].head.span for table, rules in program.rules.items()}
    first |= {table: facts[0][1] for table, facts in program.facts.items()}
    own = set(program.policies)
    for table, span in first.items():
        if table.policy in own and not table.is_action:
            yield table, span


def _unread(table: Table, span: Span, report: Report) -> None:
    """A misspelt ``must_match`` would otherwise be a rule that restricts nothing."""
    if table.name in ("error", "warning") or not report.wants_warnings:
        return
    message = f"'{table.name}' is not a rule table, and nothing reads it"
    if hint := did_you_mean(table.name, _NAMES, ""):
        report.error(span, CODE, message, hint)
    else:
        report.warning(span, CODE, message, f"the rule tables are {', '.join(_NAMES)}")
