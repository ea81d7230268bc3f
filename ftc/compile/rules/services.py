"""The ports and addresses of each service."""

import ipaddress
from collections import defaultdict
from functools import cached_property

from flowtap.model.rules import Network, books
from flowtap.model.rules.books import Sets
from ftc.compile.rules import tables
from ftc.compile.rules.entries import Entries, Entry
from ftc.compile.rules.requests import brief
from ftc.engine.evaluation import Facts
from ftc.errors import FtcError
from ftc.language import schema
from ftc.language.values import Value

_OWNER = schema.TABLES[schema.PORTS].index("device_owner")


class Services:
    """Mistakes go to the entries' report, and their rows are left out."""

    def __init__(self, entries: Entries, facts: Facts) -> None:
        self._entries, self._facts = entries, facts
        self.ports: dict[str, list[str]] = defaultdict(list)
        # Ids that are of no port that the policy sees.
        self.lost: dict[str, list[str]] = defaultdict(list)
        self._names = {str(row[0]): str(row[2]) for row in facts[schema.PORTS]}
        self._fixed: dict[str, list[tuple[Network, str]]] = defaultdict(list)
        for port, address, subnet in facts[schema.FIXED_IPS]:
            self._fixed[str(port)].append((_network(address), str(subnet)))
        #: The DNS names of each service that has some. Services may share one.
        self.hosts: dict[str, list[str]] = defaultdict(list)
        self._claims: dict[str | Network, Entry] = {}
        for entry in entries.of(tables.SERVICE):
            self._add(entry)
        sets = defaultdict(list)
        for member, entry in self._claims.items():
            if not isinstance(member, str):
                sets[entry.values["name"]].append(books.spelt(member))
        self.sets: Sets = {name: tuple(sorted(texts)) for name, texts in sets.items()}

    @cached_property
    def apart(self) -> Sets:
        """An address is the narrowest service's alone."""
        return books.set_apart(self.sets)

    def has_members(self, service: str) -> bool:
        return service in self.sets or service in self.ports or service in self.hosts

    def resolvers(self, port: str) -> frozenset[Network]:
        """The name servers that DHCP tells the port of."""
        return frozenset(
            server
            for _, subnet in self._fixed.get(port, ())
            for server in self._name_servers.get(subnet, ())
        )

    @cached_property
    def _name_servers(self) -> dict[str, list[Network]]:
        given, agents = defaultdict(list), defaultdict(list)
        for subnet, address in self._facts[schema.NAME_SERVERS]:
            given[str(subnet)].append(_network(address))
        for port in self._facts[schema.PORTS]:
            if port[_OWNER] == schema.DHCP_OWNER:
                for network, subnet in self._fixed.get(str(port[0]), ()):
                    agents[subnet].append(network)
        return agents | given

    def _add(self, entry: Entry) -> None:
        name, member = entry.values["name"], entry.values["member"]
        if isinstance(member, tables.Host):
            self.hosts[name].append(member.pattern)
            if entry.row[1] in self._port_names:
                message = f"{brief(member.pattern)} is taken as a DNS name"
                hint = (
                    "for the port, find its id with neutronv2:ports(id=..., name=...)"
                )
                self._entries.warning(entry, "member", message, hint)
        elif not isinstance(member, str):
            self._claim(member, entry, f"the address {brief(str(entry.row[1]))}")
        elif member in self._names:
            port = f"the port {brief(self._names[member] or member)}"
            if not self._claim(member, entry, port):
                return
            self.ports[name].append(member)
            for network, _ in self._fixed.get(member, ()):
                self._claim(network, entry, f"{network.network_address}, of {port},")
            if member not in self._fixed:
                message = f"{port} has no fixed address, so its peers cannot know it"
                hint = f'add its address, with service({brief(name)}, "ADDRESS")'
                self._entries.warning(entry, "member", message, hint)
        elif member in self._port_names:
            message = f"{brief(member)} is a port's name, not its id"
            hint = "find the id with neutronv2:ports(id=..., name=...)"
            self._entries.error(entry, "member", message, hint)
        else:
            self.lost[name].append(member)
            message = f"{brief(member)} is neither an address nor the id of a port"
            self._entries.warning(entry, "member", message, "has it been deleted?")

    @cached_property
    def _port_names(self) -> set[str]:
        return set(self._names.values())

    def _claim(self, member: str | Network, entry: Entry, words: str) -> bool:
        first = self._claims.setdefault(member, entry)
        names = first.values["name"], entry.values["name"]
        if names[0] != names[1]:
            message = f"{words} is in both {brief(names[0])} and {brief(names[1])}"
            hint = "a service is known by its addresses; keep it in one"
            self._entries.error(entry, "member", message, hint)
        return bool(names[0] == names[1])


def _network(address: Value) -> Network:
    try:
        return ipaddress.ip_network(str(address))
    except ValueError:
        raise FtcError(f"the facts give {brief(address)} as an address") from None
