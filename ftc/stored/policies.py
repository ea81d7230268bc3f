"""Policies that the API stores: one to a text, known by the resource's name.

Neutron imports this, so it must not need openstacksdk.
"""

import dataclasses
import enum
from collections.abc import Iterator, Mapping

from ftc import policy
from ftc.compile import lint
from ftc.language import checker, schema
from ftc.language.diagnostics import Report, did_you_mean
from ftc.language.program import Atom, Program, as_prefix
from ftc.language.source import Source
from ftc.language.syntax import Policy

# What a status can hold.
DETAIL_CHARACTERS = 4096
REASON_CHARACTERS = 1024
UNCOVERED_PORTS = 1000

_UNNAMED = "(unnamed)"
_NO_POLICIES = schema.DATASOURCES - {schema.CLUSTER} | {"builtin"}


class Mode(enum.StrEnum):
    ENFORCE = "enforce"
    AUDIT = "audit"


class Status(enum.StrEnum):
    BUILD = "BUILD"
    ACTIVE = "ACTIVE"
    DEGRADED = "DEGRADED"
    ERROR = "ERROR"


def label(name: str) -> str:
    """In quotes, a name such as "web.yaml" or "/" is not taken for a file's."""
    return f"'{name or _UNNAMED}'"


class Project:
    """A project's named policies, as one of them sees the others."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self._texts = {as_prefix(name): (name, text) for name, text in texts.items()}
        # The prefixes looked up, found or not. No other can change the result.
        self.consulted: set[str] = set()

    def size_read_by(self, text: str) -> int:
        """At most so many characters of the others must be checked with this text."""
        if any(f"{prefix}:" in text for prefix in self._texts):
            return sum(len(other) for _, other in self._texts.values())
        return 0

    def link(self, name: str, text: str) -> Program:
        """The policy with the tables, but not the actions, of those that it reads."""
        report = Report()
        policies = [_read(name, text, report)]
        self.consulted.add(as_prefix(policies[0].name))
        for reader in policies:  # The loop appends to what it iterates over.
            for prefix in sorted(set(_prefixes(reader)) - self.consulted):
                self.consulted.add(prefix)
                if prefix in self._texts:
                    policies.append(_without_actions(*self._texts[prefix], report))
        program = _link(policies, report)
        self._require_tables(program, report)
        # Each policy answers for its own `error` and `warning` rows.
        own = program.policies[:1]
        return dataclasses.replace(program, policies=own, warnings=report.finish())

    def _require_tables(self, program: Program, report: Report) -> None:
        """To read a misspelt or vanished table as empty would delete contracts."""
        for rule in (rule for rules in program.rules.values() for rule in rules):
            for atom in rule.body:
                if isinstance(atom, Atom) and atom.table.name in schema.CLUSTER_TABLES:
                    message = f"a stored policy cannot read '{atom.table.name}'"
                    hint = "give a policy that names pods to flowtap-pods cloud instead"
                    report.error(atom.span, "datasource", message, hint)
                if not isinstance(atom, Atom) or atom.table not in program.undefined:
                    continue
                owner, table = atom.table
                if not owner:
                    prefix = table.partition(":")[0]
                    message = f"the project has no policy '{prefix}'"
                    hint = did_you_mean(prefix, self._texts, "create it")
                elif owner != rule.head.table.policy:
                    message = f"the policy '{owner}' defines no table '{table}'"
                    hint = "add a fact or a rule for it there"
                else:
                    message = f"nothing defines the table '{table}'"
                    hint = program.hint_for(atom.table)
                report.error(atom.span, "datasource", message, hint)


def _read(name: str, text: str, report: Report) -> Policy:
    found = policy.parse(Source.from_text(label(name), text), report)
    if not found:
        report.finish()
    if found[1:]:
        message = "a stored policy's text holds one policy, and this is a second"
        report.fatal(found[1].span, "policy", message, "store each on its own")
    return dataclasses.replace(found[0], name=name or _UNNAMED)


def _without_actions(name: str, text: str, report: Report) -> Policy:
    whole = _read(name, text, report)
    tables = [s for s in whole.statements if s.heads[0].modal != "execute"]
    return dataclasses.replace(whole, statements=tables)


def _link(policies: list[Policy], report: Report) -> Program:
    program = checker.link(policies, report)
    # The others have lost their actions, and are checked on their own.
    own = dataclasses.replace(program, policies=program.policies[:1])
    lint.check(own, False, report)
    return program


def _prefixes(reader: Policy) -> Iterator[str]:
    for statement in reader.statements:
        for literal in statement.body:
            prefix, _, table = literal.table.partition(":")
            if table and prefix not in _NO_POLICIES:
                yield prefix
