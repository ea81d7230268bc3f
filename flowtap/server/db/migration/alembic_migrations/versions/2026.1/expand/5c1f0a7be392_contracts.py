"""Create the tables of contracts."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "5c1f0a7be392"
down_revision = "start_flowtap"
branch_labels = ("expand",)

UUID = sa.String(36)
NAME = sa.String(255)
WORD = sa.String(16)
DIGEST = sa.String(64)
JSON = sa.Text().with_variant(mysql.MEDIUMTEXT(), "mysql", "mariadb")
EXACT_NAME = sa.String(255).with_variant(
    mysql.VARCHAR(255, collation="utf8mb4_bin"), "mysql", "mariadb"
)


def required(name: str, *args: Any, **kwargs: Any) -> sa.Column[Any]:
    return sa.Column(name, *args, nullable=False, **kwargs)


def parent(column: str) -> sa.ForeignKey:
    return sa.ForeignKey(column, ondelete="CASCADE")


def table(name: str, *items: Any) -> None:
    op.create_table(name, *items, mysql_engine="InnoDB")


def upgrade() -> None:
    table(
        "flowtaps",
        required("id", UUID, primary_key=True),
        sa.Column("project_id", NAME, index=True),
        required(
            "standard_attr_id",
            sa.BigInteger,
            parent("standardattributes.id"),
            unique=True,
        ),
        required("name", NAME),
        required("owner", EXACT_NAME),
        required("number", sa.BigInteger, unique=True),
        required("src_port_id", UUID, index=True),
        required("dst_port_id", UUID, index=True),
        required("admin_state_up", sa.Boolean),
        required("flow", sa.Text),
        required("exclude", JSON),
        required("action", WORD),
        required("direction", WORD),
        required("replies", sa.Boolean),
        required("delivery", WORD),
        required("order", sa.Integer),
        required("failure_mode", WORD),
        sa.Column("snaplen", sa.Integer),
        sa.Column("max_kbps", sa.Integer),
        required("provider", sa.Boolean),
        required("matches", sa.Integer),
    )
    table(
        "flowtap_progress",
        required("flowtap_id", UUID, parent("flowtaps.id"), primary_key=True),
        required("channel", sa.Integer),
        required("redirecting", sa.Boolean),
        required("fingerprint", DIGEST),
        required("since", sa.BigInteger),
        sa.Column("vlan_id", sa.Integer),
        required("status", WORD),
        required("status_detail", sa.String(1024)),
    )
    table(
        "flowtap_ports",
        required("port_id", UUID, primary_key=True),
        required("revision", sa.BigInteger, server_default="0"),
        required("generation", sa.BigInteger, server_default="0"),
        required("fingerprint", DIGEST),
        sa.Column("source", JSON),
        required("world_digest", DIGEST),
        required("last_vlan_id", sa.Integer, server_default="0"),
    )
    table(
        "flowtap_channels",
        required("number", sa.Integer, primary_key=True, autoincrement=False),
        required("src_port_id", UUID, parent("flowtap_ports.port_id")),
        required("dst_port_id", UUID),
        required("provider", sa.Boolean),
        sa.Column("vlan_id", sa.Integer),
        sa.Column("host", EXACT_NAME),
        sa.Column("since", sa.BigInteger),
        sa.Column("unused_since", sa.BigInteger),
        sa.UniqueConstraint(
            "src_port_id", "dst_port_id", "provider", name="uniq_flowtap_channels0ends"
        ),
        sa.UniqueConstraint(
            "dst_port_id", "vlan_id", name="uniq_flowtap_channels0vlan"
        ),
    )
    table(
        "flowtap_involvements",
        required(
            "src_port_id", UUID, parent("flowtap_ports.port_id"), primary_key=True
        ),
        required("host", EXACT_NAME, primary_key=True, index=True),
        sa.Column("report", JSON),
    )
    table(
        "flowtap_nodes",
        required("host", EXACT_NAME, primary_key=True),
        sa.Column("address", sa.String(64)),
        required("seen_at", sa.DateTime),
        required("silent", sa.Boolean),
    )
    table(
        "flowtap_cursors",
        required("pool", WORD, primary_key=True),
        required("last", sa.BigInteger, server_default="0"),
    )
    table(
        "flowtap_counters",
        required("flowtap_id", UUID, parent("flowtaps.id"), primary_key=True),
        required("host", EXACT_NAME, primary_key=True),
        required("direction", WORD, primary_key=True),
        required("outcome", WORD, primary_key=True),
        required("last_packets", sa.BigInteger),
        required("last_bytes", sa.BigInteger),
        required("packets", sa.BigInteger),
        required("bytes", sa.BigInteger),
    )
