"""Put observed traffic in terms of services."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ftc.rules.requests import Request
from ftc.suggest.current import Current
from ftc.suggest.logs import End, Seen

# More strangers than this at one port are the public, not a list worth keeping.
_CROWD = 8
_ANYONE = "anyone"


class Use(NamedTuple):
    client: str
    server: str
    transport: str
    port: int | None
    # With the target as it was seen: a ``*`` in it is no pattern.
    request: Request | None
    violation: str | None
    answered: bool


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

        ends = {end for seen in traffic for end in (seen.client, seen.server)}
        self._names = {end: self._name(end) for end in ends}
        if current is None:
            self._learn(ends)
        needed = {seen: n for seen, n in traffic.items() if self._needs_a_rule(seen)}
        self._name_strangers(needed, apart)
        counts: dict[Use, Counter[str]] = defaultdict(Counter)
        judged = set()
        for seen, count in sorted(needed.items(), key=lambda i: not i[0].by_monitor):
            request = None
            if seen.protocol:
                request = Request(seen.protocol, seen.action, seen.target)
            client, server = self._names[seen.client], self._names[seen.server]
            use = Use(
                str(client), str(server), seen.transport, seen.port, request, None, True
            )
            if seen.by_monitor:
                judged.add(use)
            elif use in judged:
                continue  # The engine's log of the same event knows no verdict.
            use = use._replace(violation=seen.violation, answered=seen.answered)
            counts[use][seen.vantage] += count
        self.uses.update({use: max(by.values()) for use, by in counts.items()})

    def _name(self, end: End) -> str | None:
        current = self._current
        if current is None:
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
        for end in sorted(ends, key=str):
            if end.service and end.address and end.service not in self.protected:
                self.members[end.service].add(end.address)
        for name, members in self.members.items():
            if name not in self.protected and len(members) > _CROWD:
                self.members[name] = set(map(_everywhere, members))

    def _needs_a_rule(self, seen: Seen) -> bool:
        client, server = self._names[seen.client], self._names[seen.server]
        if self._current is None:
            return True
        if seen.port == 53 and seen.transport in ("tcp", "udp"):
            resolvers = self._current.resolvers.get(client or "", ())
            if seen.server.address in resolvers and server not in self.protected:
                return False
        watched = self.protected or self._current.services.ports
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
                self._names[end] = _ANYONE
                self.members[_ANYONE].add(_everywhere(end.address))


def _roles(seen: Seen) -> Iterator[tuple[End, End, bool]]:
    yield seen.client, seen.server, False
    yield seen.server, seen.client, True


def _everywhere(address: str) -> str:
    return "::/0" if ":" in address else "0.0.0.0/0"
