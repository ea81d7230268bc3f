"""Keep a verdict true as ports change, for as long as that takes no evaluation."""

import dataclasses
import ipaddress
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from flowtap.model.rules import books
from ftc.compile.contract import Contract, Uncovered
from ftc.compile.verdict import Verdict
from ftc.engine.evaluation import Facts
from ftc.language import schema
from ftc.language.values import Row
from ftc.stored.likeness import Likeness, Looks

_NAME, _OWNER = map(schema.TABLES[schema.PORTS].index, ("name", "device_owner"))


class _Kind(NamedTuple):
    """Ports of one kind get the same contracts, and belong to the same service."""

    looks: Looks
    # They decide a port's name servers.
    subnets: frozenset[object]


class _Port(NamedTuple):
    kind: _Kind
    addresses: frozenset[object]
    #: Its id or its name means something to the policy, or it serves others.
    is_special: bool


class Roster:
    def __init__(
        self,
        likeness: Likeness | None,
        facts: Facts,
        said: Verdict,
        contracts: Iterable[Contract],
        refused: Iterable[Uncovered],
        most_contracts: int,
    ) -> None:
        """``contracts`` are those of the verdict that its plan did not refuse."""
        self.wanted: dict[str, set[Contract]] = defaultdict(set)
        self.sets = {name: v for s in said.books.values() for name, v in s.items()}
        self._likeness = likeness
        self._services = dict(said.members)
        self._taken = {text for texts in self.sets.values() for text in texts}
        self._spare_addresses = said.spare_addresses
        self._spare_contracts = most_contracts - len(said.contracts)
        self._remarks = "\n".join((*said.warnings, *said.not_executed))
        # Another port like one of these would change more than its own contracts.
        self._involved = {each.port_id for each in refused}
        self._involved.update(each.dst_port_id for each in said.contracts)
        for contract in contracts:
            self.wanted[contract.src_port_id].add(contract)
        self._ports: dict[str, _Port] = {}
        self._kinds: dict[_Kind, set[str]] = defaultdict(set)
        if likeness:
            self._named = likeness.named(facts)
            for port_id, own in _by_port(facts).items():
                self._enter(port_id, self._read(likeness, port_id, own))

    def follow(self, port_id: str, own: Facts) -> bool:
        """Take a port's present rows, of which a deleted one has none.

        False means that the policy must be evaluated, and that this roster is spent.
        """
        if self._likeness is None:
            return False
        old, new = self._ports.get(port_id), self._read(self._likeness, port_id, own)
        if old == new:
            return True
        if any(port.is_special for port in (old, new) if port):
            return False
        if old and not self._leave(port_id, old):
            return False
        if new and new.kind.looks:
            twin = next(iter(self._kinds[new.kind]), None)
            if twin is None or not self._copy(twin, port_id, new.addresses):
                return False
        self._enter(port_id, new)
        return True

    def _read(self, likeness: Likeness, port_id: str, own: Facts) -> _Port | None:
        if not own.get(schema.PORTS):
            return None
        (row,), fixed = own[schema.PORTS], own.get(schema.FIXED_IPS, ())
        return _Port(
            _Kind(likeness.looks(own), frozenset(each[2] for each in fixed)),
            frozenset(each[1] for each in fixed),
            row[_OWNER] == schema.DHCP_OWNER
            or not self._named.isdisjoint((port_id, row[_NAME])),
        )

    def _enter(self, port_id: str, port: _Port | None) -> None:
        if port:
            self._ports[port_id] = port
            if not port.is_special:
                self._kinds[port.kind].add(port_id)

    def _leave(self, port_id: str, port: _Port) -> bool:
        """Whether the verdict is the same without it."""
        del self._ports[port_id]
        alike = self._kinds[port.kind]
        alike.remove(port_id)
        has_part = self.wanted.get(port_id) or port_id in self._services
        is_missed = port.kind.looks and not alike
        return not (has_part or is_missed or self._is_involved(port_id))

    def _is_involved(self, port_id: str) -> bool:
        return port_id in self._involved or port_id in self._remarks

    def _copy(self, twin: str, port_id: str, addresses: Collection[object]) -> bool:
        if self._is_involved(twin):
            return False
        if (service := self._services.get(twin)) is not None:
            texts = {books.spelt(ipaddress.ip_network(str(a))) for a in addresses}
            self._spare_addresses -= len(texts)
            if not texts or texts & self._taken or self._spare_addresses < 0:
                return False
            self._services[port_id] = service
            self._taken |= texts
            self.sets[service] = tuple(sorted((*self.sets[service], *texts)))
        self.wanted[port_id] = {
            dataclasses.replace(contract, src_port_id=port_id)
            for contract in self.wanted.get(twin, ())
        }
        self._spare_contracts -= len(self.wanted[port_id])
        return self._spare_contracts >= 0


def _by_port(facts: Facts) -> dict[str, dict[str, list[Row]]]:
    found: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for table in schema.PORT_TABLES & facts.keys():
        for row in facts[table]:
            found[str(row[0])][table].append(row)
    return found
