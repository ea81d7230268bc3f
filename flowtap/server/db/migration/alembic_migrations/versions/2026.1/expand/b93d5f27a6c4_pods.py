"""Let an alert or a link be a pod's, which has no port."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "b93d5f27a6c4"
down_revision = "e4a91c7d52f8"

_NAME = sa.String(255).with_variant(
    mysql.VARCHAR(255, collation="utf8mb4_bin"), "mysql", "mariadb"
)


def upgrade() -> None:
    for table, name in ("flowtap_alerts", "node"), ("flowtap_links", "src_service"):
        op.alter_column(table, "port_id", existing_type=sa.String(36), nullable=True)
        op.add_column(table, sa.Column("pod", sa.String(317)))
        op.add_column(table, sa.Column("pod_uid", sa.String(64)))
        for each in ("pod_service", name):
            column = sa.Column(each, _NAME, nullable=False, server_default="")
            op.add_column(table, column)
    for name in ("tally_start", "tally_end"):
        op.add_column("flowtap_links", sa.Column(name, sa.DateTime))
    op.add_column("flowtap_links", sa.Column("tally_count", sa.BigInteger))
    op.create_table(
        "flowtap_pod_receipts",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("project_id", sa.String(255)),
        sa.Column("count", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("seen_at", sa.DateTime, index=True),
        sa.Index("ix_flowtap_pod_receipts_by_project", "project_id", "seen_at"),
        mysql_engine="InnoDB",
    )
