"""Read the sets of address books, for agents, monitors, contracts and alerts."""

import functools
import ipaddress
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from flowtap import sync
from flowtap.model import limits
from flowtap.model.alert import printable
from flowtap.model.rules import books
from flowtap.server.books.models import FlowTapAddress as Address
from flowtap.server.books.models import FlowTapBook as Book
from flowtap.server.books.models import FlowTapPeer as Peer
from flowtap.server.books.models import FlowTapSet as Set
from flowtap.server.db.models import FlowTap

_IN_A_QUERY = 2000


def in_parts(values: Iterable[str]) -> Iterator[list[str]]:
    ordered = sorted(values)
    return (
        ordered[at : at + _IN_A_QUERY] for at in range(0, len(ordered), _IN_A_QUERY)
    )


def read(session: Session, id: str, *conditions: Any) -> books.Sets:
    return next(iter(by_book(session, Set.book_id == id, *conditions).values()), {})


def by_book(session: Session, *conditions: Any) -> dict[str, books.Sets]:
    """A book with no such set is left out."""
    joined = (Address.book_id == Set.book_id) & (Address.name == Set.name)
    query = sa.select(Set.book_id, Set.name, Address.network).outerjoin(Address, joined)
    found: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for id, name, network in session.execute(query.where(*conditions)):
        found[id][name] += [network] if network else []
    return {
        id: {name: tuple(sorted(networks)) for name, networks in sets.items()}
        for id, sets in found.items()
    }


def named(session: Session, id: str, names: Iterable[str]) -> books.Sets:
    parts = (read(session, id, Set.name.in_(some)) for some in in_parts(names))
    return {name: networks for part in parts for name, networks in part.items()}


def existing(session: Session, id: str, names: Iterable[str]) -> set[str]:
    query = sa.select(Set.name).filter_by(book_id=id)
    parts = (query.where(Set.name.in_(some)) for some in in_parts(names))
    return {name for part in parts for name in session.scalars(part)}


def holding(session: Session, id: str, networks: Iterable[str]) -> dict[str, str]:
    """The name of the set that has each of these very networks, if one has."""
    query = sa.select(Address.network, Address.name).filter_by(book_id=id)
    parts = (query.where(Address.network.in_(some)) for some in in_parts(networks))
    return {network: name for part in parts for network, name in session.execute(part)}


def since(session: Session, known: Mapping[str, int]) -> list[sync.Book]:
    news: list[sync.Book] = []
    for book in session.scalars(sa.select(Book).where(Book.id.in_(known))):
        id, had = str(book.id), known[str(book.id)]
        # A node is ahead if the database was restored from a backup.
        if not book.pruned <= had <= book.revision:
            news.append(sync.Book(id, book.revision, read(session, id)))
        elif had < book.revision:
            changed = read(session, id, Set.revision > had)
            news.append(sync.Book(id, book.revision, changed, is_whole=False))
    return news


def fill(session: Session, documents: Sequence[tuple[Any, str | None]]) -> list[Any]:
    """Some rules, each given with the id of its book, with their addresses."""
    apart = needed(session, documents)
    return [books.filled(each, apart[id]) if id else each for each, id in documents]


def needed(
    session: Session, documents: Iterable[tuple[Any, str | None]]
) -> dict[str, books.Sets]:
    """By book, the sets with which to fill those rules."""
    names: dict[str, set[str]] = defaultdict(set)
    for document, id in documents:
        if id:
            names[id] |= {*books.peers(document), document["service"]}
    return {id: _apart(session, id, some) for id, some in names.items()}


def _apart(session: Session, id: str, names: Collection[str]) -> books.Sets:
    found = named(session, id, names)
    if not any(books.is_wide(text) for texts in found.values() for text in texts):
        return found
    kept = _kept(id, session.scalar(sa.select(Book.revision).filter_by(id=id)))
    if not kept:
        kept.append(books.set_apart(read(session, id)))
    return {name: kept[0][name] for name in found}


@functools.lru_cache(maxsize=8)
def _kept(id: str, revision: int | None) -> list[books.Sets]:
    """A place for one revision's sets, which take long to set apart."""
    return []


def marks(session: Session, contract_ids: Collection[str]) -> dict[str, str]:
    """For each of these contracts, a value that changes with the sets that it needs."""
    joined = (Set.book_id == Peer.book_id) & (Set.name == Peer.name)
    query = (
        sa.select(Peer.flowtap_id, sa.func.count(), sa.func.max(Set.revision))
        .join(Set, joined)
        .where(Peer.flowtap_id.in_(contract_ids))
        .group_by(Peer.flowtap_id)
    )
    rows = session.execute(query) if contract_ids else ()
    return {id: f"{count} {latest}" for id, count, latest in rows}


def with_strangers_named(
    session: Session, given: Sequence[dict[str, Any]]
) -> list[dict[str, Any]]:
    """Rules know only their own peers. Give these alerts the other end's service."""
    alerts = [dict(alert) for alert in given]
    lacking = [
        (alert, end)
        for alert in alerts
        for end, other in (("src", "dst"), ("dst", "src"))
        if alert[f"{other}_service"] and not alert[f"{end}_service"]
        if alert[f"{end}_ip"]
    ]
    if not lacking:
        return alerts
    query: Any = sa.select(
        FlowTap.project_id, FlowTap.src_port_id, FlowTap.book_id
    ).where(
        FlowTap.src_port_id.in_({alert["port_id"] for alert, _ in lacking}),
        FlowTap.book_id.is_not(None),
    )
    book_of = {(project, port): id for project, port, id in session.execute(query)}
    asked = defaultdict(list)
    for alert, end in lacking:
        if id := book_of.get((alert["project_id"], alert["port_id"])):
            around = books.around(ipaddress.ip_network(alert[f"{end}_ip"]))
            asked[id].append((alert, end, around))
    for id, some in asked.items():
        names = holding(session, id, {text for *_, around in some for text in around})
        for alert, end, around in some:
            name = next((names[text] for text in around if text in names), "")
            alert[f"{end}_service"] = printable(name, limits.RULES_CHARACTERS)
    return alerts
