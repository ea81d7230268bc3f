"""The ports, pods and addresses of each service."""

import ipaddress
from collections import defaultdict
from functools import cached_property, lru_cache

from flowtap.model.rules import Network, books
from flowtap.model.rules.books import Sets
from ftc.compile.rules import tables
from ftc.compile.rules.entries import Entries, Entry
from ftc.compile.rules.requests import brief
from ftc.engine.evaluation import Facts
from ftc.errors import FtcError
from ftc.language import schema
from ftc.language.values import Row, Value, in_order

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
        #: The uids of each service's pods.
        self.pods: dict[str, list[str]] = defaultdict(list)
        #: By uid, the services that all claim a pod, and why it is in none of them.
        self.misfits: dict[str, tuple[list[str], str]] = {}
        self._titles = schema.pod_titles(facts)
        self._of_ports: set[str] = set()
        rows = entries.rows(tables.SERVICE)
        others = in_order(row for row in rows if row[1] not in self._titles)
        for entry in entries.of(tables.SERVICE, others):
            self._add(entry)
        owners = {
            books.spelt(member): entry.values["name"]
            for member, entry in self._claims.items()
            if not isinstance(member, str)
        }
        self._add_pods([row for row in rows if row[1] in self._titles], owners)
        sets = defaultdict(list)
        for text, name in owners.items():
            sets[name].append(text)
        self.sets: Sets = {name: tuple(sorted(texts)) for name, texts in sets.items()}

    @cached_property
    def apart(self) -> Sets:
        """An address is the narrowest service's alone."""
        return books.set_apart(self.sets)

    def has_members(self, service: str) -> bool:
        return service in self.sets or service in self.hosts or self.can_guard(service)

    def can_guard(self, service: str) -> bool:
        """Whether it has a port or a pod, at which its rules could be enforced."""
        return service in self.ports or service in self.pods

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
                self._of_ports.add(books.spelt(network))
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

    def _add_pods(self, rows: list[Row], owners: dict[str, str]) -> None:
        """Whoever may label one pod must not be able to stop the whole policy."""
        self._entries.spend(20 * len(rows))
        claims = defaultdict(list)
        for row in rows:
            claims[str(row[1])].append(row)
        addresses = defaultdict(list)
        for pod, address in self._facts.get(schema.POD_IPS, ()):
            addresses[pod].append(address)
        for uid, found in sorted(claims.items()):
            name = found[0][0]
            if found[1:] or not tables.is_name(name):
                self._leave_out(uid, in_order(found))
                continue
            self.pods[str(name)].append(uid)
            for text in map(_spelt, addresses[uid]):
                if (other := owners.get(text, name)) != name:
                    self._report_shared(text, found[0], str(other))
                owners[text] = str(name)

    def _leave_out(self, uid: str, rows: list[Row]) -> None:
        names = [row[0] for row in rows]
        if names[1:]:
            reason = f"is in both {brief(names[0])} and {brief(names[1])}"
        else:
            reason = f"is in {brief(names[0])}, which is not a name"
        reason = f"the pod {self._titles[uid]} {reason}"
        self.misfits[uid] = list(map(str, names)), reason
        hint = "it counts as in no service; correct its labels, or this rule"
        self._entries.warning(Entry(tables.SERVICE, rows[-1], {}), "", reason, hint)

    def _report_shared(self, address: str, row: Row, other: str) -> None:
        """An endpoint's address may outlast its pod, and be a new pod's already."""
        entry, pod = Entry(tables.SERVICE, row, {}), self._titles[str(row[1])]
        message = (
            f"{address}, of the pod {pod}, is in both {brief(other)} and "
            f"{brief(row[0])}"
        )
        if address in self._of_ports:
            hint = "a port has it too; give pods and ports separate networks"
            self._entries.error(entry, "member", message, hint)
        else:
            self._entries.warning(entry, "member", message, "the pod's service has it")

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


@lru_cache(maxsize=32768)
def _spelt(address: Value) -> str:
    """Cached, as a node evaluates the policy again after each pod's change."""
    return books.spelt(_network(address))


def _network(address: Value) -> Network:
    try:
        return ipaddress.ip_network(str(address))
    except ValueError:
        raise FtcError(f"the facts give {brief(address)} as an address") from None
