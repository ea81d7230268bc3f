"""Create the table of links."""

import sqlalchemy as sa
from alembic import op

revision = "f3b96d2a17c8"
down_revision = "e8a27c5d90f4"


def upgrade() -> None:
    op.create_table(
        "flowtap_links",
        sa.Column("id", sa.String(36), primary_key=True),
        sa.Column("project_id", sa.String(255)),
        sa.Column("provider", sa.Boolean, nullable=False),
        sa.Column("port_id", sa.String(36), nullable=False),
        sa.Column("src_ip", sa.String(64), nullable=False),
        sa.Column("dst_ip", sa.String(64), nullable=False),
        sa.Column("protocol", sa.String(16), nullable=False),
        sa.Column("dst_port", sa.Integer),
        sa.Column("answered", sa.Boolean, nullable=False),
        sa.Column("count", sa.BigInteger, nullable=False),
        sa.Column("first_seen", sa.DateTime, nullable=False),
        sa.Column("last_seen", sa.DateTime, nullable=False, index=True),
        sa.Index("ix_flowtap_links_by_port", "project_id", "provider", "port_id"),
        mysql_engine="InnoDB",
    )
