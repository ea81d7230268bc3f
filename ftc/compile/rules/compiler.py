"""Compile a policy's rule tables into one contract for each protected port or pod."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple, NoReturn

from flowtap.model import limits, rules
from flowtap.model.contract import TERMS, Action, Delivery, FailureMode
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
    books,
)
from flowtap.model.rules.books import Sets
from ftc.compile import monitors
from ftc.compile.contract import Contract, Uncovered, rules_text
from ftc.compile.monitors import Monitor
from ftc.compile.rules.entries import Entries, Entry
from ftc.compile.rules.gaps import Gaps
from ftc.compile.rules.permissions import Condition, Grant, Link, Permissions
from ftc.compile.rules.requests import Request, brief
from ftc.compile.rules.services import Services
from ftc.compile.rules.tables import is_name
from ftc.engine.evaluation import Model
from ftc.language import schema
from ftc.language.diagnostics import Diagnostic, Report, did_you_mean
from ftc.language.program import INSPECT, ISOLATE, PROTECT

# One more address can split a network of another service into so many.
_PIECES_OF_AN_ADDRESS = 128


class Protection(NamedTuple):
    """A row of ``execute[flowtap:protect]``."""

    #: Neutron's, if the service has ports. Its pods know a monitor only by name.
    monitor: Monitor
    attributes: dict[str, Any]
    entry: Entry


class Compiler:
    """For one policy that protects or isolates. Raises `PolicyError`."""

    def __init__(self, model: Model, policy: str) -> None:
        self._report = report = Report()
        self._entries = entries = Entries(model.program, policy, report, model)
        self._monitors = monitors.of(model.facts)
        self._sees_pods = schema.PODS in model.facts
        self.services = Services(entries, model.facts)
        self.permissions = Permissions(entries)
        self.protected: dict[str, Protection] = {}
        for entry in entries.of(PROTECT):
            self._protect(entry)
        self.isolated: dict[str, Entry] = {}
        for entry in entries.of(ISOLATE):
            self._isolate(entry)
        self._chains: dict[str, Entry] = {}
        for entry in entries.of(INSPECT):
            self._inspect(entry)
        report.finish()
        self._guarded = {s: p.entry for s, p in self.protected.items()} | self.isolated
        Gaps(
            *(entries, self.services, self.permissions),
            *(self._guarded, self.protected, self.isolated),
            sees_pods=self._sees_pods,
        ).report()
        report.finish()

        self._sizes: Counter[str] = Counter()
        held = sum(map(len, self.services.sets.values()))
        #: How many more would pass no limit. It is known once all contracts are made.
        self.spare_addresses = limits.BOOK_ADDRESSES - held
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
            for service in self._guarded
            for port in self.services.lost.get(service, ())
        ]

    @property
    def unserved_pods(self) -> dict[str, str]:
        return {
            uid: reason
            for uid, (names, reason) in self.services.misfits.items()
            if any(name in self._guarded or not is_name(name) for name in names)
        }

    @property
    def absent(self) -> set[str]:
        """Services with no members, whose peers' rules therefore match nothing."""
        services = self.services
        return {
            peer
            for link in self.permissions.links
            for own, peer in ((link.client, link.server), (link.server, link.client))
            if own in self._guarded
            and services.can_guard(own)
            and not services.has_members(peer)
        }

    @property
    def book(self) -> Sets:
        """Every service's addresses, so that an alert can name any other end."""
        peers = (end for link in self.permissions.links for end in link[:2])
        sets = dict.fromkeys(peers, ()) | dict(self.services.sets)
        for size, most, unit in (
            (len(sets), limits.BOOK_SETS, "services"),
            (sum(map(len, sets.values())), limits.BOOK_ADDRESSES, "addresses"),
        ):
            if size > most and self._guarded:
                self._refuse(
                    next(iter(self._guarded.values())),
                    f"the policy has {size:,} {unit}, over the limit of {most:,}",
                    "give networks for single addresses, or split the policy",
                )
        return sets

    def contracts(self, owner: str) -> Iterator[Contract]:
        """Those of ports and those of pods."""
        for service, (monitor, attributes, entry) in self.protected.items():
            terms = {name: attributes[name] for name in attributes.keys() & TERMS}
            terms = {"action": Action.REDIRECT.value, "offload": True} | terms
            yield from self._of(service, entry, owner, monitor_id=monitor.id, **terms)
        for service, entry in self.isolated.items():
            protection = self.protected.get(service)
            if not (protection and protection.attributes.get("offload", True)):
                terms = {
                    "action": Action.ISOLATE.value,
                    **entry.values.get("terms", {}),
                }
                yield from self._of(service, entry, owner, **terms)

    def _of(
        self, service: str, entry: Entry, owner: str, **terms: Any
    ) -> Iterator[Contract]:
        texts: dict[frozenset[rules.Network], str] = {}
        # Neutron's names end at U+FFFF.
        name = service if max(service) <= "\uffff" else ""
        make = partial(Contract, owner, delivery=Delivery.VLAN.value, name=name)
        for port in self.services.ports.get(service, ()):
            self._entries.spend(200)
            resolvers = self.services.resolvers(port)
            if resolvers not in texts:
                texts[resolvers] = self._text(service, resolvers, entry)
            text = texts[resolvers]
            if monitor_id := terms.get("monitor_id"):
                self._count(monitor_id, len(text), entry)
            yield make(port, "", rules=text, **terms)
        if pods := self.services.pods.get(service):
            self._entries.spend(20 * len(pods))
            # Each node adds its pods' resolvers.
            text = self._text(service, frozenset(), entry)
            if "monitor_id" in terms:
                terms["monitor_id"] = entry.values["monitor"]
            yield from (make(uid, "", rules=text, **terms) for uid in pods)

    def _rules(self, service: str, reads: bool) -> Rules:
        """All that is about the service, whichever end it is, but for addresses."""
        rows = [r for r in self._about.get(service, []) if reads or isinstance(r, Link)]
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
                    if reads and isinstance(row.protocol, Protocol):
                        keys = self._keys(row)
                        speaks.append(Speaks(**scope, protocol=row.protocol, keys=keys))
                else:
                    requests += self._requests(row, scope, kinds)
        attributes = self.protected[service].attributes if reads else {}
        chain = self._chains.get(service) if reads else None
        hosts = self.services.hosts
        servers = {c.peer for c in connections if c.direction is Direction.OUT}
        return Rules(
            service=service,
            names={s: tuple(hosts[s]) for s in servers if s and s in hosts},
            lookups=tuple(self.permissions.lookups.get(service, ())),
            inspectors=tuple(map(str, chain.row[1:])) if chain else (),
            fails_open=bool(chain)
            and attributes.get("failure_mode") == FailureMode.OPEN,
            unseen=Unseen(attributes.get("unseen", Rules.unseen)),
            linger=attributes.get("linger", Rules.linger),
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

    def _keys(self, link: Link) -> tuple[str, ...]:
        keys = self.permissions.keys.get(link.server, ())
        return () if link.protocol is Protocol.TLS else tuple(keys)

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
        reads = entry.table == PROTECT
        whole = self._rules(service, reads)
        whole = dataclasses.replace(whole, resolvers=tuple(resolvers))
        document = rules.to_json(whole)
        text, subject = rules_text(document), f"the rules of {brief(service)}"
        try:
            rules.parse(document, with_book=True)
            if len(text) > limits.RULES_BYTES:
                raise rules.RulesError(f"their {len(text):,} bytes are over 1 MiB")
        except rules.RulesError as error:
            hint = "join rules with patterns, or split the service or the policy"
            self._refuse(entry, f"no contract can hold {subject}: {error}", hint)
        if reads:
            self._require_capabilities(whole, entry)
            named = books.filled(document, self.services.apart)["services"].values()
            if (count := sum(map(len, named))) > limits.RULES_ADDRESSES:
                self._refuse(
                    entry,
                    f"{subject} name {count:,} addresses and networks, and a monitor "
                    f"takes {limits.RULES_ADDRESSES:,} for a port",
                    "a network counts in pieces around the other services in it; give "
                    "it less of those, or use flowtap:isolate",
                )
            spare = (limits.RULES_ADDRESSES - count) // _PIECES_OF_AN_ADDRESS
            self.spare_addresses = min(self.spare_addresses, spare)
        return text

    def _count(self, monitor_id: str, size: int, entry: Entry) -> None:
        self._sizes[monitor_id] += size
        if self._sizes[monitor_id] > limits.PROJECT_RULES_BYTES:
            self._refuse(
                entry,
                "the rules of the protected ports are more than the "
                f"{limits.PROJECT_RULES_BYTES >> 20} MiB that one monitor takes",
                "use another monitor too, or flowtap:isolate where no request is read",
            )

    def _refuse(self, entry: Entry, message: str, hint: str) -> NoReturn:
        self._report.fatal(
            self._entries.place(entry, "service"), "limit", message, hint
        )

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
                "run a flowtap-monitor of this release in a member"
                + ", with that [engine] inspector" * ("inspect:" in "".join(lacking)),
            )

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

    def _isolate(self, entry: Entry) -> None:
        service = entry.values["service"]
        old = self.isolated.setdefault(service, entry)
        if old.values.get("terms", {}) != entry.values.get("terms", {}):
            self._entries.error(
                entry,
                "service",
                f"{brief(service)} is isolated in another way at "
                f"{self._entries.place(old)}",
                "give a service one set of attributes",
            )

    def _inspect(self, entry: Entry) -> None:
        service = entry.values["service"]
        old = self._chains.setdefault(service, entry)
        if old is not entry:
            message = (
                f"{brief(service)} has other inspectors at {self._entries.place(old)}"
            )
            hint = "name all of them in one row, in their order"
        elif service not in self.protected:
            if not self.services.can_guard(service):
                return
            message = (
                f"{brief(service)} is not protected, and inspectors need a monitor"
            )
            hint = "protect it, with flowtap:protect"
        elif not any(
            isinstance(link.protocol, Protocol) and service in link[:2]
            for link in self.permissions.links
        ):
            message = f"no connection of {brief(service)} is read, so none is inspected"
            hint = 'give a may_connect a protocol such as "http"'
        else:
            return
        self._entries.error(entry, "service", message, hint)

    def _monitor(self, entry: Entry) -> Monitor | None:
        wanted, known = entry.values["monitor"], self._monitors
        if self._sees_pods and entry.values["service"] not in self.services.ports:
            return Monitor(wanted, wanted, "", shared=False)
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


def _ends(row: Link | Grant, service: str) -> Iterator[dict[str, Any]]:
    if row.client == service:
        yield {"direction": Direction.OUT, "peer": row.server}
    if row.server == service:
        yield {"direction": Direction.IN, "peer": row.client}
