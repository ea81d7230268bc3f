"""Create the tables of monitors, and let contracts and channels refer to them."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "d41c8e07a5b3"
down_revision = "b7e3d1946f0c"

UUID = sa.String(36)
NAME = sa.String(255)
WORD = sa.String(16)
DIGEST = sa.String(64)
JSON = sa.Text().with_variant(mysql.MEDIUMTEXT(), "mysql", "mariadb")
HOST = NAME.with_variant(
    mysql.VARCHAR(255, collation="utf8mb4_bin"), "mysql", "mariadb"
)


def required(name: str, *args: Any, **kwargs: Any) -> sa.Column[Any]:
    return sa.Column(name, *args, nullable=False, **kwargs)


def flag(name: str) -> sa.Column[Any]:
    return required(name, sa.Boolean, server_default="0")


def parent(column: str) -> sa.ForeignKey:
    return sa.ForeignKey(column, ondelete="CASCADE")


def table(name: str, *items: Any) -> None:
    op.create_table(name, *items, mysql_engine="InnoDB")


def extend(name: str, *columns: sa.Column[Any]) -> None:
    for column in columns:
        op.add_column(name, column)


def upgrade() -> None:
    table(
        "flowtap_monitors",
        required("id", UUID, primary_key=True),
        sa.Column("project_id", NAME, index=True),
        required(
            "standard_attr_id",
            sa.BigInteger,
            parent("standardattributes.id"),
            unique=True,
        ),
        required("name", NAME),
        required("mode", WORD),
        required("shared", sa.Boolean),
        required("delivery", WORD),
        required("selection", WORD),
    )
    table(
        "flowtap_monitor_vlans",
        required("monitor_id", UUID, parent("flowtap_monitors.id"), primary_key=True),
        required("seed", UUID),
        required("last", sa.Integer),
    )
    table(
        "flowtap_members",
        required("id", UUID, primary_key=True),
        sa.Column("project_id", NAME, index=True),
        required("monitor_id", UUID, sa.ForeignKey("flowtap_monitors.id"), index=True),
        required("name", NAME),
        required("port_id", UUID, unique=True),
        sa.Column("return_port_id", UUID, unique=True),
        required("weight", sa.Integer),
        required("admin_state_up", sa.Boolean),
    )
    table(
        "flowtap_member_states",
        required("member_id", UUID, parent("flowtap_members.id"), primary_key=True),
        required("health", WORD),
        required("health_detail", sa.String(1024)),
        sa.Column("host", HOST),
        required("mtu", sa.Integer),
        required("in_trunk", sa.Boolean),
        required("out_of_vlans", sa.Boolean),
        sa.Column("capabilities", JSON),
        sa.Column("load", JSON),
    )

    op.alter_column("flowtaps", "dst_port_id", existing_type=UUID, nullable=True)
    extend(
        "flowtaps",
        sa.Column("monitor_id", UUID, index=True),
        sa.Column("member_id", UUID, index=True),
        sa.Column("rules", JSON),
        sa.Column("rules_digest", DIGEST),
        sa.Column("rules_needs", JSON),
        required("rules_bytes", sa.Integer, server_default="0"),
    )
    op.create_foreign_key(None, "flowtaps", "flowtap_monitors", ["monitor_id"], ["id"])
    op.create_foreign_key(
        None, "flowtaps", "flowtap_members", ["member_id"], ["id"], ondelete="SET NULL"
    )
    extend("flowtap_ports", sa.Column("offers", JSON))
    extend(
        "flowtap_progress",
        sa.Column("monitor_id", UUID),
        sa.Column("former_monitor_id", UUID),
        sa.Column("member_id", UUID),
        flag("established"),
    )
    extend(
        "flowtap_channels",
        sa.Column("member_id", UUID, index=True),
        sa.Column("return_port_id", UUID),
        flag("inline"),
        flag("gated"),
        sa.Column("assignment", JSON),
        sa.Column("digest", DIGEST),
        sa.Column("loaded", DIGEST),
        sa.Column("rules", JSON),
    )
