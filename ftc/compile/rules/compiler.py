"""Compile a policy's rule tables into one contract for each protected port."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from flowtap.model import rules
from flowtap.model.contract import Action, Delivery
from flowtap.model.monitor import MemberSelection, Mode
from flowtap.model.rules import (
    ConnectionRule,
    Direction,
    IntegrityRule,
    Protocol,
    RequestRule,
    Rules,
    Speaks,
    Unseen,
)
from ftc.compile import monitors
from ftc.compile.contract import Contract, Uncovered, rules_text
from ftc.compile.monitors import Monitor
from ftc.compile.rules import tables
from ftc.compile.rules.entries import Entries, Entry
from ftc.compile.rules.permissions import Condition, Grant, Link, Permissions
from ftc.compile.rules.requests import Request, brief
from ftc.compile.rules.services import Services
from ftc.engine.evaluation import Model
from ftc.language.diagnostics import Diagnostic, Report, did_you_mean
from ftc.language.program import PROTECT


class Protection(NamedTuple):
    """A row of ``execute[flowtap:protect]``."""

    monitor: Monitor
    attributes: dict[str, Any]
    entry: Entry


class Compiler:
    """For one policy that has ``flowtap:protect``. Raises `PolicyError`."""

    def __init__(self, model: Model, policy: str) -> None:
        self._report = report = Report()
        self._entries = entries = Entries(model.program, policy, report, model)
        self._monitors = monitors.of(model.facts)
        self.services = Services(entries, model.facts)
        self.permissions = Permissions(entries)
        self.protected: dict[str, Protection] = {}
        for entry in entries.of(PROTECT):
            self._protect(entry)
        report.finish()
        self._check_members()
        self._check_enforced()
        report.finish()

        self._addresses: dict[str, Any] | None = None
        self._about: dict[str, list[Link | Grant | Condition]] = defaultdict(list)
        rows: list[Link | Grant] = [*self.permissions.links, *self.permissions.grants]
        for row in rows:
            for service in {row.client, row.server}:
                self._about[service].append(row)
        for condition in self.permissions.conditions:
            self._about[condition.service].append(condition)

    @property
    def warnings(self) -> tuple[Diagnostic, ...]:
        return self._report.finish()

    @property
    def uncovered(self) -> list[Uncovered]:
        return [
            Uncovered(port, "the policy sees no port with this id")
            for service in self.protected
            for port in self.services.lost.get(service, ())
        ]

    @property
    def absent(self) -> set[str]:
        """Services with no members, whose peers' rules therefore match nothing."""
        services = self.services
        return {
            peer
            for link in self.permissions.links
            for own, peer in ((link.client, link.server), (link.server, link.client))
            if own in self.protected
            and own in services.ports
            and not services.has_members(peer)
        }

    def contracts(self, owner: str) -> Iterator[Contract]:
        for service, (monitor, attributes, entry) in self.protected.items():
            texts: dict[frozenset[rules.Network], str] = {}
            for port in self.services.ports.get(service, ()):
                self._entries.spend(200)
                resolvers = self.services.resolvers(port)
                if resolvers not in texts:
                    texts[resolvers] = self._text(service, resolvers, entry)
                yield Contract(
                    owner,
                    port,
                    "",
                    action=Action.REDIRECT.value,
                    delivery=Delivery.VLAN.value,
                    monitor_id=monitor.id,
                    rules=texts[resolvers],
                    # Neutron's names end at U+FFFF.
                    name=service if max(service) <= "\uffff" else "",
                    **{
                        name: attributes[name]
                        for name in ("order", "failure_mode")
                        if name in attributes
                    },
                )

    def _rules(self, service: str) -> Rules:
        """All that is about the service, whichever end it is, but for addresses."""
        rows = self._about.get(service, [])
        conditions = [row for row in rows if isinstance(row, Condition)]
        # A kind is the request's text, so that alerts can quote the policy.
        kinds = {
            Direction.OUT: {c.request for c in conditions if c.value},
            Direction.IN: {c.serving for c in conditions},
        }
        connections, speaks = [], []
        requests: list[RequestRule] = []
        for row in rows:
            if isinstance(row, Condition):
                continue
            for scope in _ends(row, service):
                if isinstance(row, Link):
                    scope["port"] = row.ports
                    connections.append(ConnectionRule(**scope, protocol=row.transport))
                    if isinstance(row.protocol, Protocol):
                        speaks.append(Speaks(**scope, protocol=row.protocol))
                else:
                    requests += self._requests(row, scope, kinds)
        attributes = self.protected[service].attributes
        return Rules(
            service=service,
            unseen=Unseen(attributes.get("unseen", Rules.unseen)),
            linger=attributes.get("linger", Rules.linger),
            services={scope.peer or "": () for scope in connections},
            connections=tuple(connections),
            speaks=tuple(speaks),
            requests=tuple(requests),
            integrity=tuple(
                IntegrityRule(
                    kind=str(c.request),
                    serving=str(c.serving),
                    value=c.value,
                    equals=c.equals,
                )
                for c in conditions
                if c.value
            ),
        )

    def _requests(
        self, grant: Grant, scope: dict[str, Any], kinds: dict[Direction, set[Request]]
    ) -> Iterator[RequestRule]:
        request = grant.request.plain
        rule = RequestRule(
            **scope,
            protocol=request.protocol,
            action=request.action,
            target=request.target,
            accepts=frozenset(grant.request.quirks),
        )
        if rule.direction is Direction.IN:
            # The broker's end of "consume" serves nothing.
            named = request in kinds[Direction.IN] and not request.receives
            yield dataclasses.replace(rule, kind=str(request) if named else None)
            return
        if request.receives and request in kinds[Direction.IN]:
            yield dataclasses.replace(
                rule, direction=Direction.IN, action="deliver", kind=str(request)
            )
        if request in kinds[Direction.OUT]:
            rule = dataclasses.replace(rule, kind=str(request))
        occasions = self.permissions.occasions.get((grant.client, request))
        if not occasions:
            yield rule
        for serving in occasions or ():
            yield dataclasses.replace(rule, serving=str(serving))

    def _text(
        self, service: str, resolvers: frozenset[rules.Network], entry: Entry
    ) -> str:
        self._entries.spend(2000)
        whole = dataclasses.replace(self._rules(service), resolvers=tuple(resolvers))
        document = self._checked(whole, entry)
        self._require_capabilities(whole, entry)
        if self._addresses is None:
            everyone = Rules(service=service, services=self.services.addresses)
            self._addresses = self._checked(everyone, entry).get("services", {})
        # Every service's, so that an alert can name whoever is at the other end.
        known = {**document.get("services", {}), **self._addresses}
        return rules_text({**document, "services": known})

    def _require_capabilities(self, whole: Rules, entry: Entry) -> None:
        """A monitor that cannot enforce the rules would drop all of the traffic."""
        monitor = self.protected[whole.service].monitor
        lacking = sorted(set(map(str, rules.needs(whole))) - monitor.capabilities)
        if monitor.capabilities and lacking:
            self._report.fatal(
                self._entries.place(entry, "monitor"),
                "rules",
                f"no member of the monitor {brief(monitor.name or monitor.id)} can "
                f"enforce the rules of {brief(whole.service)}, which need these "
                f"capabilities: {', '.join(lacking)}",
                "run a flowtap-monitor of this release in a member",
            )

    def _checked(self, whole: Rules, entry: Entry) -> dict[str, Any]:
        document = rules.to_json(whole)
        try:
            rules.parse(document)
        except rules.RulesError as error:
            self._report.fatal(
                self._entries.place(entry, "service"),
                "limit",
                f"no contract can hold the rules of {brief(whole.service)}: {error}",
                "join rules with patterns, or split the service or the policy",
            )
        return document

    def _protect(self, entry: Entry) -> None:
        if not (monitor := self._monitor(entry)):
            return
        service = entry.values["service"]
        new = Protection(monitor, entry.values.get("attributes", {}), entry)
        old = self.protected.setdefault(service, new)
        if old[:2] != new[:2]:
            self._entries.error(
                entry,
                "service",
                f"{brief(service)} is protected in another way at "
                f"{self._entries.place(old.entry)}",
                "give a service one monitor and one set of attributes",
            )

    def _monitor(self, entry: Entry) -> Monitor | None:
        wanted, known = entry.values["monitor"], self._monitors
        found = [m for m in known.values() if m.name == wanted]
        found = [known[wanted]] if wanted in known else found
        subject = f"the monitor {brief(wanted)}"
        if not found:
            message = f"there is no monitor {brief(wanted)}"
            hint = "create it with openstack flowtap monitor create --mode inline"
            hint = did_you_mean(wanted, (m.name for m in known.values()), hint)
        elif found[1:]:
            message = f"{len(found)} monitors are named {brief(wanted)}"
            hint = f"give the id of one: {', '.join(sorted(m.id for m in found))}"
        elif found[0].mode not in (None, Mode.INLINE):
            message = f"{subject} is {found[0].mode}, so it can block nothing"
            hint = "use an inline one; to block nothing yet, use the mode audit"
        elif found[0].selection not in (None, MemberSelection.LOCAL):
            message = f"{subject} spreads a port's traffic over its members"
            hint = "rules need a monitor whose selection is local"
        else:
            return found[0]
        self._entries.error(entry, "monitor", message, hint)
        return None

    def _check_members(self) -> None:
        """Only warnings: a service may have been scaled down to nothing."""
        services, told = self.services, set()
        entries = (p.entry for p in self.protected.values())
        for entry in (*entries, *self.permissions.links.values()):
            for column in tables.REFERENCES:
                name = entry.values.get(column)
                if name is None or name in told or name in services.ports:
                    continue
                if entry.table == PROTECT:
                    message = f"{brief(name)} has no port, so nothing is protected"
                elif name not in services.addresses:
                    message = f"{brief(name)} has no port or address"
                else:
                    continue
                told.add(name)
                hint = "check its rule in the table service, and the ports' tags"
                if self._entries.declared is None and name not in services.addresses:
                    hint = did_you_mean(name, services.addresses, hint)
                self._entries.warning(entry, column, message, hint)

    def _check_enforced(self) -> None:
        def unwatched(service: str) -> bool:
            watched = service in self.protected and service in self.services.ports
            return self.services.has_members(service) and not watched

        hint = "protect it, with flowtap:protect"
        for link, entry in self.permissions.links.items():
            if unwatched(link.client) and unwatched(link.server):
                self._entries.warning(
                    entry,
                    "",
                    f"neither {brief(link.client)} nor {brief(link.server)} is "
                    "protected, so anything passes between them",
                    "protect one or both, with flowtap:protect",
                )
        for condition, entry in self.permissions.conditions.items():
            if unwatched(condition.service):
                message = (
                    f"{brief(condition.service)} is not protected, and only its own "
                    "monitor sees what it is serving"
                )
                self._entries.error(entry, "service", message, hint)


def _ends(row: Link | Grant, service: str) -> Iterator[dict[str, Any]]:
    if row.client == service:
        yield {"direction": Direction.OUT, "peer": row.server}
    if row.server == service:
        yield {"direction": Direction.IN, "peer": row.client}
