"""Add the leases of DNS names, and the service that they give a link's server."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "7b2f90c4d6e1"
down_revision = "5e8b1d7c3a90"

_NAME = sa.String(255).with_variant(
    mysql.VARCHAR(255, collation="utf8mb4_bin"), "mysql", "mariadb"
)
_JSON = sa.Text().with_variant(mysql.MEDIUMTEXT(), "mysql", "mariadb")


def upgrade() -> None:
    port = sa.ForeignKey("flowtap_ports.port_id", ondelete="CASCADE")
    op.create_table(
        "flowtap_leases",
        sa.Column("port_id", sa.String(36), port, primary_key=True),
        sa.Column("provider", sa.Boolean, primary_key=True),
        sa.Column("leases", _JSON, nullable=False),
        mysql_engine="InnoDB",
    )
    service = sa.Column("dst_service", _NAME, nullable=False, server_default="")
    op.add_column("flowtap_links", service)
