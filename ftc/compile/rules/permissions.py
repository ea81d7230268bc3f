"""What a policy lets each service do, checked for rules that cannot work."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from flowtap.model.rules import (
    GRPC,
    Protocol,
    Selector,
    Transport,
    ValueSource,
    dialects,
)
from flowtap.model.rules.consistency import SOURCES
from ftc.compile.rules import tables
from ftc.compile.rules.entries import Entries, Entry
from ftc.compile.rules.requests import Request, advice, brief
from ftc.compile.rules.tables import MAY_CONNECT, MAY_REQUEST, MUST_MATCH, ONLY_WHILE
from ftc.language.diagnostics import did_you_mean


class Link(NamedTuple):
    """A row of ``may_connect``. None is any."""

    client: str
    server: str
    protocol: Protocol | Transport | None
    ports: range | None

    @property
    def transport(self) -> Transport | None:
        return Transport.TCP if isinstance(self.protocol, Protocol) else self.protocol


class Grant(NamedTuple):
    """A row of ``may_request``."""

    client: str
    server: str
    request: Request


class Condition(NamedTuple):
    """A row of ``must_match``, or without the selectors one of ``only_while``."""

    service: str
    request: Request
    serving: Request
    value: Selector | None = None
    equals: Selector | None = None


class Permissions:
    """Mistakes go to the entries' report, and their rows are left out."""

    def __init__(self, entries: Entries) -> None:
        self._entries = entries
        self.links: dict[Link, Entry] = {}
        self.grants: dict[Grant, Entry] = {}
        self.conditions: dict[Condition, Entry] = {}
        # By client and server, and then by protocol.
        self._between: dict[tuple[str, str], dict[object, list[Link]]]
        self._between = defaultdict(lambda: defaultdict(list))
        self._sent: dict[str, dict[Request, list[Grant]]] = defaultdict(dict)
        self._served: dict[str, dict[Request, None]] = defaultdict(dict)
        # Services with a request that was left out, about which no more is said.
        self._doubtful: set[str] = set()
        # For each service and request that it sends, what it must be serving.
        self.occasions: dict[tuple[str, Request], dict[Request, Entry]] = {}
        self._matched: dict[tuple[str, Request], dict[Request, Entry]] = {}

        #: By the service that has them.
        self.keys: dict[str, list[str]] = {}
        for entry in entries.of(tables.TLS_KEY):
            self.keys.setdefault(entry.values["service"], []).append(
                entry.values["key"]
            )
        #: By service, the names that it may look up, if that is limited.
        self.lookups: dict[str, dict[str, Entry]] = {}
        for entry in entries.of(tables.MAY_RESOLVE):
            service, host = entry.values.values()
            self.lookups.setdefault(service, {})[host.pattern] = entry
        # By a method's path, and then by name.
        self._fields: dict[str, dict[str, Selector]] = defaultdict(dict)
        for entry in entries.of(tables.GRPC_FIELD):
            method, name, numbers = entry.values.values()
            self._fields[f"/{method}"][name] = numbers
        for entry in entries.of(MAY_CONNECT):
            self._add_link(entry)
        for entry in entries.of(MAY_REQUEST):
            self._add_grant(entry)
        for table in (ONLY_WHILE, MUST_MATCH):
            for entry in entries.of(table):
                self._add_condition(entry)
        if not entries.only_isolates:
            self._check_links_are_used()
        for service, request in self.occasions:
            if not entries.may_have(ONLY_WHILE, service=service):
                self._check_no_way_round(service, request)
                self._check_occasions_agree(service, request)

    def _add_link(self, entry: Entry) -> None:
        link = Link(*entry.values.values())
        if str(entry.row[2]).strip().lower() in tables.ENCRYPTED and not (
            link.server in self.keys
            or self._entries.may_have(tables.TLS_KEY, service=link.server)
        ):
            link = link._replace(protocol=Protocol.TLS)
        if link.ports and link.protocol in (None, Transport.ICMP):
            message = f"the protocol {brief(link.protocol or tables.ANY)} has no ports"
            self._entries.error(entry, "port", message, 'write "*"')
            return
        between = self._between[link.client, link.server]
        others = [
            other
            for protocol, some in between.items()
            if type(protocol) is type(link.protocol) is Protocol
            if protocol is not link.protocol
            for other in some
        ]
        self._entries.spend(len(others))
        for other in others:
            if _share_a_port(link.ports, other.ports):
                self._entries.error(
                    entry,
                    "protocol",
                    f"this port speaks {other.protocol} at "
                    f"{self._entries.place(self.links[other])}",
                    "give each protocol its own port",
                )
                return
        self.links.setdefault(link, entry)
        between[link.protocol].append(link)

    def _add_grant(self, entry: Entry) -> None:
        client, server, meanings = entry.values.values()
        spoken = set(self._between.get((client, server), ()))
        fitting = [request for request in meanings if request.protocol in spoken]
        if len(fitting) == 1:
            grant = Grant(client, server, fitting[0])
            self.grants.setdefault(grant, entry)
            self._entries.check_request(entry, fitting)
            self._sent[client].setdefault(grant.request.plain, []).append(grant)
            if _can_be_served(grant.request):
                receiver = client if grant.request.receives else server
                self._served[receiver][grant.request.plain] = None
            return
        self._doubtful |= {client, server}
        if fitting:
            message = (
                f"{brief(server)} speaks both {_both(fitting)}, and this fits both"
            )
            hint = _naming(fitting[-1])
        elif self._entries.may_have(MAY_CONNECT, client=client, server=server):
            return
        else:
            needed = " or ".join(request.protocol for request in meanings)
            message = (
                f"no {needed} connection from {brief(client)} to {brief(server)} "
                "is allowed"
            )
            hint = (
                f"add may_connect({brief(client)}, {brief(server)}, "
                f'"{meanings[0].protocol}", PORT)'
            )
            if Protocol.HTTP in spoken and meanings[0].verb in ("get", "delete", "*"):
                path = meanings[0]._replace(protocol=Protocol.HTTP)
                is_path = re.match(r"\^/|https?://", path.target)
                hint = advice(path) if is_path else "start the path with /"
            elif Protocol.TLS in spoken:
                hint = f'to read its TLS, add tls_key({brief(server)}, "barbican:UUID")'
            elif Protocol.REDIS in spoken:
                hint = f"for Redis, write {brief(f'redis {entry.row[-1]}')}"
            elif spoken & {Transport.TCP, None}:
                hint += '; requests on a "tcp" connection are not read'
        self._entries.error(entry, "request", message, hint)

    def _add_condition(self, entry: Entry) -> None:
        service = entry.values["service"]
        request = self._find(entry, "request", self._sent[service])
        serving = self._find(entry, "serving", self._served[service])
        if request is None or serving is None:
            return
        selectors: list[Selector] = []
        if entry.table == MUST_MATCH:
            fits = self._fits(entry, "value", request)
            if not (self._fits(entry, "equals", serving) and fits):
                return
            for column, about in (("value", request), ("equals", serving)):
                if not (selector := self._numbered(entry, column, about)):
                    return
                selectors.append(selector)
        self.conditions[Condition(service, request, serving, *selectors)] = entry
        group = self._matched if selectors else self.occasions
        group.setdefault((service, request), {}).setdefault(serving, entry)

    def _numbered(self, entry: Entry, column: str, request: Request) -> Selector | None:
        """The monitor knows a field of gRPC only by its numbers."""
        selector: Selector = entry.values[column]
        if selector.source is not ValueSource.GRPC or selector.name[0].isdigit():
            return selector
        known = self._fields[request.target]
        if selector.name not in known and not self._entries.may_have(tables.GRPC_FIELD):
            message = f"{brief(str(request))} has no known field {brief(selector.name)}"
            hint = "add what ftc fields prints, or give the field's numbers"
            hint = did_you_mean(selector.name, known, hint)
            self._entries.error(entry, column, message, hint)
        return known.get(selector.name)

    def _find(
        self, entry: Entry, column: str, allowed: Collection[Request]
    ) -> Request | None:
        service = entry.values["service"]
        meanings = [request.plain for request in entry.values[column]]
        found: list[Request] = [request for request in meanings if request in allowed]
        if len(found) == 1:
            return found[0]
        text = str(meanings[0])
        ends = ["client"] if column == "request" else ["client", "server"]
        if found:
            message = f"{brief(service)} has {brief(text)} in both {_both(found)}"
            hint = _naming(found[-1])
        elif column == "serving" and not any(map(_can_be_served, meanings)):
            message = f"{brief(text)} is not something that a service serves"
            hint = 'give an HTTP request that it receives, or "consume QUEUE"'
        elif service in self._doubtful or any(
            self._entries.may_have(MAY_REQUEST, **{end: service}) for end in ends
        ):
            return None
        else:
            verb = "send" if column == "request" else "receive"
            message = f"no may_request lets {brief(service)} {verb} {brief(text)}"
            hint = "add one, or write the request here just as it is there"
            hint = did_you_mean(text, map(str, allowed), hint)
        self._entries.error(entry, column, message, hint)
        return None

    def _fits(self, entry: Entry, column: str, request: Request) -> bool:
        selector: Selector = entry.values[column]
        sources, segment = SOURCES[request.protocol], f"{{{selector.name}}}"
        if selector.source not in sources:
            message = f"{brief(str(request))} has no {selector.source} values"
            hint = f"{request.protocol} has {', '.join(sources) or 'none'}"
        elif selector.source is ValueSource.GRPC and request.verb != GRPC:
            message = f"{brief(str(request))} is not a gRPC call"
            hint = 'write it as "grpc PACKAGE.SERVICE/METHOD"'
        elif selector.source is ValueSource.PATH and segment not in request.target:
            message = f"{brief(str(request))} has no segment {segment}"
            hint = "name the segment in the path, as in /users/{id}"
        else:
            self._check_spelling(entry, column, selector)
            return True
        self._entries.error(entry, column, message, hint)
        return False

    def _check_spelling(self, entry: Entry, column: str, selector: Selector) -> None:
        meant = dialects.rewrite_selector(selector)
        if meant.source is ValueSource.JSON and re.search(
            r"\*|\[\??\]|\[\?", meant.name
        ):
            hint = 'a selector names one value, such as "json:items.0.id"'
        elif meant != selector:
            hint = f"write {brief(str(meant))}"
        else:
            return
        message = f"{brief(str(selector))} is taken literally, so it will find no value"
        self._entries.warning(entry, column, message, hint)

    def _check_links_are_used(self) -> None:
        used = {(g.client, g.server, g.request.protocol) for g in self.grants}
        for (client, server, protocol, _), entry in self.links.items():
            if (
                isinstance(protocol, Protocol)
                and (client, server, protocol) not in used
                and client not in self._doubtful
                and not self._entries.may_have(
                    MAY_REQUEST, client=client, server=server
                )
            ):
                self._entries.warning(
                    entry,
                    "protocol",
                    f"{brief(client)} may make no {protocol} request of "
                    f"{brief(server)}, so all are denied",
                    'add a may_request, or write "tcp" to let anything pass',
                )

    def _check_no_way_round(self, service: str, request: Request) -> None:
        """Any one rule allows a request, so a wider one would undo ``only_while``."""
        occasions = self.occasions[service, request]
        servers = {grant.server for grant in self._sent[service][request]}
        for other, grants in self._sent[service].items():
            self._entries.spend(20 + len(grants))
            theirs = self.occasions.get((service, other))
            if theirs and theirs.keys() <= occasions.keys():
                continue
            # A narrower rule is a deliberate exception.
            narrower = request.covers(other) and not other.covers(request)
            if narrower or not other.overlaps(request):
                continue
            if grant := next((g for g in grants if g.server in servers), None):
                self._entries.error(
                    _first(occasions.values()),
                    "request",
                    f"{brief(str(other))} at {self._entries.place(self.grants[grant])} "
                    "allows such requests at other times too",
                    "narrow that rule, or give it the same only_while",
                )
                return

    def _check_occasions_agree(self, service: str, request: Request) -> None:
        occasions = self.occasions[service, request]
        matched = self._matched.get((service, request))
        if not matched or self._entries.may_have(MUST_MATCH, service=service):
            return
        for serving in sorted(occasions.keys() ^ matched.keys()):
            entry = occasions.get(serving) or matched[serving]
            other = MUST_MATCH if serving in occasions else ONLY_WHILE
            self._entries.error(
                entry,
                "serving",
                f"the {other} rules for {brief(str(request))} do not let it be sent "
                f"while serving {brief(str(serving))}",
                "must_match implies only_while: give one for each request served",
            )


def _can_be_served(request: Request) -> bool:
    return request.protocol is Protocol.HTTP or request.receives


def _share_a_port(one: range | None, other: range | None) -> bool:
    return not (one and other) or (one.start < other.stop and other.start < one.stop)


def _first(entries: Iterable[Entry]) -> Entry:
    return next(iter(entries))


def _both(meanings: list[Request]) -> str:
    return f"{meanings[0].protocol} and {meanings[-1].protocol}"


def _naming(request: Request) -> str:
    return f'put the protocol first, as in "{request.protocol} {request}"'
