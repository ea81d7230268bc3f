"""Tie a contract's rules to the address book of its project and owner."""

from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy.orm import Session

from flowtap.model.rules import books
from flowtap.server import errors
from flowtap.server.books import sets
from flowtap.server.books.models import FlowTapBook, FlowTapPeer, id_for
from flowtap.server.db.models import FlowTap


def link(session: Session, rows: Sequence[FlowTap]) -> None:
    """Give rows with new rules their ``book_id``, and refuse a peer with no set."""
    wanting: dict[str, list[FlowTap]] = {}
    for row in rows:
        row.book_id = None
        if row.rules and row.rules.get("services") is None:
            wanting.setdefault(id_for(str(row.project_id), row.owner), []).append(row)
    for id, some in wanting.items():
        peers = set().union(*(books.peers(row.rules) for row in some))
        if unknown := peers - sets.existing(session, id, peers):
            raise errors.FlowTapInvalid(
                attribute="rules",
                reason=f"the peer {min(unknown)!r} is not in services, nor in an "
                f"address book of the owner {some[0].owner!r}.",
            )
        if peers or session.get(FlowTapBook, id):
            for row in some:
                row.book_id = id


def note_peers(session: Session, rows: Sequence[FlowTap], *, are_new: bool) -> None:
    """After the rows are flushed."""
    if not are_new:
        ours = FlowTapPeer.flowtap_id.in_([row.id for row in rows])
        session.execute(sa.delete(FlowTapPeer).where(ours))
    if needs := [
        {"flowtap_id": row.id, "book_id": row.book_id, "name": name}
        for row in rows
        if row.book_id and row.monitor_id
        for name in books.peers(row.rules)
    ]:
        session.execute(sa.insert(FlowTapPeer), needs)
