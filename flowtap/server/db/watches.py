"""Lock, load, settle and store watches, and note whom to tell after the commit."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from flowtap.model import sync
from flowtap.model.contract import Status, Terms
from flowtap.server.api.values import UNSTORABLE
from flowtap.server.core import admission
from flowtap.server.core.settle import settle
from flowtap.server.core.watch import Channel, Contract, Progress, Watch
from flowtap.server.core.world import World
from flowtap.server.db import locks, objects
from flowtap.server.db.models import (
    DETAIL_CHARACTERS,
    FlowTap,
    FlowTapChannel,
    FlowTapInvolvement,
    FlowTapPort,
    FlowTapProgress,
)
from flowtap.server.db.world import read_world

CONTRACT_COLUMNS = [
    getattr(FlowTap, name)
    for name in (
        *("id", "project_id", "number", "src_port_id", "dst_port_id"),
        *("admin_state_up", "matches", *admission.TERMS),
    )
]


@dataclass
class News:
    """What a transaction did that others must hear of."""

    sources: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """The changed sources of each host."""
    notifications: list[tuple[str, dict[str, Any]]] = field(default_factory=list)


def terms_of(row: Any) -> Terms:
    values = {name: getattr(row, name) for name in admission.TERMS}
    return Terms(**admission.typed(values))


def contract_of(row: Any) -> Contract:
    terms = terms_of(row)
    return Contract(
        row.id, row.number, row.dst_port_id, terms, row.admin_state_up, row.matches
    )


class Watches:
    """The watches of some ports, locked until the transaction ends.

    Make it before the transaction's first read. Put changed watches into
    `current`, then call `store`.
    """

    def __init__(self, context: Any, port_ids: Collection[str]) -> None:
        self._context = context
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
        self._projects: dict[str, str] = {}
        contracts = defaultdict(list)

        for channel in session.scalars(
            sa.select(FlowTapChannel).where(FlowTapChannel.src_port_id.in_(ids))
        ):
            self._channels[channel.src_port_id][channel.number] = channel
        for part in session.scalars(
            sa.select(FlowTapInvolvement).where(FlowTapInvolvement.src_port_id.in_(ids))
        ):
            self._hosts[part.src_port_id][part.host] = part
        for row in session.execute(
            sa.select(*CONTRACT_COLUMNS, FlowTapProgress)
            .join(FlowTapProgress, FlowTapProgress.flowtap_id == FlowTap.id)
            .where(FlowTap.src_port_id.in_(ids))
        ):
            contracts[row.src_port_id].append(contract_of(row))
            self._progress[row.id] = row.FlowTapProgress
            self._projects[row.id] = row.project_id

        self._stored = {id: self._watch(id, contracts[id]) for id in ids}
        self.current = dict(self._stored)
        ends = {c.dst_port_id for w in self._stored.values() for c in w.channels}
        self.world: World = read_world(session, ids | ends)

    def _watch(self, port_id: str, contracts: list[Contract]) -> Watch:
        row = self.rows[port_id]
        progress = {c.id: _read(Progress, self._progress[c.id]) for c in contracts}
        return Watch(
            port_id=port_id,
            generation=row.generation,
            fingerprint=row.fingerprint,
            source=sync.decode(sync.Source, row.source),
            contracts=tuple(contracts),
            progress={
                id: replace(p, status=Status(p.status)) for id, p in progress.items()
            },
            channels=tuple(_read(Channel, c) for c in self._channels[port_id].values()),
            reports={
                host: sync.decode(sync.SourceReport, part.report)
                for host, part in self._hosts[port_id].items()
            },
        )

    def store(self) -> News:
        """Settle and write every watch. New contracts' rows must be flushed."""
        news = News()
        gone = [id for id in self.current if id not in self.world.ports]
        if gone:
            self._delete(gone, news)
        for port_id, watch in sorted(self.current.items()):
            if port_id in self.world.ports:
                # In a fixed order, on which the fingerprint depends.
                contracts = tuple(sorted(watch.contracts, key=lambda c: c.id))
                channels = tuple(sorted(watch.channels, key=lambda c: c.number))
                watch = replace(watch, contracts=contracts, channels=channels)
                self._write(self._stored[port_id], settle(watch, self.world), news)
        self._session.flush()
        return news

    def _write(self, old: Watch, new: Watch, news: News) -> None:
        port_id = new.port_id
        row = self.rows[port_id]
        row.revision += 1
        row.generation = new.generation
        row.fingerprint = new.fingerprint
        row.source = sync.encode(new.source)
        ends = [port_id, *(channel.dst_port_id for channel in new.channels)]
        row.world_digest = self.world.digest(ends)

        self._mirror(
            FlowTapChannel,
            self._channels[port_id],
            {c.number: {**vars(c), "src_port_id": port_id} for c in new.channels},
        )
        self._mirror(
            FlowTapInvolvement,
            self._hosts[port_id],
            {
                host: {"src_port_id": port_id, "host": host, "report": sync.encode(r)}
                for host, r in new.reports.items()
            },
        )
        for id, progress in new.progress.items():
            before = old.progress.get(id)
            if progress == before:
                continue
            detail = UNSTORABLE.sub("?", progress.status_detail)[:DETAIL_CHARACTERS]
            values = {**vars(progress), "flowtap_id": id, "status_detail": detail}
            values["status"] = progress.status.value
            self._put(FlowTapProgress, self._progress.get(id), values)
            if before and before.status is not progress.status:
                payload = {
                    "id": id,
                    "project_id": self._projects[id],
                    "src_port_id": port_id,
                    "status": progress.status.value,
                    "status_detail": detail,
                    "previous_status": before.status.value,
                }
                news.notifications.append(
                    ("flowtap.status.update", {"flowtap": payload})
                )
        if new.generation != old.generation:
            for host in {*old.reports, *new.reports}:
                news.sources[host].add(port_id)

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
        for contract in objects.FlowTap.get_objects(context, src_port_id=port_ids):
            payload = {"flowtap_id": contract.id, "flowtap": contract.view()}
            news.notifications.append(("flowtap.delete.end", payload))
            self._session.delete(contract.db_obj)
        for port_id in port_ids:
            for host in self._hosts[port_id]:
                news.sources[host].add(port_id)
            self._session.delete(self.rows[port_id])


def _read(kind: Any, row: Any) -> Any:
    return kind(**{f.name: getattr(row, f.name) for f in fields(kind)})
