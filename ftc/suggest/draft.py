"""The least that a policy must allow for some traffic to pass."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from flowtap.model import limits
from flowtap.model.rules import Protocol, Quirk, Transport
from ftc.compile.rules.permissions import Grant, Link
from ftc.compile.rules.requests import Request
from ftc.suggest import generalise, spelling
from ftc.suggest.logs import Gap
from ftc.suggest.lookup import Lookup
from ftc.suggest.usage import Use

_WITH_PORTS = (Transport.TCP, Transport.UDP, Transport.SCTP)


@dataclass
class Evidence:
    """The traffic behind a rule."""

    uses: dict[Use, int] = field(default_factory=dict)

    @property
    def count(self) -> int:
        """Of connections, or if a log has only the requests, of those."""
        return sum(self.uses[use] for use in self._counted)

    @property
    def forbidden(self) -> bool:
        """Whether the monitor's rules were against all of it."""
        return bool(self.uses) and all(use.violation for use in self._counted)

    @property
    def _counted(self) -> Collection[Use]:
        opened = (None, Gap.OLDER)
        return [u for u in self.uses if not u.request and u.gap in opened] or self.uses


class Draft:
    """``kept`` are rules that stay whether or not they are used."""

    def __init__(self, uses: Mapping[Use, int], kept: Collection[Grant] = ()) -> None:
        self.links: dict[Link, Evidence] = defaultdict(Evidence)
        self.grants: dict[Grant, Evidence] = defaultdict(Evidence)
        # For requests on ports that must go unread, or other traffic would be blocked.
        self.shelved: dict[Grant, Evidence] = defaultdict(Evidence)
        # Traffic of a service whose name no string can hold, or to an unknown port.
        self.unwritable: dict[Use, int] = {}

        pairs: dict[tuple[str, str], dict[Use, int]] = defaultdict(dict)
        for use, count in uses.items():
            has_place = use.port is not None or use.transport not in _WITH_PORTS
            if has_place and all(map(spelling.can_quote, use[:2])):
                pairs[use.client, use.server][use] = count
            else:
                self.unwritable[use] = count
        for grant in kept:
            self.grants[grant] = Evidence()
        chosen = {
            pair: _patterns(between, [g.request for g in kept if g[:2] == pair])
            for pair, between in pairs.items()
        }
        crowded = _crowded(chosen)
        for pair, between in pairs.items():
            needed = {grant.request.protocol for grant in kept if grant[:2] == pair}
            spoken = {} if pair in crowded else _spoken(between, chosen[pair], needed)
            for use, count in between.items():
                read = spoken.get(use.port) if use.transport == Transport.TCP else None
                self.links[_link(use, read)].uses[use] = count
                if use.request in chosen[pair]:
                    grant = Grant(*pair, chosen[pair][use.request])
                    is_read = read is grant.request.protocol
                    (self.grants if is_read else self.shelved)[grant].uses[use] = count


def _link(use: Use, read: Protocol | None) -> Link:
    if use.transport == Transport.ICMP:
        return Link(use.client, use.server, Transport.ICMP, None)
    if use.transport not in _WITH_PORTS:
        return Link(use.client, use.server, None, None)
    ports = range(use.port, use.port + 1) if use.port else None
    return Link(use.client, use.server, read or Transport(use.transport), ports)


def _spoken(
    uses: Iterable[Use], chosen: Mapping[Request, Request], needed: set[Protocol]
) -> dict[int | None, Protocol]:
    """The ports where rules can allow all but strangers' deeds, or must be obeyed."""
    protocols: dict[int | None, set[Protocol]] = defaultdict(set)
    unreadable = set()
    for use in uses:
        if use.request:
            protocols[use.port].add(use.request.protocol)
        fits_no_rule = use.request and use.request not in chosen
        if (use.gap is Gap.UNREADABLE or fits_no_rule) and not use.is_public:
            unreadable.add(use.port)
    return {
        port: min(found & needed or found)
        for port, found in protocols.items()
        if found & needed or (len(found) == 1 and port not in unreadable)
    }


def _patterns(uses: Iterable[Use], kept: list[Request]) -> dict[Request, Request]:
    requests = {use.request for use in uses if use.request}
    chosen = {}
    # A kept rule's only_while holds for it whatever forms it accepts.
    lookup = Lookup(pattern._replace(quirks=tuple(Quirk)) for pattern in kept)
    for request in requests:
        if found := lookup.matching(request):
            chosen[request] = found[0]._replace(quirks=request.quirks)
    rest = generalise.patterns(requests - chosen.keys())
    wide = {p for p in rest.values() if p and re.search(r"[{*]", p.target)}
    # With more, the pair is crowded in any case.
    lookup = Lookup(wide if len(wide) <= limits.RULES_ENTRIES else ())
    for request, pattern in rest.items():
        # /users/me needs no rule beside /users/{id}.
        if pattern == request:
            alike = (p for p in lookup.matching(request) if p.quirks == request.quirks)
            pattern = next(alike, pattern)
        if pattern:
            chosen[request] = pattern
    return chosen


def _crowded(
    chosen: Mapping[tuple[str, str], Mapping[Request, Request]],
) -> set[tuple[str, str]]:
    """The pairs of services whose rules would no longer fit in a contract."""
    sizes = {pair: len(set(found.values())) for pair, found in chosen.items()}
    rules: Counter[str] = Counter()
    crowded = set()
    for pair in sorted(sizes, key=lambda pair: (sizes[pair], pair)):
        more = Counter({name: sizes[pair] * pair.count(name) for name in pair})
        if any(rules[name] + more[name] > limits.RULES_ENTRIES for name in pair):
            crowded.add(pair)
        else:
            rules += more
    return crowded
