"""What a member is told of its sources. Each channel to it holds one assignment."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from flowtap.model.rules import books
from flowtap.server.books import sets
from flowtap.server.core.offers import now_loaded
from flowtap.server.db.models import FlowTapChannel as Channel


class Holder(NamedTuple):
    """Whose contracts bring a source's frames."""

    project_id: str
    provider: bool


def holders(session: Session, member_id: str) -> dict[tuple[int | None, str], Holder]:
    """Of all of a member's assignments, by tag and source port."""
    query = sa.select(
        Channel.vlan_id, Channel.src_port_id, Channel.assignment, Channel.provider
    )
    # Without VLAN ids, a project's assignment and the provider's may look alike. The
    # provider's must then stay hidden.
    rows = session.execute(query.where(_of(member_id)).order_by(Channel.provider))
    return {
        (vlan_id, port_id): Holder(assignment["project_id"], provider)
        for vlan_id, port_id, assignment, provider in rows
    }


def project_of(
    session: Session, member_id: str, vlan_id: int | None, port_id: str
) -> str | None:
    """The project that gets a member's logs and alerts about a tag and source port.

    None if the member has no such assignment.
    """
    query = sa.select(Channel.assignment).where(
        _of(member_id), Channel.vlan_id == vlan_id, Channel.src_port_id == port_id
    )
    assignment = session.scalar(query.limit(1))
    return assignment["project_id"] if assignment else None


def since(
    session: Session, member_id: str, known: str | None, with_books: bool
) -> dict[str, Any]:
    """The API's answer to a daemon that has the version ``known``."""
    version = _version(session, member_id)
    if version == known:
        return {"version": version, "assignments": None}
    query = sa.select(Channel.assignment, Channel.rules, Channel.digest)
    rows = session.execute(query.where(_of(member_id)).order_by(Channel.number))
    found = [
        {**row.assignment, "rules": row.rules or [], "digest": row.digest}
        for row in rows
    ]
    documents = (rules for each in found for rules in each["rules"])
    by_book = sets.needed(session, ((d, d.get(books.BOOK)) for d in documents))
    if with_books:
        return {"version": version, "assignments": found, "books": by_book}
    return {"version": version, "assignments": books.filled_assignments(found, by_book)}


def newly_loaded(
    session: Session, member_id: str, loaded: Mapping[tuple[int | None, str], str]
) -> set[str]:
    """The sources of which a daemon's report says something new."""
    query = sa.select(Channel.vlan_id, Channel.src_port_id, Channel.loaded)
    return {
        port_id
        for vlan_id, port_id, before in session.execute(query.where(_of(member_id)))
        if before != now_loaded(before, loaded.get((vlan_id, port_id)))
    }


def _of(member_id: str) -> Any:
    return (Channel.member_id == member_id) & Channel.digest.is_not(None)


def _version(session: Session, member_id: str) -> str:
    """Derived, since a counter would make all of a member's sources share a lock."""
    words = [
        sa.cast(
            sa.func.conv(sa.func.substr(Channel.digest, start, 15), 16, 10),
            sa.BigInteger,
        )
        for start in (1, 16)
    ]
    query = sa.select(sa.func.count(), *map(sa.func.bit_xor, words))
    count, high, low = session.execute(query.where(_of(member_id))).one()
    return f"{count}-{high:015x}{low:015x}"
