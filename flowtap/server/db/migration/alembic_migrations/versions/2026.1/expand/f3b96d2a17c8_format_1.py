"""Create the tables of format version 1."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "f3b96d2a17c8"
down_revision = "start_flowtap"
branch_labels = ("expand",)

UUID = sa.String(36)
NAME = sa.String(255)
WORD = sa.String(16)
DIGEST = sa.String(64)
JSON = sa.Text().with_variant(mysql.MEDIUMTEXT(), "mysql", "mariadb")
BYTES = sa.LargeBinary().with_variant(mysql.MEDIUMBLOB(), "mysql", "mariadb")
EXACT_NAME = sa.String(255).with_variant(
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


def upgrade() -> None:
    monitors()
    contracts()
    policies()
    alerts()
    links()


def monitors() -> None:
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
        sa.Column("host", EXACT_NAME),
        required("mtu", sa.Integer),
        required("in_trunk", sa.Boolean),
        required("out_of_vlans", sa.Boolean),
        sa.Column("capabilities", JSON),
        sa.Column("load", JSON),
    )


def contracts() -> None:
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
        sa.Column("dst_port_id", UUID, index=True),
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
        sa.Column("monitor_id", UUID, sa.ForeignKey("flowtap_monitors.id"), index=True),
        sa.Column(
            "member_id",
            UUID,
            sa.ForeignKey("flowtap_members.id", ondelete="SET NULL"),
            index=True,
        ),
        sa.Column("rules", JSON),
        sa.Column("rules_digest", DIGEST),
        sa.Column("rules_needs", JSON),
        required("rules_bytes", sa.Integer, server_default="0"),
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
        sa.Column("monitor_id", UUID),
        sa.Column("former_monitor_id", UUID),
        sa.Column("member_id", UUID),
        flag("established"),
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
        sa.Column("offers", JSON),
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
        sa.Column("member_id", UUID, index=True),
        sa.Column("return_port_id", UUID),
        flag("inline"),
        flag("gated"),
        sa.Column("assignment", JSON),
        sa.Column("digest", DIGEST),
        sa.Column("loaded", DIGEST),
        sa.Column("rules", JSON),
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


def policies() -> None:
    table(
        "flowtap_policies",
        required("id", UUID, primary_key=True),
        sa.Column("project_id", NAME, index=True),
        required(
            "standard_attr_id",
            sa.BigInteger,
            parent("standardattributes.id"),
            unique=True,
        ),
        required("name", EXACT_NAME),
        sa.Column("prefix", EXACT_NAME),
        required("text", BYTES),
        required("mode", WORD),
        sa.UniqueConstraint("project_id", "prefix", name="uniq_flowtap_policies0name"),
    )
    table(
        "flowtap_policy_reports",
        required("policy_id", UUID, parent("flowtap_policies.id"), primary_key=True),
        required("since", sa.BigInteger),
        required("status", WORD),
        required("status_detail", JSON),
        required("uncovered", JSON),
    )
    table(
        "flowtap_policy_tombstones",
        required("policy_id", UUID, primary_key=True),
        required("project_id", NAME),
        required("deleted_at", sa.DateTime),
    )


def alerts() -> None:
    table(
        "flowtap_alert_clock",
        required("name", WORD, primary_key=True),
        required("seq", sa.BigInteger, server_default="0"),
    )
    table(
        "flowtap_alerts",
        required("id", UUID, primary_key=True),
        sa.Column("project_id", NAME),
        required("fold_key", DIGEST, unique=True),
        required("seq", sa.BigInteger, unique=True),
        required("count", sa.BigInteger),
        required("first_seen", sa.DateTime),
        required("last_seen", sa.DateTime),
        *(required(name, UUID) for name in ("monitor_id", "member_id", "port_id")),
        *(required(name, WORD) for name in ("severity", "verdict", "protocol")),
        *(
            required(name, EXACT_NAME)
            for name in ("rule", "src_service", "dst_service", "community_id")
        ),
        required("request", sa.String(1024)),
        required("detail", sa.String(2048)),
        sa.Column("src_ip", sa.String(64)),
        sa.Column("src_port", sa.Integer),
        sa.Column("dst_ip", sa.String(64)),
        sa.Column("dst_port", sa.Integer),
        sa.Index("ix_flowtap_alerts_by_project", "project_id", "seq"),
        sa.Index("ix_flowtap_alerts_by_port", "project_id", "port_id", "seq"),
    )


def links() -> None:
    table(
        "flowtap_links",
        required("id", UUID, primary_key=True),
        sa.Column("project_id", NAME),
        required("provider", sa.Boolean),
        required("port_id", UUID),
        required("src_ip", sa.String(64)),
        required("dst_ip", sa.String(64)),
        required("protocol", WORD),
        sa.Column("dst_port", sa.Integer),
        required("answered", sa.Boolean),
        required("count", sa.BigInteger),
        required("first_seen", sa.DateTime),
        required("last_seen", sa.DateTime, index=True),
        sa.Index("ix_flowtap_links_by_port", "project_id", "provider", "port_id"),
    )
