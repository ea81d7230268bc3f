"""Add address books, offloaded redirects, finer locks, and notes for the sweep."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "5e8b1d7c3a90"
down_revision = "a6c40e19d7b2"

_UUID = sa.String(36)
_NAME = sa.String(255).with_variant(
    mysql.VARCHAR(255, collation="utf8mb4_bin"), "mysql", "mariadb"
)


def _belonging_to(table: str, name: str) -> sa.Column[str]:
    key = sa.ForeignKey(f"{table}.id", ondelete="CASCADE")
    return sa.Column(name, _UUID, key, primary_key=True)


def _create(name: str, *parts: sa.schema.SchemaItem) -> None:
    op.create_table(name, *parts, mysql_engine="InnoDB")


def upgrade() -> None:
    _create(
        "flowtap_locks",
        sa.Column("name", _UUID, primary_key=True),
        sa.Column("claims", sa.BigInteger, nullable=False, server_default="0"),
    )
    _create(
        "flowtap_dues",
        sa.Column("number", sa.BigInteger, primary_key=True),
        sa.Column("cause", sa.String(16), nullable=False),
        sa.Column("subject", _NAME, nullable=False),
    )
    op.create_index("ix_flowtap_ports_world_digest", "flowtap_ports", ["world_digest"])
    _create(
        "flowtap_books",
        sa.Column("id", _UUID, primary_key=True),
        sa.Column("project_id", sa.String(255), index=True),
        sa.Column("owner", _NAME, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("pruned", sa.BigInteger, nullable=False),
    )
    _create(
        "flowtap_sets",
        _belonging_to("flowtap_books", "book_id"),
        sa.Column("name", _NAME, primary_key=True),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Index("ix_flowtap_sets_by_revision", "book_id", "revision"),
    )
    _create(
        "flowtap_addresses",
        _belonging_to("flowtap_books", "book_id"),
        sa.Column("network", sa.String(64), primary_key=True),
        sa.Column("name", _NAME, nullable=False),
        sa.Index("ix_flowtap_addresses_by_set", "book_id", "name"),
    )
    _create(
        "flowtap_holders",
        _belonging_to("flowtap_books", "book_id"),
        sa.Column("host", _NAME, primary_key=True, index=True),
        sa.Column("revision", sa.BigInteger, nullable=False),
    )
    _create(
        "flowtap_peers",
        _belonging_to("flowtaps", "flowtap_id"),
        sa.Column("name", _NAME, primary_key=True),
        sa.Column("book_id", _UUID, nullable=False),
        sa.Index("ix_flowtap_peers_by_set", "book_id", "name"),
    )
    offload = sa.Column("offload", sa.Boolean, nullable=False, server_default="0")
    op.add_column("flowtaps", offload)
    book = sa.ForeignKey("flowtap_books.id")
    op.add_column("flowtaps", sa.Column("book_id", _UUID, book, index=True))
