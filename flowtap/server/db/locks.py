"""Row locks that also hold on Galera.

`lock` must come before a transaction's first read, because under REPEATABLE READ
that read fixes what all later ones see. It makes the writers of one database
server queue. Galera shares no locks between servers, but of two transactions that
wrote one row it commits only the first. So whoever takes a lock also writes its
row, and Neutron's retry decorators run the loser again.
"""

import functools
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa
from oslo_db import exception as db_exc
from sqlalchemy.dialects import mysql
from sqlalchemy.orm import Session

from flowtap.server.db.models import FlowTapLock
from flowtap.server.db.prepared import IDS, among

#: For the rules that a provider contract and any monitor's members must meet together.
PROVIDER = "provider"

_CLAIM = sa.text(
    f"INSERT INTO {FlowTapLock.__tablename__} (name) VALUES (:name) "
    "ON DUPLICATE KEY UPDATE claims = claims + 1"
)


def lock(session: Session, key: Any, values: Collection[str]) -> None:
    """Lock the rows with these primary keys, in order, making any that are missing.

    Unlike SELECT FOR UPDATE this locks no gaps, which would deadlock inserts.
    """
    if values:
        insert, defaults = _insert(key)
        session.execute(insert, [{**defaults, key.key: v} for v in sorted(values)])


def claim(session: Session, names: Collection[str]) -> None:
    """Lock and write the rows of these monitors and books. It comes before `lock`."""
    # A user may give any text for an id, or another case.
    ids = {n.lower() for n in names if n == PROVIDER or (n.isascii() and len(n) == 36)}
    if ids:
        session.execute(_CLAIM, [{"name": name} for name in sorted(ids)])


def forget(session: Session, name: str) -> None:
    session.execute(sa.delete(FlowTapLock).filter_by(name=name))


def locked_rows(session: Session, key: Any, values: Collection[str]) -> dict[str, Any]:
    rows = session.scalars(_select(key), among(values))
    found = {getattr(row, key.key): row for row in rows}
    if len(found) != len(values):
        raise db_exc.RetryRequest(LookupError("the snapshot is older than the lock"))
    return found


@functools.cache
def _insert(key: Any) -> tuple[sa.TextClause, dict[str, Any]]:
    """As text, because SQLAlchemy compiles a MySQL insert anew each time."""
    table = key.class_.__table__
    defaults = {column.key: column.default.arg for column in table.c if column.default}
    insert = mysql.insert(table).on_duplicate_key_update({key.key: key})
    dialect = mysql.dialect(paramstyle="named")
    compiled = insert.compile(dialect=dialect, column_keys=[key.key])
    return sa.text(str(compiled)), defaults


@functools.cache
def _select(key: Any) -> Any:
    return sa.select(key.class_).where(key.in_(IDS))
