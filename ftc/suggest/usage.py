"""Put observed traffic in terms of services."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple
from urllib.parse import unquote

from flowtap.model.rules import Protocol
from ftc.compile.rules.requests import Request
from ftc.suggest.current import Current
from ftc.suggest.logs import End, Gap, Seen

# More strangers than this at one port are the public, not a list worth keeping.
_CROWD = 8


class Use(NamedTuple):
    client: str
    server: str
    transport: str
    port: int | None
    # With the target as it was seen: a ``*`` in it is no pattern.
    request: Request | None
    violation: str | None
    answered: bool
    gap: Gap | None
    # Strangers could have sent it, so it is no reason to stop reading its port.
    is_public: bool = False


class Usage:
    """``apart`` gives a server its own service, rather than a catch-all one."""

    def __init__(
        self, traffic: Mapping[Seen, int], current: Current | None, *, apart: bool
    ) -> None:
        self._current = current
        # The members of services that the policy lacks.
        self.members: dict[str, set[str]] = defaultdict(set)
        self.protected = set(current.protected if current else ())
        self.uses: Counter[Use] = Counter()
        # Only one service can have every address.
        self._public = "anyone"

        ends = {end for seen in traffic for end in (seen.client, seen.server)}
        self._names = {end: self._name(end) for end in ends}
        if current is None:
            self._learn(ends)
        needed = {seen: n for seen, n in traffic.items() if self._needs_a_rule(seen)}
        self._name_strangers(needed, apart)
        self._count(needed)
        self._mark_public()

    def _count(self, traffic: Mapping[Seen, int]) -> None:
        """Each event once, although both ends and an engine may have logged it."""
        # By what was done, by the rule that it broke, and by where it was logged.
        counts: dict[Use, dict[str | None, Counter[str]]] = defaultdict(dict)
        judged = set()
        # The ports whose requests only an engine has read.
        read = [seen for seen in traffic if seen.protocol]
        unjudged = {self._where(seen) for seen in read if not seen.by_monitor}
        self.unjudged = unjudged - {self._where(s) for s in read if s.by_monitor}
        for seen, count in sorted(traffic.items(), key=lambda i: not i[0].by_monitor):
            where, request = self._where(seen), None
            if seen.foreign and where not in self.unjudged:
                continue
            if seen.protocol:
                request = Request(seen.protocol, seen.action, seen.target, seen.quirks)
            # An engine knows no verdict, and may have decoded more of the path.
            event = where, seen.action, unquote(seen.target), seen.action or seen.gap
            if seen.by_monitor:
                judged.add(event)
            elif event in judged:
                continue
            use = Use(*where, request, None, seen.answered, seen.gap)
            counts[use].setdefault(seen.violation, Counter())[seen.vantage] += count
        for use, by_rule in counts.items():
            rest = max(sum(by_rule.values(), Counter()).values())
            for rule in filter(None, by_rule):
                count = max(by_rule[rule].values())
                self.uses[use._replace(violation=rule)] = count
                rest -= count
            if rest > 0:
                self.uses[use] = rest

    def _mark_public(self) -> None:
        """The public's own traffic, and HTTP that a proxy may have passed on for it."""
        crowds = {self._public, *(self._current.catch_alls if self._current else ())}
        spoken = {use[:4]: use.request.protocol for use in self.uses if use.request}
        # Nothing but what was read has reached these, so what they send is their own.
        sheltered = self._watched - {
            use.server
            for use in self.uses
            if use.transport == "tcp"
            and use.answered
            and (use.gap is Gap.UNREADABLE or use[:4] not in spoken)
        }
        marked: Counter[Use] = Counter()
        for use, count in self.uses.items():
            is_http = spoken.get(use[:4]) is Protocol.HTTP
            may_be_relayed = is_http and use.client not in sheltered
            marked[use._replace(is_public=use.client in crowds or may_be_relayed)] = (
                count
            )
        self.uses = marked

    @property
    def _watched(self) -> set[str]:
        return self.protected or set(self._current.guardable if self._current else ())

    def _where(self, seen: Seen) -> tuple[str, str, str, int | None]:
        ends = str(self._names[seen.client]), str(self._names[seen.server])
        return *ends, seen.transport, seen.port

    def _name(self, end: End) -> str | None:
        current = self._current
        if current is None:
            return end.service
        if end.may_be_pod and end.service in current.services.pods:
            return end.service
        now = current.of_port.get(end.port_id or "")
        now = now or (current.at(end.address) if end.address else None)
        if now and now not in current.catch_alls:
            return now
        # The port may have gone since, and left its address to the catch-all.
        return end.service if end.service in current.names or end.port_id else now

    def _learn(self, ends: set[End]) -> None:
        for end in ends:
            if end.service and end.port_id:
                self.members[end.service].add(end.port_id)
                self.protected.add(end.service)
        addresses: dict[str, set[str]] = defaultdict(set)
        for end in ends:
            if end.service and end.address:
                addresses[end.service].add(end.address)
        for name, found in addresses.items():
            # More addresses than ports: the logs of some of its ports are missing.
            if max(Counter(map(_everywhere, found)).values()) > len(self.members[name]):
                self.members[name] |= found
        # A service's many replicas are not the public.
        of_pods = {end.service for end in ends if end.may_be_pod}
        others = sorted(addresses.keys() - self.protected - of_pods)
        largest = max(others, key=lambda name: len(addresses[name]), default=None)
        if largest and len(addresses[largest]) > _CROWD:
            self._public = largest
            self.members[largest] = set(map(_everywhere, addresses[largest]))

    def _needs_a_rule(self, seen: Seen) -> bool:
        client, server = self._names[seen.client], self._names[seen.server]
        if self._current is None:
            return True
        if seen.port == 53 and seen.transport in ("tcp", "udp"):
            resolvers = self._current.resolvers.get(client or "", ())
            if seen.server.address in resolvers and server not in self.protected:
                return False
        watched = self.protected or self._current.guardable
        return client in watched or server in watched

    def _name_strangers(self, traffic: Mapping[Seen, int], apart: bool) -> None:
        catch_alls = self._current.catch_alls if self._current else set()
        groups: dict[object, set[str]] = defaultdict(set)
        for seen in traffic:
            for end, other, serves in _roles(seen):
                name = self._names[end]
                if end.address and (
                    name is None or (apart and serves and name in catch_alls)
                ):
                    peer = self._names[other] or other.address
                    groups[peer, serves, seen.transport, seen.port].add(end.address)
        few = [group for group in groups.values() if len(group) <= _CROWD or not apart]
        alone = set().union(*few)
        crowd = set().union(*groups.values()) - alone
        for end, name in self._names.items():
            if end.address in alone and (name is None or name in catch_alls):
                self._names[end] = end.address
                self.members[end.address].add(end.address)
            elif end.address in crowd and name is None:
                self._names[end] = self._public
                self.members[self._public].add(_everywhere(end.address))


def _roles(seen: Seen) -> Iterator[tuple[End, End, bool]]:
    yield seen.client, seen.server, False
    yield seen.server, seen.client, True


def _everywhere(address: str) -> str:
    return "::/0" if ":" in address else "0.0.0.0/0"
