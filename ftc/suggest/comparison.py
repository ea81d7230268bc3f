"""Compare a policy with observed traffic: legitimate, missing and excess rules."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from flowtap.model.rules import Protocol
from ftc.compile.rules import tables
from ftc.compile.rules.entries import Entry
from ftc.compile.rules.permissions import Grant, Link
from ftc.compile.rules.requests import Request
from ftc.language.values import printable
from ftc.suggest import spelling
from ftc.suggest.current import Current
from ftc.suggest.draft import Draft, Evidence
from ftc.suggest.graph import Graph, Service, Standing
from ftc.suggest.graph import Link as Edge
from ftc.suggest.lookup import Lookup
from ftc.suggest.usage import Usage, Use

_HEADINGS = {
    "legitimate": "Legitimate: allowed, and seen",
    "missing": "Missing: seen, and not allowed. Each is an attack, or a rule to add",
    "excess": "Excess: allowed, and never seen",
    "violated": "Violated: allowed as such, but reported by the monitor",
}
_STANDINGS = {"legitimate": Standing.LEGITIMATE, "excess": Standing.EXCESS}
_ENOUGH_SHOWN = 3


class Finding(NamedTuple):
    client: str
    server: str
    rule: str
    # A few words for a drawing.
    label: str
    times: int
    # Where the policy has the rule.
    place: str | None = None
    # Narrower rules that would do for the traffic seen.
    enough: tuple[str, ...] = ()


Findings = Mapping[str, list[Finding]]


def compare(usage: Usage, current: Current) -> Findings:
    permissions = current.permissions
    links: dict[tuple[str, str], list[Link]] = defaultdict(list)
    granted: dict[tuple[str, str], list[Request]] = defaultdict(list)
    for link in permissions.links:
        links[link[:2]].append(link)
    for grant in permissions.grants:
        granted[grant[:2]].append(grant.request)
    lookups = {pair: Lookup(granted[pair]) for pair in {u[:2] for u in usage.uses}}

    used: dict[Link | Grant, Evidence] = defaultdict(Evidence)
    unlinked: dict[Use, int] = {}
    ungranted: dict[Use, int] = {}
    violated: Counter[Finding] = Counter()
    for use, count in usage.uses.items():
        carrying = [link for link in links[use[:2]] if _carries(link, use)]
        allowing: list[Grant] = []
        read = any(isinstance(link.protocol, Protocol) for link in carrying)
        if use.request and (read or not carrying):
            matching = lookups[use[:2]].matching(use.request)
            allowing = [Grant(*use[:2], pattern) for pattern in matching]
            if not allowing:
                ungranted[use] = count
        if not carrying:
            unlinked[use] = count
            continue
        rows: list[Link | Grant] = [*carrying, *allowing]
        for row in rows:
            used[row].uses[use] = count
        # Other reports may be of an older policy, and this one has been asked.
        timed = any(
            (g.client, g.request.plain) in permissions.occasions for g in allowing
        )
        if use not in ungranted and (
            use.violation in ("integrity", "protocol", "limit")
            or (use.violation == "request" and timed)
        ):
            text = f"{spelling.event(use)} ({use.violation})"
            label = f"{spelling.deed(use)} ({use.violation})"
            violated[Finding(*use[:2], text, label, 0)] += count

    found: dict[str, list[Finding]] = {name: [] for name in _HEADINGS}
    stated: list[tuple[Link | Grant, Entry]] = [*permissions.links.items()]
    for row, entry in (*stated, *permissions.grants.items()):
        place = str(current.entries.place(entry))
        finding = _finding(row, used[row])._replace(place=place)
        if finding.times:
            found["legitimate"].append(finding._replace(enough=_enough(row, used[row])))
        else:
            found["excess"].append(finding)
    connections, requests = Draft(unlinked), Draft(ungranted)
    wanted = requests.grants | requests.shelved
    named = {use for evidence in wanted.values() for use in evidence.uses}
    nameless = {use: count for use, count in ungranted.items() if use not in named}
    found["missing"] = [
        *(_finding(*item) for item in connections.links.items()),
        *(_finding(*item) for item in wanted.items()),
        *(
            Finding(*use[:2], spelling.event(use), spelling.deed(use), count)
            for use, count in (connections.unwritable | nameless).items()
        ),
    ]
    found["violated"] = [f._replace(times=count) for f, count in violated.items()]
    return {name: sorted(some, key=lambda f: f[:3]) for name, some in found.items()}


def of_draft(draft: Draft) -> Findings:
    """A suggested policy's rules, by what the monitor thought of their traffic."""
    found: dict[str, list[Finding]] = {name: [] for name in _HEADINGS}
    for rules in (draft.links, draft.grants):
        for row, evidence in rules.items():
            kind = "legitimate" if evidence.count else "excess"
            kind = "missing" if evidence.forbidden else kind
            found[kind].append(_finding(row, evidence))
    return {name: sorted(some, key=lambda f: f[:3]) for name, some in found.items()}


def text(findings: Findings) -> Iterator[str]:
    for name, heading in _HEADINGS.items():
        if findings[name]:
            yield heading
            for finding in findings[name]:
                seen = f"seen {spelling.times(finding.times)}"
                yield f"  {finding.rule}  # {seen if finding.times else finding.place}"
                if enough := finding.enough:
                    more = len(enough) - _ENOUGH_SHOWN
                    shown = ", ".join(enough[:_ENOUGH_SHOWN])
                    rest = f" and {more:,} more" if more > 0 else ""
                    yield printable(f"    # wider than needed for {shown}{rest}")
            yield ""
    yield ", ".join(f"{len(findings[name]):,} {name}" for name in _HEADINGS) + "."


def as_json(findings: Findings) -> dict[str, Any]:
    keys = ("client", "server", "rule", "times", "place", "enough")
    return {
        name: [{key: getattr(finding, key) for key in keys} for finding in some]
        for name, some in findings.items()
    }


def graph(findings: Findings, protected: Iterable[str], title: str) -> Graph:
    """One line for each pair of services and standing."""
    groups: dict[tuple[str, str, Standing], list[Finding]] = defaultdict(list)
    for name, some in findings.items():
        for finding in some:
            standing = _STANDINGS.get(name, Standing.VIOLATION)
            groups[finding.client, finding.server, standing].append(finding)
    edges = [
        Edge(
            *key,
            _summary(some),
            tuple(f"{f.label}, {spelling.times(f.times)}" for f in some),
        )
        for key, some in groups.items()
    ]
    return Graph([Service(name) for name in sorted(protected)], edges, title)


def _summary(findings: list[Finding]) -> str:
    """Requests say more than the connection that carries them."""
    requests = [f for f in findings if not f.rule.startswith(tables.MAY_CONNECT)]
    first, *others = requests or findings
    return f"{first.label} +{len(others)}" if others else first.label


def _carries(link: Link, use: Use) -> bool:
    spoken = use.request.protocol if use.request else link.protocol
    return (
        link.transport in (None, use.transport)
        and (link.ports is None or use.port in link.ports)
        and (link.protocol is spoken or not isinstance(link.protocol, Protocol))
    )


def _finding(row: Link | Grant, evidence: Evidence) -> Finding:
    return Finding(*row[:2], spelling.rule(row), _label(row), evidence.count)


def _label(row: Link | Grant) -> str:
    if isinstance(row, Grant):
        return str(row.request)
    port = f"/{tables.show_ports(row.ports)}" if row.ports else ""
    return f"{row.protocol or 'any'}{port}"


def _enough(row: Link | Grant, evidence: Evidence) -> tuple[str, ...]:
    needed = Draft(evidence.uses)
    if isinstance(row, Grant):
        wider = not any(g.request.covers(row.request) for g in needed.grants)
        return tuple(sorted(map(_label, needed.grants))) if wider else ()
    if row.transport == "icmp" or len(row.ports or range(65535)) <= len(needed.links):
        return ()
    return tuple(sorted(map(_label, needed.links)))
