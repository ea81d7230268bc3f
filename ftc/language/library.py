"""Read policies in the YAML format of Congress's library."""

import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import yaml

from ftc.language.diagnostics import Report, did_you_mean
from ftc.language.parser import Parser
from ftc.language.source import Source, Span
from ftc.language.syntax import Policy

_POLICY_KEYS = ("name", "rules", "description", "kind", "abbreviation", "depends-on")
_RULE_KEYS = ("rule", "name", "comment")
_KINDS = (
    *("nonrecursive", "action", "z3", "materialized"),
    *("database", "delta", "datasource"),
)
_DEPTH = 8
_NODES = 100_000
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# Editors and pasting put tabs and no-break spaces where YAML wants spaces.
_MARGIN = re.compile(
    r"^(?=.)[ \t\xa0-]{0,200}(?:[a-z][a-z-]{0,11}:\xa0)?", re.MULTILINE
)
# Each form takes all that it looked at, even if it is not closed: linear time.
_STRING_OR_COMMENT = re.compile(
    r""""(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|/\*.*?(?:\*/|\Z)"""
    r"|(?P<comment>(?:#|//)[^\n]*)",
    re.DOTALL,
)
_SHAPE = "a policy has a 'name', and 'rules': a list of '- rule: ...'"


@dataclass
class _Node:
    span: Span
    # Scalars stay text, so that a policy may be named "no" or "1.10".
    text: str | None = None
    items: "list[_Node] | None" = None
    pairs: "list[tuple[_Node, _Node]] | None" = None


def read(source: Source, report: Report) -> list[Policy]:
    text = _MARGIN.sub(_with_spaces, source.text)
    return _Reader(Source(source.name, text), report).policies()


def _with_spaces(margin: re.Match[str]) -> str:
    return margin[0].replace("\t", "  ").replace("\xa0", " ")


class _Reader:
    """Builds on YAML events: a loader would recurse as deep as a text asks."""

    def __init__(self, source: Source, report: Report) -> None:
        self._source = source
        self._report = report
        self._parser = Parser(report)
        self._anchors: dict[str, _Node] = {}
        self._nodes = 0
        # Aliases may repeat a rule, but not multiply the file.
        self._characters_left = len(source.text) + 65536
        breaks = re.finditer("[\n\x85\u2028\u2029]", source.text)
        self._line_starts = [0, *(found.end() for found in breaks)]

    def policies(self) -> list[Policy]:
        policies = []
        events = yaml.parse(self._source.text, _LOADER)
        try:
            for event in events:
                if isinstance(event, yaml.DocumentStartEvent):
                    self._anchors.clear()
                    document = self._node(next(events), events, 0)
                    if document.text != "" and (policy := self._policy(document)):
                        policies.append(policy)
        except yaml.YAMLError as error:
            self._not_yaml(error)
        if not policies and not self._report.errors:
            self._error(Span(self._source, 0, 0), "the file holds no policy", _SHAPE)
        return policies

    def _not_yaml(self, error: yaml.YAMLError) -> None:
        text = self._source.text
        if isinstance(error, yaml.MarkedYAMLError):
            at, problem = self._offset(error.problem_mark), error.problem
        else:
            found = yaml.reader.Reader.NON_PRINTABLE.search(text)
            at, problem = found.start() if found else 0, "a control character"
        hint = "check the indentation; write a rule as 'rule: >' and indent it below"
        if text.startswith("`", at):
            hint = "remove the Markdown fence"
        self._error(Span(self._source, at, at + 1), f"invalid YAML: {problem}", hint)

    def _offset(self, mark: object) -> int:
        line, column = getattr(mark, "line", 0), getattr(mark, "column", 0)
        if line >= len(self._line_starts):
            return len(self._source.text)
        return min(self._line_starts[line] + column, len(self._source.text))

    def _node(
        self, event: yaml.Event, events: Iterator[yaml.Event], depth: int
    ) -> _Node:
        start, end = self._offset(event.start_mark), self._offset(event.end_mark)
        node = _Node(Span(self._source, start, end))
        self._nodes += 1
        if depth > _DEPTH or self._nodes > _NODES:
            message = f"the YAML has more than {_DEPTH} levels or {_NODES:,} values"
            self._report.fatal(node.span, "limit", message, _SHAPE)
        anchor = getattr(event, "anchor", None) or ""
        if isinstance(event, yaml.AliasEvent):
            if anchor not in self._anchors:
                hint = "define it first with &, or put the text between quotes"
                self._report.fatal(node.span, "yaml", "unknown alias", hint)
            return self._anchors[anchor]
        if isinstance(event, yaml.ScalarEvent):
            node.text = event.value
            if event.style in ("|", ">"):
                below = self._source.text.find("\n", start, end) + 1
                node.span = Span(self._source, max(start, below), end)
        else:
            inside = itertools.takewhile(
                lambda other: not isinstance(other, yaml.CollectionEndEvent), events
            )
            children = [self._node(child, events, depth + 1) for child in inside]
            if isinstance(event, yaml.SequenceStartEvent):
                node.items = children
            else:
                node.pairs = list(zip(children[::2], children[1::2], strict=True))
        if anchor:
            self._anchors[anchor] = node
        return node

    def _policy(self, node: _Node) -> Policy | None:
        keys = self._mapping(node, _POLICY_KEYS, required=("name", "rules"))
        if keys is None:
            return None
        name = self._text(keys["name"], "name", 1, 255).strip()
        policy = Policy(name, keys["name"].span)
        if "abbreviation" in keys:
            self._text(keys["abbreviation"], "abbreviation", 1, 5)
        if "kind" in keys:
            self._set_kind(policy, keys["kind"])
        rules = keys["rules"]
        if rules.items is None:
            self._error(rules.span, "'rules' is not a list", _SHAPE)
        for item in rules.items or ():
            if rule := self._mapping(item, _RULE_KEYS, required=("rule",)):
                self._add_rule(policy, rule["rule"])
        return policy

    def _set_kind(self, policy: Policy, node: _Node) -> None:
        policy.kind = (node.text or "").strip()
        if policy.kind not in _KINDS:
            hint = did_you_mean(policy.kind, _KINDS, f"use one of {', '.join(_KINDS)}")
            self._error(node.span, f"unknown kind '{policy.kind}'", hint)
        elif policy.kind in ("z3", "action", "delta"):
            self._report.warning(
                node.span,
                "quirk",
                f"unlike Congress, ftc evaluates kind '{policy.kind}' like any other",
                "integers do not wrap at 32 bits, and t+ and t- are ordinary tables",
            )

    def _add_rule(self, policy: Policy, node: _Node) -> None:
        if node.text is None:
            self._error(node.span, "the rule is not text", "write it after 'rule: >'")
            return
        self._characters_left -= len(node.text)
        if self._characters_left < 0:
            message = "aliases repeat too much text"
            self._report.fatal(node.span, "limit", message, "write each rule once")
        errors = len(self._report.errors)
        source = Source(self._source.name, node.text, within=node.span)
        self._check_folded_comments(source)
        statements = self._parser.parse(source)
        if len(statements) != 1 and len(self._report.errors) == errors:
            self._error(
                statements[1].span if statements else node.span,
                f"a 'rule' holds one statement, and this holds {len(statements)}",
                "is a comma missing? Otherwise give each statement its own '- rule:'",
            )
        policy.statements += statements

    def _check_folded_comments(self, rule: Source) -> None:
        for found in _STRING_OR_COMMENT.finditer(rule.text):
            if found["comment"] and self._report.wants_warnings:
                span = Span(rule, *found.span())
                if "\n" in span.in_file().text:
                    self._report.warning(
                        span,
                        "quirk",
                        "YAML joins these lines, so the comment hides the next one too",
                        "write 'rule: |', which keeps lines apart, or use /* ... */",
                    )

    def _mapping(
        self, node: _Node, allowed: Collection[str], required: Collection[str]
    ) -> dict[str, _Node] | None:
        keys: dict[str, _Node] = {}
        for key, value in node.pairs or ():
            name = key.text or ""
            if name in keys:
                hint = "start each rule with '-', and each policy with '---'"
                self._error(key.span, f"'{name}' is given twice", hint)
            elif name not in allowed:
                hint = did_you_mean(name, allowed, f"use {', '.join(allowed)}")
                self._error(key.span, f"unknown key '{name[:40]}'", hint)
            keys[name] = value
        if missing := [name for name in required if name not in keys]:
            self._error(node.span, f"'{missing[0]}' is missing here", _SHAPE)
            return None
        return keys

    def _text(self, node: _Node, key: str, shortest: int, longest: int) -> str:
        text = node.text or ""
        if not shortest <= len(text.strip()) <= longest:
            hint = f"give {shortest} to {longest} characters"
            self._error(node.span, f"'{key}' is empty, too long or not text", hint)
        return text

    def _error(self, span: Span, message: str, hint: str) -> None:
        self._report.error(span, "yaml", message, hint)
