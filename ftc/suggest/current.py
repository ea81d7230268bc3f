"""The policy that a tenant has: its services, its rules, and the text of the rest."""

import bisect
import ipaddress
from collections.abc import Iterator

from ftc.compile.rules import tables
from ftc.compile.rules.entries import Entries
from ftc.compile.rules.permissions import Permissions
from ftc.compile.rules.services import Services
from ftc.engine.evaluation import Model
from ftc.errors import FtcError
from ftc.language.diagnostics import Report
from ftc.language.program import ACTIONS, GUARDS, Atom, Program, Table
from ftc.language.source import Span

# A service with more addresses than this stands for "everyone else".
_CATCH_ALL = 2**24


class Current:
    """Unlike the compiler, this needs no monitor, nor that anything is protected."""

    def __init__(self, model: Model) -> None:
        self._program = program = model.program
        self.name = _choose(program)
        report = Report()
        self.entries = entries = Entries(program, self.name, report, model)
        self.services = services = Services(entries, model.facts)
        self.permissions = Permissions(entries)
        self.protected = {
            e.values["service"] for name in GUARDS for e in entries.of(name)
        }
        report.finish()

        addresses = {
            name: list(map(ipaddress.ip_network, texts))
            for name, texts in services.apart.items()
        }
        self.names = {
            *addresses,
            *services.ports,
            *services.pods,
            *services.hosts,
            *(entries.declared or ()),
        }
        #: The services whose rules could be enforced.
        self.guardable = {*services.ports, *services.pods}
        self.of_port = {p: s for s, ports in services.ports.items() for p in ports}
        self.resolvers = {
            name: {str(n[0]) for port in ports for n in services.resolvers(port)}
            for name, ports in services.ports.items()
        }
        self.catch_alls = {
            name
            for name, networks in addresses.items()
            if sum(network.num_addresses for network in networks) > _CATCH_ALL
        }
        self._spans = sorted(
            ((network.version, int(network[0])), int(network[-1]), name)
            for name, networks in addresses.items()
            for network in networks
        )

    def at(self, address: str) -> str | None:
        parsed = ipaddress.ip_address(address)
        key = parsed.version, int(parsed)
        if at := bisect.bisect(self._spans, key, key=lambda span: span[0]):
            (version, _), last, name = self._spans[at - 1]
            if version == parsed.version and int(parsed) <= last:
                return name
        return None

    def statements(self) -> list[str]:
        """As written: all but the permissions, and what only they read."""
        program = self._program
        own = [t for t in (*program.facts, *program.rules) if t.policy == self.name]
        roots = (tables.SERVICE, tables.TLS_KEY, tables.MAY_RESOLVE, "error", "warning")
        kept = [table for table in own if table.is_action or table.name in roots]
        for table in kept:  # The loop appends to what it iterates over.
            bodies = (rule.body for rule in program.rules.get(table, ()))
            read = {c.table for body in bodies for c in body if isinstance(c, Atom)}
            kept += (
                other
                for other in read.intersection(own).difference(kept)
                if other.name not in tables.COLUMNS
            )
        found = (each for table in set(kept) for each in self._statements(table))
        return [text for _, text in sorted(found)]

    def _statements(self, table: Table) -> Iterator[tuple[int, str]]:
        opening = "execute[" * table.is_action
        for _, span in self._program.facts.get(table, ()):
            yield span.in_file().start, opening + span.text + "]" * table.is_action
        for head, body in self._program.rules.get(table, ()):
            source, start, _ = head.span
            whole = Span(source, start, max(c.span.end for c in body))
            yield whole.in_file().start, opening + whole.text


def _choose(program: Program) -> str:
    guards = {table.policy: table for table in program.guards}
    found = list(guards.values()) or program.defined(tables.SERVICE)
    if not found:
        raise FtcError("the policy has no table 'service', so it names no service")
    if found[1:]:
        names = " and ".join(f"'{table.policy}'" for table in found[:2])
        raise FtcError(f"both {names} have services; give one at a time")
    for name, columns in tables.COLUMNS.items():
        table = Table(found[0].policy, name)
        if name not in ACTIONS and program.widths.get(table, len(columns)) != len(
            columns
        ):
            raise FtcError(f"'{name}' must have the columns {', '.join(columns)}")
    return found[0].policy
