"""Turn what the stacks have noted into alerts and links, and keep those."""

import collections
import ipaddress
import logging
import logging.handlers
import threading
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from flowtap import files
from flowtap.model import link
from flowtap.model.alert import Severity, Verdict, printable
from flowtap.model.rules import books
from flowtap.model.rules.connections import TRANSPORTS
from flowtap.pod_sync import Alert, Link
from flowtap.pods import layout
from flowtap.pods.compile import chains
from flowtap.pods.compile.chains import Stage
from flowtap.pods.layout import Sight, Way
from flowtap.pods.world import Pod, Spliced

_LOG_BYTES, _RECENT = 16 << 20, 2000
_LINKS_OF_A_POD, _LINKS = 500, 10_000
_TEXT_CHARACTERS = 1024
_WORDS = {
    Sight.DENIED: ("connection", "no rule allows this connection"),
    Sight.AUDITED: ("connection", "no rule allows this connection"),
    Sight.HIDDEN: ("discovery", "no rule joins the two, so one may not find the other"),
    Sight.SPOOFED: ("spoofing", "the pod has sent as another, or as only a node may"),
    Sight.FORGED: ("spoofing", "this came from the host's side, with a pod's address"),
}


class Sightings:
    """Any thread may call it."""

    def __init__(self, node: str, directory: Path, is_audit: bool) -> None:
        directory.mkdir(mode=0o750, parents=True, exist_ok=True)
        self._node, self._path = node, directory / "links.json"
        self._log = logging.handlers.RotatingFileHandler(
            directory / "alerts.log",
            maxBytes=_LOG_BYTES,
            backupCount=3,
            encoding="utf-8",
        )
        self._is_audit = is_audit
        self._lock = threading.Lock()
        self._untold: list[Alert] = []
        self.recent: collections.deque[Alert] = collections.deque(maxlen=_RECENT)
        self._links: dict[str, dict[link.Ends, Link]] = collections.defaultdict(dict)
        for each in msgspec.convert(files.load(self._path) or [], list[Link]):
            self._links[each.pod_uid][_ends(each)] = each
        self._has_new_links = True
        self._sets: Mapping[str, books.Sets] = {}
        self._services: dict[str, dict[str, str]] = {}

    def add(
        self,
        noted: Iterable[tuple[bytes, bytes]],
        pods: Mapping[int, tuple[Spliced, tuple[Stage, ...]]],
        sets: Mapping[str, books.Sets],
    ) -> None:
        if sets is not self._sets:
            self._sets, self._services = sets, {}
        now = time.time()
        for key, value in noted:
            peer, id, port, protocol, way, sight, at = layout.SIGHTING_KEY.unpack(key)
            if id not in pods:
                continue
            (spliced, stages), (count, answered) = (
                pods[id],
                layout.SIGHTING.unpack(value),
            )
            stage = next((each for each in stages[at:] if each.rules), None)
            is_lie = sight == Sight.SPOOFED
            ends = self._name_ends(spliced, stage, layout.address_text(peer))
            fields: dict[str, Any] = {
                "pod_uid": spliced.arrival.uid,
                "pod": spliced.arrival.title,
                "protocol": str(TRANSPORTS.get(protocol, protocol or "")),
                "dst_port": int.from_bytes(port) or None,
                "count": count,
                "first_seen": now,
                "last_seen": now,
            }
            sides = ("src", "dst") if way == Way.OUT else ("dst", "src")
            for side, (address, service) in zip(sides, ends, strict=True):
                fields |= {f"{side}_ip": address, f"{side}_service": service}
            if is_lie:
                fields |= {
                    "src_ip": fields["dst_ip"],
                    "dst_ip": None,
                    "src_service": "",
                    "dst_service": "",
                }
            if sight == Sight.LINKED:
                self._add_link(Link(**fields, answered=bool(answered)))
            else:
                self._add_denial(Sight(sight), fields)

    def _name_ends(
        self, spliced: Spliced, stage: Stage | None, peer: str
    ) -> list[tuple[str | None, str]]:
        own = next((a for a in spliced.addresses if (":" in a) == (":" in peer)), None)
        if not (stage and stage.rules):
            return [(own, ""), (peer, "")]
        if stage.owner not in self._services:
            sets = self._sets.get(stage.owner, {})
            self._services[stage.owner] = {t: name for name in sets for t in sets[name]}
        services = self._services[stage.owner]
        name = services.get(peer) or next(
            filter(None, map(services.get, books.around(ipaddress.ip_network(peer)))),
            "",
        )
        return [(own, chains.parsed(stage.rules).service), (peer, name)]

    def _add_denial(self, sight: Sight, fields: dict[str, Any]) -> None:
        rule, detail = _WORDS[sight]
        is_logged = sight is Sight.AUDITED or (self._is_audit and rule == "spoofing")
        self._raise(
            Alert(
                **fields,
                node=self._node,
                rule=rule,
                detail=detail,
                verdict=Verdict.LOGGED if is_logged else Verdict.BLOCKED,
                severity=Severity.HIGH if rule == "spoofing" else Severity.MEDIUM,
            )
        )

    def add_untold(self, spliced: Spliced, count: int) -> None:
        now = time.time()
        self._raise(
            Alert(
                pod_uid=spliced.arrival.uid,
                pod=spliced.arrival.title,
                node=self._node,
                rule="connection",
                verdict=Verdict.LOGGED if self._is_audit else Verdict.BLOCKED,
                count=count,
                first_seen=now,
                last_seen=now,
                detail="there were too many kinds of denial to tell them apart",
            )
        )

    def add_members(
        self, records: list[dict[str, Any]], pods: Mapping[str, Pod]
    ) -> None:
        """The pod's own stack has told of a connection that the rules deny."""
        now = time.time()
        for record in records:
            if record.get("rule") == "connection":
                continue
            uid = str(record.get("port_id"))
            given = {
                name: printable(value, _TEXT_CHARACTERS)
                if isinstance(value, str)
                else value
                for name, value in record.items()
                if value is not None
            }
            whose = {"pod_uid": uid, "pod": pods[uid].title if uid in pods else ""}
            fields = {"first_seen": now, "last_seen": now, **given, **whose}
            self._raise(msgspec.convert({**fields, "node": self._node}, Alert))

    def _raise(self, alert: Alert) -> None:
        line = msgspec.json.encode(alert).decode()
        self._log.handle(logging.makeLogRecord({"msg": line}))
        with self._lock:
            self._untold.append(alert)
            self.recent.append(alert)

    def _add_link(self, new: Link) -> None:
        links = self._links[new.pod_uid]
        if old := links.get(_ends(new)):
            new = msgspec.structs.replace(
                new,
                count=old.count + new.count,
                first_seen=old.first_seen,
                answered=old.answered or new.answered,
            )
        links[_ends(new)], self._has_new_links = new, True

    def take_alerts(self) -> list[Alert]:
        with self._lock:
            alerts, self._untold = self._untold, []
        return alerts

    def save_links(self) -> list[Link] | None:
        """All that are kept, if any has changed."""
        if not self._has_new_links:
            return None
        for links in self._links.values():
            tallies = {
                ends: link.Tally(
                    each.count, each.first_seen, each.last_seen, each.answered
                )
                for ends, each in links.items()
            }
            for ends in link.expendable(tallies, _LINKS_OF_A_POD):
                del links[ends]
        kept = [each for links in self._links.values() for each in links.values()]
        kept.sort(key=lambda each: -each.last_seen)
        for each in kept[_LINKS:]:
            del self._links[each.pod_uid][_ends(each)]
            if not self._links[each.pod_uid]:
                del self._links[each.pod_uid]
        files.save(self._path, msgspec.to_builtins(kept[:_LINKS]))
        self._has_new_links = False
        return kept[:_LINKS]


def _ends(each: Link) -> link.Ends:
    return link.Ends(each.src_ip, each.dst_ip, each.protocol, each.dst_port)
