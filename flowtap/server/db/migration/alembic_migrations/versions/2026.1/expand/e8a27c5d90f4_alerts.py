"""Create the tables of alerts."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "e8a27c5d90f4"
down_revision = "d41c8e07a5b3"

UUID = sa.String(36)
WORD = sa.String(16)
EXACT_NAME = sa.String(255).with_variant(
    mysql.VARCHAR(255, collation="utf8mb4_bin"), "mysql", "mariadb"
)

REQUIRED: dict[str, Any] = {
    "count": sa.BigInteger,
    **dict.fromkeys(("first_seen", "last_seen"), sa.DateTime),
    **dict.fromkeys(("monitor_id", "member_id", "port_id"), UUID),
    **dict.fromkeys(("severity", "verdict", "protocol"), WORD),
    **dict.fromkeys(("rule", "src_service", "dst_service", "community_id"), EXACT_NAME),
    "request": sa.String(1024),
    "detail": sa.String(2048),
}


def upgrade() -> None:
    op.create_table(
        "flowtap_alert_clock",
        sa.Column("name", WORD, primary_key=True),
        sa.Column("seq", sa.BigInteger, nullable=False, server_default="0"),
        mysql_engine="InnoDB",
    )
    op.create_table(
        "flowtap_alerts",
        sa.Column("id", UUID, primary_key=True),
        sa.Column("project_id", sa.String(255)),
        sa.Column("fold_key", sa.String(64), nullable=False, unique=True),
        sa.Column("seq", sa.BigInteger, nullable=False, unique=True),
        *(sa.Column(name, kind, nullable=False) for name, kind in REQUIRED.items()),
        sa.Column("src_ip", sa.String(64)),
        sa.Column("src_port", sa.Integer),
        sa.Column("dst_ip", sa.String(64)),
        sa.Column("dst_port", sa.Integer),
        sa.Index("ix_flowtap_alerts_by_project", "project_id", "seq"),
        sa.Index("ix_flowtap_alerts_by_port", "project_id", "port_id", "seq"),
        mysql_engine="InnoDB",
    )
