"""Report the rows of a policy that would enforce less than they seem to."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ftc.compile.rules import tables
from ftc.compile.rules.entries import Entries, Entry
from ftc.compile.rules.permissions import Permissions
from ftc.compile.rules.requests import brief
from ftc.compile.rules.services import Services
from ftc.language.diagnostics import did_you_mean
from ftc.language.program import GUARDS


@dataclass(frozen=True)
class Gaps:
    entries: Entries
    services: Services
    permissions: Permissions
    guarded: Mapping[str, Entry]
    """The services that are protected or isolated."""
    protected: Collection[str]
    isolated: Mapping[str, Entry]
    sees_pods: bool

    def report(self) -> None:
        self._check_members()
        self._check_enforced()
        self._check_names()
        self._check_names_of_pods()

    def _check_members(self) -> None:
        """Only warnings: a service may have been scaled down to nothing."""
        services, told = self.services, set()
        kind = "port or pod" if self.sees_pods else "port"
        for entry in (*self.guarded.values(), *self.permissions.links.values()):
            for column in tables.REFERENCES:
                name = entry.values.get(column)
                if name is None or name in told or services.can_guard(name):
                    continue
                if entry.table in GUARDS:
                    message = f"{brief(name)} has no {kind}, so nothing is protected"
                elif not services.has_members(name):
                    message = (
                        f"{brief(name)} has no {kind.replace(' or', ',')} or address"
                    )
                else:
                    continue
                told.add(name)
                hint = "check its rule in the table service, and the ports' tags"
                hint += " or the pods' labels" * self.sees_pods
                if self.entries.declared is None and name not in services.sets:
                    hint = did_you_mean(name, services.sets, hint)
                self.entries.warning(entry, column, message, hint)

    def _check_names(self) -> None:
        services, warn = self.services, self.entries.warning
        for (client, server, *_), entry in self.permissions.links.items():
            if client in services.hosts and client not in services.sets:
                message = f"{brief(client)} has only DNS names, which no client has"
                warn(
                    entry, "client", message, "give it the addresses that it sends from"
                )
            ports = services.ports.get(client, ()) if server in services.hosts else ()
            if client in self.guarded and not all(map(services.resolvers, ports)):
                warn(
                    entry,
                    "server",
                    f"a port of {brief(client)} has no known name server, so it learns "
                    f"no address of {brief(server)}",
                    "name one, with openstack subnet set --dns-nameserver",
                )
        for service, rows in self.permissions.lookups.items():
            if services.can_guard(service) and service not in self.guarded:
                self.entries.error(
                    next(iter(rows.values())),
                    "service",
                    f"{brief(service)} is not protected, so it can look up any name",
                    "protect it, with flowtap:protect or flowtap:isolate",
                )

    def _check_names_of_pods(self) -> None:
        with_pods = self.guarded.keys() & self.services.pods.keys()
        for (client, server, *_), entry in self.permissions.links.items():
            if client in with_pods and server in self.services.hosts:
                self.entries.error(
                    entry,
                    "server",
                    f"{brief(server)} has DNS names, which the pods of {brief(client)} "
                    "cannot be held to",
                    "give the server addresses or networks instead",
                )
        for service in sorted(with_pods & self.permissions.lookups.keys()):
            self.entries.error(
                next(iter(self.permissions.lookups[service].values())),
                "service",
                f"{brief(service)} has pods, whose lookups cannot be limited",
                "remove this rule, or give the ports a service of their own",
            )

    def _check_enforced(self) -> None:
        def unwatched(service: str, by: Collection[str] = self.protected) -> bool:
            watched = service in by and self.services.can_guard(service)
            return self.services.has_members(service) and not watched

        hint = "protect it, with flowtap:protect"
        for link, entry in self.permissions.links.items():
            if all(unwatched(end, self.guarded) for end in link[:2]):
                self.entries.warning(
                    entry,
                    "",
                    f"neither {brief(link.client)} nor {brief(link.server)} is "
                    "protected, so anything passes between them",
                    "protect one or both, with flowtap:protect or flowtap:isolate",
                )
        for grant, entry in self.permissions.grants.items():
            ends = grant[:2]
            if all(map(unwatched, ends)) and not self.isolated.keys().isdisjoint(ends):
                self.entries.error(
                    entry,
                    "request",
                    f"only a monitor reads requests, and neither {brief(grant.client)} "
                    f"nor {brief(grant.server)} has one",
                    "protect one of them with flowtap:protect, or remove this rule",
                )
        for condition, entry in self.permissions.conditions.items():
            if unwatched(condition.service):
                message = (
                    f"{brief(condition.service)} is not protected, and only its own "
                    "monitor sees what it is serving"
                )
                self.entries.error(entry, "service", message, hint)
