"""The least that a policy must allow for some traffic to pass."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from flowtap.model.rules import Protocol, Transport
from ftc.rules.permissions import Grant, Link
from ftc.rules.requests import Request
from ftc.suggest import generalise, spelling
from ftc.suggest.usage import Use


@dataclass
class Evidence:
    """The traffic behind a rule."""

    uses: dict[Use, int] = field(default_factory=dict)

    @property
    def count(self) -> int:
        """Of connections, or if a log has only the requests, of those."""
        plain = [n for use, n in self.uses.items() if use.request is None]
        return sum(plain or self.uses.values())

    @property
    def forbidden(self) -> bool:
        """Whether the monitor's rules were against all of it."""
        plain = [use for use in self.uses if use.request is None]
        return bool(self.uses) and all(use.violation for use in plain or self.uses)


class Draft:
    """``kept`` are rules that stay whether or not they are used."""

    def __init__(self, uses: Mapping[Use, int], kept: Collection[Grant] = ()) -> None:
        self.links: dict[Link, Evidence] = defaultdict(Evidence)
        self.grants: dict[Grant, Evidence] = defaultdict(Evidence)
        # What no rule can name without allowing more.
        self.unwritable: dict[Use, int] = {}

        pairs: dict[tuple[str, str], dict[Use, int]] = defaultdict(dict)
        for use, count in uses.items():
            if spelling.can_quote(use.client) and spelling.can_quote(use.server):
                pairs[use.client, use.server][use] = count
            else:
                self.unwritable[use] = count
        for grant in kept:
            self.grants[grant] = Evidence()
        for pair, between in pairs.items():
            self._add_links(between)
            self._add_grants(between, [g.request for g in kept if g[:2] == pair])

    def _add_links(self, uses: Mapping[Use, int]) -> None:
        spoken: dict[int | None, Protocol] = {}
        for use in sorted(uses, key=uses.__getitem__):
            if use.request:
                spoken[use.port] = use.request.protocol
        for use, count in uses.items():
            if use.transport not in list(Transport) or (
                use.transport != Transport.ICMP and not use.port
            ):
                self.unwritable[use] = count
                continue
            transport = Transport(use.transport)
            read = spoken.get(use.port) if transport is Transport.TCP else None
            ports = range(use.port, use.port + 1) if use.port else None
            link = Link(use.client, use.server, read or transport, ports)
            self.links[link].uses[use] = count

    def _add_grants(self, uses: Mapping[Use, int], kept: list[Request]) -> None:
        requests = {use.request for use in uses if use.request}
        chosen = {r: found for r in requests if (found := _first_match(kept, r))}
        rest = generalise.patterns(requests - chosen.keys())
        usable = {p for p in {*rest.values()} if p and spelling.request(p)}
        wide = sorted(p for p in usable if "{" in p.target or "*" in p.target)
        for request, pattern in rest.items():
            # /users/me needs no rule beside /users/{id}.
            if pattern == request or pattern not in usable:
                pattern = _first_match(wide, request) or pattern
            if pattern in usable:
                chosen[request] = pattern
        for use, count in uses.items():
            if use.request in chosen and use not in self.unwritable:
                grant = Grant(use.client, use.server, chosen[use.request])
                self.grants[grant].uses[use] = count
            elif use.request:
                self.unwritable[use] = count


def _first_match(patterns: Iterable[Request], request: Request) -> Request | None:
    return next((pattern for pattern in patterns if pattern.matches(request)), None)
