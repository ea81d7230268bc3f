"""Add edges, their shards, the changes that those await, and their drops."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "e4a91c7d52f8"
down_revision = "d17a4c92e6b3"

_UUID, _WORD = sa.String(36), sa.String(16)
_NAME = sa.String(255).with_variant(
    mysql.VARCHAR(255, collation="utf8mb4_bin"), "mysql", "mariadb"
)
_JSON = sa.Text().with_variant(mysql.MEDIUMTEXT(), "mysql", "mariadb")


def _to(column: str) -> sa.ForeignKey:
    return sa.ForeignKey(column, ondelete="CASCADE")


def upgrade() -> None:
    op.create_table(
        "flowtap_edges",
        sa.Column("id", _UUID, primary_key=True),
        sa.Column("project_id", sa.String(255), index=True),
        sa.Column("name", _NAME, nullable=False),
        sa.Column("network_id", _UUID, _to("networks.id"), nullable=False, unique=True),
        sa.Column("mode", _WORD, nullable=False),
        sa.Column("failure_mode", _WORD, nullable=False),
        sa.Column("exported_at", sa.DateTime),
        mysql_engine="InnoDB",
    )
    op.create_table(
        "flowtap_edge_shards",
        sa.Column("id", _UUID, primary_key=True),
        sa.Column("edge_id", _UUID, _to("flowtap_edges.id"), nullable=False),
        sa.Column("host", _NAME, nullable=False),
        sa.Column("drained", sa.Boolean, nullable=False),
        sa.Column("session", _UUID),
        sa.Column("is_ready", sa.Boolean, nullable=False),
        sa.Column("seen_at", sa.DateTime, nullable=False),
        sa.Column("mode", _WORD),
        sa.Column("addresses", sa.Integer, nullable=False),
        sa.Column("packets", _JSON, nullable=False),
        sa.Column("hitters", _JSON, nullable=False),
        sa.UniqueConstraint("edge_id", "host", name="uniq_flowtap_edge_shards0host"),
        mysql_engine="InnoDB",
    )
    op.create_table(
        "flowtap_edge_changes",
        sa.Column("number", sa.BigInteger, primary_key=True),
        sa.Column("shard_id", _UUID, nullable=False, index=True),
        sa.Column("cause", _WORD, nullable=False),
        sa.Column("subject", sa.String(128), nullable=False),
        mysql_engine="InnoDB",
    )
    op.create_table(
        "flowtap_edge_drops",
        sa.Column("edge_id", _UUID, _to("flowtap_edges.id"), primary_key=True),
        sa.Column("address", sa.String(64), primary_key=True),
        sa.Column("project_id", sa.String(255), primary_key=True),
        sa.Column("packets", sa.BigInteger, nullable=False),
        sa.Column("examples", _JSON, nullable=False),
        sa.Column("last_at", sa.DateTime, nullable=False, index=True),
        mysql_engine="InnoDB",
    )
