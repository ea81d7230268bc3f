"""The service graph of a project, as a pure function of its rows."""

import enum
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from flowtap.dashboard.graph import coverage, reading
from flowtap.dashboard.graph.coverage import Coverage
from flowtap.dashboard.graph.directory import Crowd, Directory, Grouping, Key, Origin
from flowtap.dashboard.graph.reading import Spoken, Traits
from flowtap.dashboard.graph.rows import Row, Rows
from flowtap.model.alert import Verdict
from flowtap.model.contract import Action
from flowtap.model.rules import Direction, Transport

_ANYONE = Key(Origin.CROWD, Crowd.ANYONE)
# The alert's rule for a connection whose start the monitor missed. Its client is only a
# guess.
_UNSEEN = "unseen"


class Kind(enum.StrEnum):
    """In the order of drawing: the later lie on top."""

    SEEN = "seen"
    ALLOWED = "allowed"
    UNANSWERED = "unanswered"
    AUDITED = "audited"
    BLOCKED = "blocked"

    @property
    def is_alert(self) -> bool:
        return self in (Kind.AUDITED, Kind.BLOCKED)


class Channel(NamedTuple):
    """A protocol, or any, and a range of the server's ports, or all."""

    protocol: str = ""
    ports: tuple[int, ...] = ()

    def includes(self, other: "Channel") -> bool:
        return self.protocol in ("", other.protocol) and (
            not self.ports
            or any(self.ports[0] <= port <= self.ports[-1] for port in other.ports)
        )

    def __str__(self) -> str:
        ports = "-".join(map(str, self.ports))
        return (self.protocol or "*") + (f"/{ports}" if ports else "")


class Member(NamedTuple):
    port_id: str
    label: str
    coverage: Coverage
    #: Its contracts that are not ACTIVE.
    idle: Sequence[Row]


@dataclass(frozen=True)
class Service:
    key: Key
    members: Sequence[Member] = ()
    #: Its DNS names.
    hosts: Sequence[str] = ()
    traits: Traits = field(default_factory=Traits)
    #: Those of its pods that have a link or an alert.
    pods: Sequence[str] = ()

    @property
    def coverage(self) -> Coverage | None:
        """None for addresses that are no port or pod of the project's."""
        if not self.members:
            return Coverage.PODS if self.pods else None
        return coverage.of_service(member.coverage for member in self.members)


@dataclass(frozen=True)
class Arrow:
    client: Key
    server: Key
    kind: Kind
    #: The busiest first.
    channels: Sequence[Channel]
    #: Connections that have ended, or the times that alerts were raised.
    count: int = 0
    last_seen: str = ""
    #: The latest first.
    alerts: Sequence[Row] = ()
    #: For those channels that a monitor reads.
    spoken: Mapping[Channel, Sequence[Spoken]] = field(default_factory=dict)


@dataclass(frozen=True)
class Graph:
    services: Mapping[Key, Service]
    arrows: Sequence[Arrow]
    #: Alerts that name no client and server for sure, and so make no arrow.
    undrawn: Sequence[Row] = ()

    def around(self, focus: Key) -> "Graph":
        """One service, and those that it has an arrow to or from."""
        arrows = [each for each in self.arrows if focus in (each.client, each.server)]
        near = {focus, *(key for each in arrows for key in (each.client, each.server))}
        return Graph({k: s for k, s in self.services.items() if k in near}, arrows)


#: A client and a server.
_Pair = tuple[Key, Key]
_Reading = Mapping[_Pair, Iterable[tuple[Channel, Spoken]]]


@dataclass
class _Bundle:
    """The rows of one arrow."""

    channels: Counter[Channel] = field(default_factory=Counter)
    rows: list[Row] = field(default_factory=list)
    # When both ends are watched, each reports the same event.
    counts: dict[object, Counter[str]] = field(
        default_factory=lambda: defaultdict(Counter)
    )

    #: All that the rules may call its ends.
    pairs: set[_Pair] = field(default_factory=set)

    def add(self, row: Row, pairs: Iterable[_Pair]) -> None:
        self.pairs.update(pairs)
        names = ("src_ip", "dst_ip", "protocol", "dst_port", "rule", "request")
        seen_at = row["port_id"] or row["pod_uid"]
        self.counts[tuple(map(row.get, names))][seen_at] += row["count"]
        self.channels[_channel(row)] += row["count"]
        self.rows.append(row)

    def arrow(self, client: Key, server: Key, kind: Kind, read: _Reading) -> Arrow:
        rules = [rule for pair in self.pairs for rule in read.get(pair, ())]
        spoken = {
            channel: reading.summed(s for scope, s in rules if scope.includes(channel))
            for channel in self.channels
        }
        rows = sorted(self.rows, key=lambda row: row["last_seen"], reverse=True)
        return Arrow(
            client,
            server,
            kind,
            sorted(self.channels, key=lambda each: (-self.channels[each], each)),
            sum(max(by_port.values()) for by_port in self.counts.values()),
            rows[0]["last_seen"] if rows else "",
            rows if kind.is_alert else (),
            {channel: found for channel, found in spoken.items() if found},
        )


def build(rows: Rows, grouping: Grouping = Grouping.NAME) -> Graph:
    own = {port["id"] for port in rows.ports}
    # An admin's project may have provider contracts, about other projects' ports.
    foreign = {each["src_port_id"] for each in rows.contracts} - own
    contracts = [
        each
        for each in rows.contracts
        if each["src_port_id"] in own
        # These say nothing of how the port is watched.
        if each["action"] not in (Action.CAPTURE, Action.BLOCK)
    ]
    ruled = [each for each in contracts if each.get("rules")]
    directory = Directory(
        rows, ((each["src_port_id"], each["rules"]) for each in ruled), grouping
    )
    bundles: dict[tuple[Key, Key, Kind], _Bundle] = defaultdict(_Bundle)
    used: dict[tuple[Key, Key], set[Channel]] = defaultdict(set)

    undrawn, flagged = [], set()
    for alert in (each for each in rows.alerts if each["port_id"] not in foreign):
        if alert["src_ip"] and alert["dst_ip"] and alert["rule"] != _UNSEEN:
            blocked = alert["verdict"] == Verdict.BLOCKED
            ends = _ends(directory, alert)
            pairs = _as_rules_name_them(directory, alert, *ends)
            bundles[*ends, Kind.BLOCKED if blocked else Kind.AUDITED].add(alert, pairs)
            flagged.add((*ends, _channel(alert)))
        else:
            undrawn.append(alert)

    for link in rows.links:
        ends = _ends(directory, link)
        pairs = _as_rules_name_them(directory, link, *ends)
        channel = _channel(link)
        # UDP may well go one way only.
        if link["answered"] or (
            link["protocol"] == "udp" and (*ends, channel) not in flagged
        ):
            for pair in pairs:
                used[pair].add(channel)
        if link["answered"]:
            bundles[*ends, Kind.SEEN].add(link, pairs)
        elif (*ends, channel) not in flagged:
            bundles[*ends, Kind.UNANSWERED].add(link, pairs)

    in_force = [each["rules"] for each in ruled if each["admin_state_up"]]
    for pair, allowed in set(_permissions(in_force)):
        if not any(map(allowed.includes, used.get(pair, ()))):
            bundles[*pair, Kind.ALLOWED].channels[allowed] = 0
            bundles[*pair, Kind.ALLOWED].pairs.add(pair)

    read = _read(in_force)
    arrows = [bundle.arrow(*key, read) for key, bundle in sorted(bundles.items())]
    return Graph(_services(directory, contracts, arrows, rows), arrows, undrawn)


def _channel(row: Row) -> Channel:
    return Channel(
        row["protocol"], () if row["dst_port"] is None else (row["dst_port"],)
    )


def _ends(directory: Directory, row: Row) -> tuple[Key, Key]:
    return directory.find(row, "src"), directory.find(row, "dst")


def _as_rules_name_them(
    directory: Directory, link: Row, client: Key, server: Key
) -> list[tuple[Key, Key]]:
    """A port that has a box of its own may be in a catch-all, too."""

    def names(key: Key, address: str) -> set[Key]:
        return {key, _peer(directory.policy_name(address))} | {_ANYONE}

    clients, servers = names(client, link["src_ip"]), names(server, link["dst_ip"])
    if led_there := link.get("dst_service"):
        servers.add(_peer(led_there))
    return [(one, other) for one in clients for other in servers]


def _peer(name: str | None) -> Key:
    return Key(Origin.POLICY, name) if name else _ANYONE


def _scope(rules: Row, rule: Row, protocol: str) -> tuple[_Pair, Channel]:
    port = rule.get("port")
    ports = [port] if isinstance(port, int) else port or ()
    own, peer = _peer(rules["service"]), _peer(rule.get("peer"))
    pair = (own, peer) if rule["direction"] == Direction.OUT else (peer, own)
    return pair, Channel(protocol, tuple(sorted(set(ports))))


def _permissions(documents: Iterable[Row]) -> Iterator[tuple[_Pair, Channel]]:
    for rules in documents:
        for rule in rules.get("connections") or ():
            yield _scope(rules, rule, rule.get("protocol") or "")


def _read(documents: Iterable[Row]) -> _Reading:
    found = defaultdict(set)
    for rules in documents:
        for rule, what in reading.spoken(rules):
            pair, channel = _scope(rules, rule, Transport.TCP)
            found[pair].add((channel, what))
    return found


def _services(
    directory: Directory, contracts: Iterable[Row], arrows: Iterable[Arrow], rows: Rows
) -> dict[Key, Service]:
    at_port = defaultdict(list)
    for contract in contracts:
        at_port[contract["src_port_id"]].append(contract)
    linked = {key for arrow in arrows for key in (arrow.client, arrow.server)}
    pods = defaultdict(set)
    for row in rows.of_pods:
        if row["pod_service"]:
            pods[Key(Origin.POLICY, row["pod_service"])].add(row["pod"])
    members: dict[Key, list[Member]] = {key: [] for key in (*linked, *pods)}
    for port_id, key in directory.of_port.items():
        port, own = directory.ports[port_id], at_port[port_id]
        is_spare = not (port["device_owner"] or port["device_id"] or own)
        # Leave out Neutron's own ports, and those that no VM uses.
        if key.origin is Origin.CROWD or (is_spare and key.origin is Origin.PORTS):
            continue
        member = Member(
            port_id, directory.label(port_id), coverage.of_port(own), coverage.idle(own)
        )
        members.setdefault(key, []).append(member)

    def service(key: Key) -> Service:
        own = (each for member in members[key] for each in at_port[member.port_id])
        hosts = directory.hosts.get(key.name, ()) if key.origin is Origin.POLICY else ()
        return Service(
            key,
            sorted(members[key], key=lambda each: each.label),
            sorted(hosts),
            reading.traits(
                c["rules"] for c in own if c["rules"] and c["admin_state_up"]
            ),
            sorted(pods.get(key, ())),
        )

    return {
        key: service(key)
        for key in sorted(members, key=lambda key: (key.name.casefold(), key))
    }
