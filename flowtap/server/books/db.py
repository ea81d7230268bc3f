"""Read and write address books, each call in one transaction."""

import ipaddress
import time
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa
from neutron_lib.db import api as db_api
from neutron_lib.db import model_query
from oslo_db import exception as db_exc
from sqlalchemy.dialects import mysql
from sqlalchemy.orm import Session

from flowtap.model import limits
from flowtap.model.contract import Status
from flowtap.server import errors
from flowtap.server.books import sets
from flowtap.server.books.definition import Amendment
from flowtap.server.books.models import FlowTapAddress as Address
from flowtap.server.books.models import FlowTapBook as Book
from flowtap.server.books.models import FlowTapHolder as Holder
from flowtap.server.books.models import FlowTapPeer as Peer
from flowtap.server.books.models import FlowTapSet as Set
from flowtap.server.books.models import id_for
from flowtap.server.db import locks
from flowtap.server.db.models import FlowTap, FlowTapNode, FlowTapPort

View = dict[str, Any]


class Amended(NamedTuple):
    view: View
    """With only the sets that were given."""
    sources: set[str]
    """Those whose monitors must be given the new addresses."""


@db_api.retry_if_session_inactive()
def get(context: Any, id: str, fields: list[str] | None) -> View:
    with db_api.CONTEXT_READER.using(context) as session:
        return _views(session, [_find(context, id)], fields)[0]


@db_api.retry_if_session_inactive()
def search(
    context: Any, marker: str | None, fields: list[str] | None, **query: Any
) -> list[View]:
    with db_api.CONTEXT_READER.using(context) as session:
        after = _find(context, marker) if marker else None
        rows = model_query.get_collection(
            context, Book, None, marker_obj=after, **query
        )
        return _views(session, rows, fields)


@db_api.retry_if_session_inactive()
def create(context: Any, project_id: str, owner: str, given: Amendment) -> Amended:
    id = id_for(project_id, owner)
    with db_api.CONTEXT_WRITER.using(context) as session:
        locks.claim(session, [id])
        if session.get(Book, id):
            raise errors.FlowTapConflict(
                reason=f"The owner {owner!r} has an address book already: {id}."
            )
        held = sa.select(sa.func.count()).where(Book.project_id == project_id)
        if session.scalar(held) >= limits.PROJECT_BOOKS:
            raise errors.FlowTapLimitExceeded(
                subject="The project", limit=limits.PROJECT_BOOKS, unit="address books"
            )
        now = time.time_ns() // 1000
        book = Book(id=id, project_id=project_id, owner=owner, revision=now, pruned=now)
        session.add(book)
        session.flush()
        return _amend(session, book, given)


@db_api.retry_if_session_inactive()
def update(context: Any, id: str, given: Amendment) -> Amended:
    with db_api.CONTEXT_WRITER.using(context) as session:
        locks.claim(session, [id])
        return _amend(session, _find(context, id), given)


@db_api.retry_if_session_inactive()
def delete(context: Any, id: str) -> None:
    with (
        db_api.exc_to_retry(db_exc.DBReferenceError),  # A contract was just made.
        db_api.CONTEXT_WRITER.using(context) as session,
    ):
        book = _find(context, id)
        if session.scalar(sa.select(sa.exists().where(FlowTap.book_id == id))):
            raise errors.FlowTapConflict(
                reason=f"Address book {id} is in use. Delete the contracts of "
                f"{book.owner!r} first."
            )
        session.delete(book)
        locks.forget(session, id)


@db_api.retry_if_session_inactive()
def hold(context: Any, host: str, revisions: Mapping[str, int]) -> bool:
    """Note what is in force on a node. Returns whether that is up to date."""
    with (
        db_api.exc_to_retry(db_exc.DBReferenceError),  # A book was just deleted.
        db_api.CONTEXT_WRITER.using(context) as session,
    ):
        query: Any = sa.select(Book.id, Book.revision).where(Book.id.in_(revisions))
        latest = dict(session.execute(query).tuples().all())
        holders = session.scalars(sa.select(Holder).filter_by(host=host))
        rows = {row.book_id: row for row in holders}
        for id in rows.keys() - latest.keys():
            session.delete(rows[id])
        for id in latest:
            if id in rows:
                rows[id].revision = revisions[id]
            else:
                session.add(Holder(book_id=id, host=host, revision=revisions[id]))
    return latest.items() <= revisions.items()


def revisions(session: Session, project_id: str) -> dict[str, int]:
    """By owner."""
    query = sa.select(Book.owner, Book.revision).where(Book.project_id == project_id)
    return dict(session.execute(query).tuples().all())


def _amend(session: Session, book: Any, given: Amendment) -> Amended:
    id = book.id
    old = sets.named(session, id, given)
    changed = {name: new for name, new in given.items() if new != old.get(name)}
    before = {text: name for name in changed for text in old.get(name, ())}
    after = _owners(changed)
    for text, name in sets.holding(session, id, after.keys() - before.keys()).items():
        raise _shared(text, after[text], name)
    sources: set[str] = set()
    if changed:
        book.revision = max(book.revision + 1, time.time_ns() // 1000)
        _move(session, id, before, after)
        moved = {text for text, _ in before.items() ^ after.items()}
        touched = changed.keys() | _enclosing(session, id, moved)
        gone = {name for name, new in changed.items() if new is None}
        _stamp(session, book, touched - gone, gone)
        _check_size(session, id, len(after) > len(before), changed.keys() - old.keys())
        sources = _unsettle(session, id, touched)
    shown = {name: list(new) for name, new in given.items() if new is not None}
    return Amended(_views(session, [book], _BRIEF)[0] | {"sets": shown}, sources)


def _owners(changed: Amendment) -> dict[str, str]:
    owners: dict[str, str] = {}
    for name, networks in changed.items():
        for text in networks or ():
            if owners.setdefault(text, name) != name:
                raise _shared(text, name, owners[text])
    return owners


def _shared(text: str, one: str, other: str) -> Exception:
    return errors.FlowTapInvalid(
        attribute="sets",
        reason=f"{text} would be in both {one!r} and {other!r}. Keep it in one.",
    )


def _move(
    session: Session, id: str, before: Mapping[str, str], after: Mapping[str, str]
) -> None:
    ours = sa.delete(Address).filter_by(book_id=id)
    for some in sets.in_parts(text for text, _ in before.items() - after.items()):
        session.execute(ours.where(Address.network.in_(some)))
    if new := after.items() - before.items():
        rows = [{"book_id": id, "network": text, "name": name} for text, name in new]
        session.execute(sa.insert(Address), rows)


def _enclosing(session: Session, id: str, networks: Collection[str]) -> set[str]:
    """The sets from which these networks take addresses, or have taken them."""
    query = sa.select(Address.network, Address.name).filter_by(book_id=id)
    rows = session.execute(query.where(Address.network.contains("/"))).all()
    wide = [(ipaddress.ip_network(text), name) for text, name in rows]
    lengths = {(network.version, network.prefixlen) for network, _ in wide}
    around = {
        network.supernet(new_prefix=length)
        for network in map(ipaddress.ip_network, networks if wide else ())
        for version, length in lengths
        if version == network.version and length < network.prefixlen
    }
    return {name for network, name in wide if network in around}


def _stamp(
    session: Session, book: Any, names: Collection[str], gone: Collection[str]
) -> None:
    if names:
        insert = mysql.insert(Set)
        session.execute(
            insert.on_duplicate_key_update(revision=insert.inserted.revision),
            [{"book_id": book.id, "name": n, "revision": book.revision} for n in names],
        )
    for some in sets.in_parts(gone):
        session.execute(
            sa.delete(Set).where(Set.book_id == book.id, Set.name.in_(some))
        )
        book.pruned = book.revision


def _check_size(
    session: Session, id: str, has_grown: bool, new_names: Collection[str]
) -> None:
    for is_due, table, limit, unit in (
        (has_grown, Address, limits.BOOK_ADDRESSES, "addresses"),
        (new_names, Set, limits.BOOK_SETS, "sets"),
    ):
        count = sa.select(sa.func.count()).select_from(table).filter_by(book_id=id)
        if is_due and (session.scalar(count) or 0) > limit:
            raise errors.FlowTapLimitExceeded(
                subject="The address book", limit=limit, unit=unit
            )


def _unsettle(session: Session, id: str, names: Collection[str]) -> set[str]:
    """So that the sweep finds these sources, should this process end now."""
    query = sa.select(FlowTap.src_port_id).join(Peer, Peer.flowtap_id == FlowTap.id)
    port_ids = {
        port_id
        for some in sets.in_parts(names)
        for port_id in session.scalars(
            query.where(Peer.book_id == id, Peer.name.in_(some))
        )
    }
    for some in sets.in_parts(port_ids):
        stale = sa.update(FlowTapPort).where(FlowTapPort.port_id.in_(some))
        session.execute(stale.values(world_digest=""))
    return port_ids


def _find(context: Any, id: str) -> Any:
    query = model_query.query_with_hooks(context, Book)
    row = query.filter(Book.id == id).one_or_none() if id.isascii() else None
    if row is None:
        raise errors.FlowTapBookNotFound(id=id)
    return row


_BRIEF = ["id", "project_id", "tenant_id", "owner", "revision", "status"]


def _views(session: Session, rows: list[Any], fields: list[str] | None) -> list[View]:
    wanted, ids = fields or [*_BRIEF, "sets"], [row.id for row in rows]
    views = [
        {name: getattr(row, name) for name in _BRIEF[:-1] if name in wanted}
        for row in rows
    ]
    if rows and "sets" in wanted:
        found = sets.by_book(session, Set.book_id.in_(ids))
        for id, view in zip(ids, views, strict=True):
            view["sets"] = {n: list(each) for n, each in found.get(id, {}).items()}
    if rows and "status" in wanted:
        held: Any = sa.select(Holder.book_id, Holder.revision).distinct()
        held = held.where(FlowTapNode.host == Holder.host, ~FlowTapNode.silent)
        latest = {row.id: row.revision for row in rows}
        behind = {
            id
            for id, revision in session.execute(held.where(Holder.book_id.in_(ids)))
            if revision != latest[id]
        }
        for id, view in zip(ids, views, strict=True):
            view["status"] = (Status.BUILD if id in behind else Status.ACTIVE).value
    return views
