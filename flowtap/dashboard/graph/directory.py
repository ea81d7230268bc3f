"""Which service a port or an address belongs to."""

import enum
import functools
import ipaddress
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from flowtap.dashboard.graph.rows import Row, Rows

# A service with more addresses than this stands for "everyone else".
_CATCH_ALL = 2**24


class Grouping(enum.StrEnum):
    """For the ports that no policy names."""

    NAME = "name"
    TAG = "tag"
    VM = "vm"


class Origin(enum.StrEnum):
    POLICY = "policy"
    PORTS = "ports"
    #: The name is a `Crowd`.
    CROWD = "crowd"


class Crowd(enum.StrEnum):
    OUTSIDE = "outside"
    PRIVATE = "private"
    NETWORK = "network"
    MULTICAST = "multicast"
    ANYONE = "anyone"


class Key(NamedTuple):
    """A service. Its origin keeps a VM from passing for the policy's namesake."""

    origin: Origin
    name: str

    def __str__(self) -> str:
        return f"{self.origin}:{self.name}"


class Directory:
    """``rules`` are those of the project's contracts."""

    def __init__(self, rows: Rows, rules: Iterable[tuple[str, Row]], by: Grouping):
        self.ports = {port["id"]: port for port in rows.ports}
        self._vms = {server["id"]: server["name"] for server in rows.servers}
        self._at: dict[str, list[Row]] = defaultdict(list)
        for address, port in self._addresses(rows):
            self._at[_parsed(address).compressed].append(port)

        protected: dict[str, str] = {}
        owners: dict[str, str] = {}
        #: Those of the policies.
        self.names: set[str] = set()
        #: The DNS names of those that have any.
        self.hosts: dict[str, set[str]] = {}
        for port_id, each in rules:
            protected.setdefault(port_id, each["service"])
            self.names.add(each["service"])
            for name, hosts in (each.get("names") or {}).items():
                self.names.add(name)
                self.hosts.setdefault(name, set()).update(hosts or ())
            for name, texts in (each.get("services") or {}).items():
                self.names.add(name)
                owners.update(dict.fromkeys(texts or (), name))
        # Rules name only their own peers, and the books have all other services.
        booked = {
            text: name
            for book in rows.books
            for name, texts in book["sets"].items()
            if name not in self.names
            for text in texts
        }
        self._index(booked | owners)
        # What pods have called an address. A pod that has gone is in no book.
        self._called = {
            row[f"{end}_ip"]: row[f"{end}_service"]
            for row in sorted(rows.of_pods, key=lambda row: row["last_seen"])
            for end in ("src", "dst")
            if row[f"{end}_service"]
        }

        self.of_port: dict[str, Key] = {}
        rest = []
        for port in rows.ports:
            named = (self.policy_name(ip["ip_address"]) for ip in port["fixed_ips"])
            own = (name for name in named if name and name not in self._catch_alls)
            if name := protected.get(port["id"]) or next(own, None):
                self.of_port[port["id"]] = Key(Origin.POLICY, name)
            elif port["device_owner"].startswith("network:"):
                self.of_port[port["id"]] = Key(Origin.CROWD, Crowd.NETWORK)
            else:
                rest.append(port)
        self._group(rest, by)

    def _addresses(self, rows: Rows) -> Iterator[tuple[str, Row]]:
        for port in rows.ports:
            if port["device_owner"] != "network:floatingip":
                yield from ((ip["ip_address"], port) for ip in port["fixed_ips"])
        for each in rows.floating_ips:
            if each["port_id"] in self.ports:
                yield each["floating_ip_address"], self.ports[each["port_id"]]

    def _index(self, owners: dict[str, str]) -> None:
        """By prefix length, so that a look-up does not grow with the services."""
        self._prefixes: dict[tuple[int, int], dict[int, str]] = defaultdict(dict)
        sizes: Counter[str] = Counter()
        for text, name in owners.items():
            network = ipaddress.ip_network(text, strict=False)
            free = network.max_prefixlen - network.prefixlen
            self._prefixes[free, network.version][int(network[0]) >> free] = name
            sizes[name] += network.num_addresses
        self._prefixes = dict(sorted(self._prefixes.items()))
        self._catch_alls = {name for name, size in sizes.items() if size > _CATCH_ALL}

    def _group(self, ports: list[Row], by: Grouping) -> None:
        names = {port["id"]: self._own_name(port) for port in ports}
        stems = Counter(map(_stem, set(names.values())))
        for port in ports:
            name = names[port["id"]]
            tags = ", ".join(sorted(port.get("tags") or ()))
            if tags and (by is Grouping.TAG or (by is Grouping.NAME and not name)):
                name = tags
            elif by is not Grouping.VM and stems[_stem(name)] > 1:
                name = _stem(name)
            name = name or self.label(port["id"])
            origin = Origin.POLICY if name in self._catch_alls else Origin.PORTS
            self.of_port[port["id"]] = Key(origin, name)

    def _own_name(self, port: Row) -> str:
        return str(self._vms.get(port["device_id"]) or port["name"])

    def label(self, port_id: str) -> str:
        port = self.ports[port_id]
        addresses = (ip["ip_address"] for ip in port["fixed_ips"])
        return self._own_name(port) or next(addresses, port_id[:13])

    def policy_name(self, address: str) -> str | None:
        """Of the narrowest service that has the address."""
        parsed = _parsed(address)
        for (free, version), names in self._prefixes.items():
            if version == parsed.version and (name := names.get(int(parsed) >> free)):
                return name
        return None

    def find(self, row: Row, end: str) -> Key:
        """Of a link's or an alert's ``src`` or ``dst``."""
        address, said = row[f"{end}_ip"], row.get(f"{end}_service", "")
        port = self._port_with(address, row["port_id"])
        # Pods' addresses soon pass to others, so the name that they had then counts.
        if said and row.get("pod") and (not port or said == row["pod_service"]):
            return Key(Origin.POLICY, said)
        if port:
            return self.of_port[port["id"]]
        parsed, name = _parsed(address), self.policy_name(address)
        said = said or self._called.get(address, "")
        # A DNS name led there. Or the port has gone since, and may have left its
        # address to a catch-all.
        if said and (said in self.hosts or name is None or name in self._catch_alls):
            return Key(Origin.POLICY, said)
        if parsed.is_multicast or address == "255.255.255.255":
            return Key(Origin.CROWD, Crowd.MULTICAST)
        if name:
            return Key(Origin.POLICY, name)
        if parsed.is_global:
            return Key(Origin.CROWD, Crowd.OUTSIDE)
        is_metadata = address in ("169.254.169.254", "fe80::a9fe:a9fe")
        return Key(Origin.CROWD, Crowd.NETWORK if is_metadata else Crowd.PRIVATE)

    def _port_with(self, address: str, seen_at: str | None) -> Row | None:
        """Two of a project's networks may have the same addresses."""
        watched = self.ports.get(seen_at, {})
        found = self._at.get(address, [])
        near = [p for p in found if p["network_id"] == watched.get("network_id")]
        port = next(iter(near), None) or (found[0] if len(found) == 1 else None)
        # A virtual address has a port that reserves it, and is used by others.
        if port is None or not port["device_owner"]:
            network_id = (port or watched).get("network_id")
            return self._virtual.get((network_id, address), port)
        return port

    @functools.cached_property
    def _virtual(self) -> dict[tuple[object, str], Row]:
        return {
            (port["network_id"], network[0].compressed): port
            for port in self.ports.values()
            for pair in port.get("allowed_address_pairs") or ()
            if (network := ipaddress.ip_network(pair["ip_address"], strict=False))
            if network.num_addresses == 1
        }


def _stem(name: str) -> str:
    """Without a replica's number: ``web`` of ``web-2`` and of ``web02``."""
    stem = name.rstrip("0123456789")
    if stem == name or not any(map(str.isalpha, stem)):
        return name
    return stem.rstrip("-_. ")


_parsed = functools.lru_cache(2**14)(ipaddress.ip_address)
