"""Lock, load, settle and store watches, and note whom to tell after the commit."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import fields, replace
from typing import Any, TypeVar, cast

import sqlalchemy as sa
from sqlalchemy.orm import Session

from flowtap import sync
from flowtap.model.contract import TERMS, Status, Terms
from flowtap.model.rules import books
from flowtap.server.books import sets
from flowtap.server.contracts import objects
from flowtap.server.core import offers, protection
from flowtap.server.core.settle import settle
from flowtap.server.core.watch import (
    Assignment,
    Channel,
    Contract,
    Offer,
    Progress,
    Rules,
    Watch,
)
from flowtap.server.core.world import World
from flowtap.server.db import addressing, locks
from flowtap.server.db.models import (
    FlowTap,
    FlowTapChannel,
    FlowTapInvolvement,
    FlowTapPort,
    FlowTapProgress,
    storable,
)
from flowtap.server.db.news import News
from flowtap.server.db.numbers import Numbers
from flowtap.server.db.prepared import IDS, among
from flowtap.server.db.world import read_world
from flowtap.server.edges import changes
from flowtap.server.monitors import rosters

_T = TypeVar("_T")

TERM_COLUMNS = [getattr(FlowTap, name) for name in TERMS]
_OTHER_COLUMNS = [
    getattr(FlowTap, name)
    for name in (
        *("id", "project_id", "number", "src_port_id", "dst_port_id"),
        *("monitor_id", "member_id", "rules_digest", "rules_needs", "rules_bytes"),
        *("admin_state_up", "matches", "book_id"),
    )
]
_CONTRACTS = (
    sa.select(*TERM_COLUMNS, *_OTHER_COLUMNS, FlowTapProgress)
    .join(FlowTapProgress, FlowTapProgress.flowtap_id == FlowTap.id)
    .where(FlowTap.src_port_id.in_(IDS))
)
_CHANNELS = sa.select(FlowTapChannel).where(FlowTapChannel.src_port_id.in_(IDS))
_HOSTS = sa.select(FlowTapInvolvement).where(FlowTapInvolvement.src_port_id.in_(IDS))


def contract_of(row: Any) -> Contract:
    rules = None
    if row.rules_digest:
        rules = Rules(row.rules_digest, tuple(row.rules_needs), row.rules_bytes)
    return _read(Contract, row, terms=Terms.of(row), rules=rules)


def offers_of(stored: Any) -> tuple[Offer, ...]:
    return tuple(sync.decode(Offer, offer) for offer in stored or ())


class Watches:
    """The watches of some ports, locked until the transaction ends.

    Make it before the transaction's first read. Put changed watches into
    `current`, then call `store`. Without ``numbers``, that makes no channel to a
    member, and leaves the source that needs one to the sweep.
    """

    def __init__(
        self, context: Any, port_ids: Collection[str], numbers: Numbers | None = None
    ) -> None:
        self._context = context
        self._numbers = numbers
        self._news = News()
        session: Session = context.session
        self._session = session
        ids = set(port_ids)
        locks.lock(session, FlowTapPort.port_id, ids)
        self.rows: dict[str, FlowTapPort] = locks.locked_rows(
            session, FlowTapPort.port_id, ids
        )
        self._channels: dict[str, dict[int, FlowTapChannel]] = defaultdict(dict)
        self._hosts: dict[str, dict[str, FlowTapInvolvement]] = defaultdict(dict)
        self._progress: dict[str, FlowTapProgress] = {}
        self._members = rosters.members_at(session, ids)
        contracts = defaultdict(list)

        # Only a port that has been settled as a source has channels or hosts.
        if any(row.source for row in self.rows.values()):
            for channel in session.scalars(_CHANNELS, among(ids)):
                self._channels[channel.src_port_id][channel.number] = channel
            for part in session.scalars(_HOSTS, among(ids)):
                self._hosts[part.src_port_id][part.host] = part
        self._with_books: set[str] = set()
        for row in session.execute(_CONTRACTS, among(ids)):
            if row.book_id and row.monitor_id:
                self._with_books.add(row.id)
            contracts[row.src_port_id].append(contract_of(row))
            self._progress[row.id] = row.FlowTapProgress

        self._stored = {id: self._watch(id, contracts[id]) for id in ids}
        self.current = dict(self._stored)
        self.world = World({}, {})
        self._looked_up: set[str] = set()
        self._look_up(self._stored.values())
        self.learn(c.monitor_id for each in contracts.values() for c in each)

    def learn(self, monitor_ids: Iterable[str | None]) -> None:
        """Add these monitors to `world`, as far as they exist."""
        known = self.world.monitors
        new = {id for id in monitor_ids if id and id not in known}
        found = rosters.read_rosters(self._session, new)
        self.world = replace(self.world, monitors={**known, **found})

    def _look_up(self, watches: Iterable[Watch]) -> None:
        if ids := {id for watch in watches for id in _ends(watch)} - self._looked_up:
            self._looked_up |= ids
            old, new = self.world, read_world(self._session, ids)
            ports, hosts = {**old.ports, **new.ports}, {**old.hosts, **new.hosts}
            self.world = replace(old, ports=ports, hosts=hosts)

    def enlist(self, port_id: str) -> None:
        """Take up a new member, whose rows must be flushed."""
        self._members |= rosters.members_at(self._session, [port_id])
        role = rosters.role(self._members[port_id])
        self.current[port_id] = replace(self.current[port_id], member=role)

    def dismiss(self, port_id: str, *, notify: bool) -> None:
        """Delete the member whose port this is."""
        member = self._members.pop(port_id)
        rosters.remove(self._session, member, self._news)
        if notify:
            self._news.notifications.append(rosters.farewell(member))
        self.current[port_id] = replace(self.current[port_id], member=None)

    def unseated_at(self) -> set[str]:
        """The monitors to whose members a watch lacks a channel."""
        return {
            roster.id
            for id, watch in self.current.items()
            if id in self.world.ports
            for roster, _, _ in offers.unseated(watch, self.world)
        }

    def note_books(self, rows: Iterable[FlowTap]) -> None:
        """For new or changed contracts."""
        self._with_books.update(str(row.id) for row in rows if row.book_id)

    def _watch(self, port_id: str, contracts: list[Contract]) -> Watch:
        row = self.rows[port_id]
        member = self._members.get(port_id)
        progress = [self._progress[contract.id] for contract in contracts]
        return Watch(
            port_id=port_id,
            generation=row.generation,
            fingerprint=row.fingerprint,
            source=sync.decode(sync.Source, row.source),
            contracts=tuple(contracts),
            progress={
                p.flowtap_id: _read(Progress, p, status=Status(p.status))
                for p in progress
            },
            channels=tuple(
                _read(Channel, c, assignment=sync.decode(Assignment, c.assignment))
                for c in self._channels[port_id].values()
            ),
            reports={
                host: sync.decode(sync.SourceReport, part.report)
                for host, part in self._hosts[port_id].items()
            },
            offers=offers_of(row.offers),
            member=member and rosters.role(member),
        )

    def store(self) -> News:
        """Settle and write every watch. New contracts' rows must be flushed."""
        news, ports = self._news, self.world.ports
        for port_id, member in list(self._members.items()):
            if not rosters.arms(member) <= ports.keys():
                self.dismiss(port_id, notify=True)
        if gone := [id for id in self.current if id not in ports]:
            self._delete(gone, news)
        watches = [watch for id, watch in sorted(self.current.items()) if id in ports]
        if self._numbers:
            for index, watch in enumerate(watches):
                watches[index], self.world = self._numbers.seat(watch, self.world)
        self._look_up(watches)
        isolated = [ports[watch.port_id] for watch in watches if watch.is_isolated]
        places = addressing.read(self._session, isolated)
        self.world = replace(self.world, addressing=places)
        marks = sets.marks(self._session, self._with_books)
        at_edge = []
        for watch in watches:
            # In a fixed order, on which the fingerprint depends.
            ordered = sorted(watch.contracts, key=lambda c: c.id)
            contracts = tuple(_marked(c, marks.get(c.id, "")) for c in ordered)
            channels = tuple(sorted(watch.channels, key=lambda c: c.number))
            new = settle(
                replace(watch, contracts=contracts, channels=channels), self.world
            )
            self._write(self._stored[new.port_id], new, news)
            if self._stored[new.port_id].at_edge != new.at_edge:
                at_edge.append((changes.Cause.PORT, new.port_id))
            if member := self._members.get(new.port_id):
                rosters.observe(self._session, member, new, self.world, news)
        # In this transaction, so that no block counts as confirmed before it was noted.
        changes.note(self._session, at_edge)
        self._session.flush()
        return news

    def _write(self, old: Watch, new: Watch, news: News) -> None:
        port_id = new.port_id
        channels = self._channel_rows(old, new)
        row = self.rows[port_id]
        row.revision += 1
        row.generation = new.generation
        row.fingerprint = new.fingerprint
        row.source = sync.encode(new.source)
        row.offers = sync.encode(new.offers) or None
        if any(offers.unseated(new, self.world)):
            # This matches no real digest, so the sweep will settle the source again.
            row.world_digest = ""
        else:
            row.world_digest = offers.outlook(
                port_id, _ends(new), new.offers, offers.seats(new.channels), self.world
            )

        self._mirror(FlowTapChannel, self._channels[port_id], channels)
        self._mirror(
            FlowTapInvolvement,
            self._hosts[port_id],
            {
                host: {"src_port_id": port_id, "host": host, "report": sync.encode(r)}
                for host, r in new.reports.items()
            },
        )
        for contract in new.contracts:
            id = contract.id
            before, progress = old.progress.get(id), new.progress[id]
            if progress == before:
                continue
            detail = storable(progress.status_detail)
            values = {**vars(progress), "flowtap_id": id, "status_detail": detail}
            values["status"] = progress.status.value
            self._put(FlowTapProgress, self._progress.get(id), values)
            if before and before.status is not progress.status:
                payload = {
                    "id": id,
                    "project_id": contract.project_id,
                    "src_port_id": port_id,
                    "status": progress.status.value,
                    "status_detail": detail,
                    "previous_status": before.status.value,
                }
                news.notifications.append(
                    ("flowtap.status.update", {"flowtap": payload})
                )
        news.alerts += protection.alerts(old, new, self.world.ports[port_id])
        if old.is_closed != new.is_closed:
            news.closings.add(port_id)
            if new.is_closed:
                news.guarded.add(self.world.ports[port_id].project_id)
        if new.generation != old.generation:
            for host in {*old.reports, *new.reports}:
                news.sources[host].add(port_id)

    def _channel_rows(self, old: Watch, new: Watch) -> dict[int, dict[str, Any]]:
        before = {c.number: c.assignment.rules for c in old.channels if c.assignment}
        live = {c.rules.filled_digest: c.id for c in new.contracts if c.rules}
        rows = {}
        for channel in new.channels:
            assignment = channel.assignment
            values = rows[channel.number] = vars(channel) | {
                "src_port_id": new.port_id,
                "assignment": sync.encode(assignment),
                "digest": assignment and assignment.digest,
            }
            digests = assignment.rules if assignment else ()
            if digests != before.get(channel.number, ()):
                values["rules"] = self._rules([live[digest] for digest in digests])
            elif not live.keys() >= set(digests):
                stored = self._channels[new.port_id][channel.number].rules
                values["rules"] = self._frozen(stored)
        return rows

    def _rules(self, contract_ids: list[str]) -> list[Any]:
        """Each names its book, so that no channel has a copy of the addresses."""
        query = sa.select(FlowTap.id, FlowTap.rules, FlowTap.book_id)
        query = query.where(FlowTap.id.in_(contract_ids))
        found = {
            id: {**rules, books.BOOK: book_id} if book_id else rules
            for id, rules, book_id in (
                self._session.execute(query) if contract_ids else ()
            )
        }
        return [found[id] for id in contract_ids]

    def _frozen(self, documents: list[Any]) -> list[Any]:
        """With their addresses, as they outlast their contract and maybe its book."""
        named = ((each, each.get(books.BOOK)) for each in documents)
        return books.filled_from(documents, sets.needed(self._session, named))

    def _mirror(
        self, model: Any, rows: Mapping[Any, Any], wanted: Mapping[Any, dict[str, Any]]
    ) -> None:
        for key in rows.keys() - wanted.keys():
            self._session.delete(rows[key])
        for key, values in wanted.items():
            self._put(model, rows.get(key), values)

    def _put(self, model: Any, row: Any, values: dict[str, Any]) -> None:
        if row is None:
            self._session.add(model(**values))
        else:
            row.update(values)

    def _delete(self, port_ids: list[str], news: News) -> None:
        """Forget ports that were deleted, and the contracts that watched them."""
        context = self._context.elevated()
        news.notifications += objects.delete(context, src_port_id=port_ids)
        for port_id in port_ids:
            for host in self._hosts[port_id]:
                news.sources[host].add(port_id)
            self._session.delete(self.rows[port_id])


def _marked(contract: Contract, mark: str) -> Contract:
    if not (mark and contract.rules):
        return contract
    return replace(contract, rules=replace(contract.rules, sets=mark))


def _ends(watch: Watch) -> set[str]:
    """The ports that settling reads."""
    ends = {watch.port_id, *(channel.dst_port_id for channel in watch.channels)}
    if watch.member and watch.member.return_port_id:
        ends.add(watch.member.return_port_id)
    return ends


def _read(kind: type[_T], row: Any, **converted: Any) -> _T:
    names = {field.name for field in fields(cast(Any, kind))} - converted.keys()
    return kind(**{name: getattr(row, name) for name in names}, **converted)
