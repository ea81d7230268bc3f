"""Write a whole policy for observed traffic."""

import itertools
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from flowtap.model.rules import Protocol, Transport
from ftc.compile.rules import tables
from ftc.compile.rules.permissions import Grant, Link
from ftc.language.diagnostics import plural
from ftc.language.values import show, show_fact
from ftc.suggest import spelling
from ftc.suggest.current import Current
from ftc.suggest.draft import Draft, Evidence
from ftc.suggest.logs import Gap
from ftc.suggest.usage import Usage, Use

_HEADER = """\
# Written by ftc suggest. It allows what was seen, attacks included, and nothing
# else: read it, and try it in audit mode. Traffic does not show why a request was
# made, so add only_while and must_match rules yourself."""
_UNJUDGED = """\
# Some requests are known only from Zeek's or Suricata's logs, which show no headers
# or bodies. Audit mode will tell whether their rules lack a "with"."""
_WITHHELD = """\
# What could not be read on these ports stays blocked. To let anything pass on one,
# put its rule here in place of its may_connect and may_request rules:"""
_LISTED = 50
_COMMENT_COLUMN = 72

_R = TypeVar("_R", Link, Grant)


class Suggestion:
    def __init__(self, usage: Usage, current: Current | None) -> None:
        self._usage, self._current = usage, current
        self._conditions = list(current.permissions.conditions if current else ())
        kept = self._kept_grants()
        answered = {use: n for use, n in usage.uses.items() if use.answered}
        self.draft = draft = Draft(answered, kept)
        self.unanswered = {u: n for u, n in usage.uses.items() if not u.answered}
        # A rule that is kept unseen needs its connection too.
        lacking = {(*grant[:2], grant.request.protocol) for grant in kept}
        lacking -= {link[:3] for link in draft.links}
        for link in current.permissions.links if current else ():
            if link[:3] in lacking:
                unread = link._replace(protocol=Transport.TCP)
                draft.links[link] = draft.links.pop(unread, Evidence())
        self._spoken: defaultdict[str, set[object]] = defaultdict(set)
        for link in draft.links:
            self._spoken[link.client].add(link.protocol)

    def text(self, monitor: str) -> str:
        sections = [
            [_HEADER, _UNJUDGED] if self._usage.unjudged else [_HEADER],
            self._current.statements() if self._current else [],
            list(self._services()),
            list(self._protection(monitor)),
            list(self._rules(self.draft.links)),
            list(self._rules(self.draft.grants)),
            [spelling.rule(c, self._spoken[c.service]) for c in self._conditions],
            self._shelved(),
            self._withheld(),
            *(
                _listed(f"These connections {gap.value}", found)
                for gap, found in self._gaps()
            ),
            _listed("Left out, as no rule can name them", self.draft.unwritable),
            _listed("Left out, as they were never answered", self.unanswered),
        ]
        return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"

    @property
    def warnings(self) -> Iterator[str]:
        rules = (*self.draft.links.values(), *self.draft.grants.values())
        if count := sum(evidence.forbidden for evidence in rules):
            yield (
                f"the monitor had reported the traffic of {plural(count, 'rule')}, "
                "marked FORBIDDEN; delete those that allow attacks"
            )
        if count := len(self.draft.unwritable):
            yield f"no rule can name {count:,} of the things seen; see the policy's end"
        for grant, evidence in self.draft.grants.items():
            if evidence.uses and grant.request.target in ("*", "*.*", "/**"):
                yield f"a rule had to allow every name: {spelling.rule(grant)}"
        yield from gap_warnings(self._usage)
        for link, evidence in self.draft.links.items():
            ends = f"{show(link.client)} to {show(link.server)}"
            if not isinstance(link.protocol, Protocol):
                if any(use.request for use in evidence.uses):
                    yield f"nothing is read from {ends}, as not all of it would pass"
            elif _has_strays(evidence):
                yield (
                    f"connections from {ends} that could not be read stay blocked, as "
                    "a scanner could have made them; if they are yours, see the "
                    "policy's end"
                )
            elif any(use.gap is Gap.UNREADABLE for use in evidence.uses):
                yield (
                    f"only_while or must_match needs the requests from {ends} to be "
                    "read, so those that cannot be are still blocked"
                )

    def _gaps(self) -> Iterator[tuple[Gap, list[Use]]]:
        return ((g, [use for use in self._usage.uses if use.gap is g]) for g in Gap)

    def _shelved(self) -> list[str]:
        lines = [f"# {line}" for line in self._rules(self.draft.shelved)]
        heading = '# Once their "tcp" ports can be read, these would be the rules:'
        return lines and [heading, *lines]

    def _withheld(self) -> list[str]:
        links = [
            link._replace(protocol=Transport.TCP)
            for link, evidence in self.draft.links.items()
            if isinstance(link.protocol, Protocol) and _has_strays(evidence)
        ]
        lines = sorted(f"# {spelling.rule(link)}" for link in links)
        return lines and [_WITHHELD, *lines]

    def _kept_grants(self) -> list[Grant]:
        """Those that ``only_while`` and ``must_match`` refer to."""
        sent = {(c.service, c.request) for c in self._conditions}
        served = {(c.service, c.serving) for c in self._conditions}
        return [
            grant
            for grant in (self._current.permissions.grants if self._current else ())
            if (grant.client, grant.request.plain) in sent
            or (
                grant.client if grant.request.receives else grant.server,
                grant.request.plain,
            )
            in served
        ]

    def _services(self) -> Iterator[str]:
        used = {name for link in self.draft.links for name in link[:2]}
        for name, members in sorted(self._usage.members.items()):
            if name in used:
                for member in sorted(filter(spelling.can_quote, members)):
                    yield show_fact(tables.SERVICE, (name, member))

    def _protection(self, monitor: str) -> Iterator[str]:
        if self._current and self._current.protected:
            return
        names = self._current.guardable if self._current else self._usage.protected
        used = {name for link in self.draft.links for name in link[:2]}
        chosen = sorted(n for n in names if self._current or n in used)
        yield from (
            show_fact("protected", (n,)) for n in chosen if spelling.can_quote(n)
        )
        rule = f"execute[flowtap:protect(name, {show(monitor)})] :- "
        if chosen:
            yield rule + "protected(name)"
        else:
            yield "# Replace the addresses above with ports, and then protect them:"
            yield f"# {rule}service(name, _)"

    def _rules(self, rules: Mapping[_R, Evidence]) -> Iterator[str]:
        for row in sorted(rules, key=lambda row: (row[:2], spelling.rule(row))):
            text = spelling.rule(row, self._spoken[row.client])
            yield f"{text:<{_COMMENT_COLUMN}}  # {_remark(row, rules[row])}"


def _has_strays(evidence: Evidence) -> bool:
    return any(use.is_public and use.gap is Gap.UNREADABLE for use in evidence.uses)


def _remark(row: Link | Grant, evidence: Evidence) -> str:
    remark = f"seen {spelling.times(evidence.count)}"
    gaps = {use.gap for use in evidence.uses}
    if isinstance(row, Grant):
        targets = {use.request.target: use for use in evidence.uses if use.request}
        if targets.keys() - {row.request.target}:
            example = spelling.deed(targets[min(targets)])
            forms = f"in {len(targets):,} forms such " if len(targets) > 1 else ""
            remark += f", {forms}as {example}"
    elif row.protocol is None:
        remark += "; no narrower rule can name its IP protocol"
    elif row.protocol is Transport.TCP and Gap.UNREADABLE in gaps:
        remark += "; some of it could not be read, so anything passes"
    elif row.protocol is Transport.TCP and gaps == {Gap.OLDER}:
        remark += "; older than the observation, so anything passes"
    elif row.protocol is Transport.TCP:
        remark += "; its requests are not read"
    return remark + "; FORBIDDEN at the time" * evidence.forbidden


def gap_warnings(usage: Usage) -> Iterator[str]:
    for gap in Gap:
        uses = (use._replace(request=None) for use in usage.uses if use.gap is gap)
        if events := sorted(set(map(spelling.event, uses))):
            more = f" and {len(events) - 1:,} more" * (len(events) > 1)
            yield f"some connections ({events[0]}{more}) {gap.value}"


def _listed(heading: str, uses: Iterable[Use]) -> list[str]:
    events = sorted(set(map(spelling.event, uses)))
    lines = [f"#   {event}" for event in itertools.islice(events, _LISTED)]
    if len(events) > _LISTED:
        lines.append(f"#   and {len(events) - _LISTED:,} more")
    return lines and [
        *textwrap.wrap(f"# {heading}:", 84, subsequent_indent="# "),
        *lines,
    ]
