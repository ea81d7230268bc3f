"""Add what it takes to notice a lost protection, a dead member or a dead service."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "a6c40e19d7b2"
down_revision = "f3b96d2a17c8"

_JSON = sa.Text().with_variant(mysql.MEDIUMTEXT(), "mysql", "mariadb")


def upgrade() -> None:
    op.add_column("flowtaps", sa.Column("origin", _JSON))
    op.add_column(
        "flowtap_member_states",
        sa.Column("fault", sa.String(16), nullable=False, server_default=""),
    )
    op.add_column("flowtap_member_states", sa.Column("due_at", sa.DateTime))
    for name in ("monitor_id", "member_id"):
        op.alter_column(
            "flowtap_alerts", name, existing_type=sa.String(36), nullable=True
        )
    op.create_table(
        "flowtap_heartbeats",
        sa.Column("name", sa.String(16), primary_key=True),
        sa.Column("seen_at", sa.DateTime, nullable=False),
        mysql_engine="InnoDB",
    )
    op.create_table(
        "flowtap_judged_ports",
        sa.Column("port_id", sa.String(36), primary_key=True),
        sa.Column("device_id", sa.String(255), nullable=False),
        mysql_engine="InnoDB",
    )
    # Ports that are in use already must not wait for a policy at their next reboot.
    op.execute(
        "INSERT INTO flowtap_judged_ports (port_id, device_id) "
        "SELECT id, device_id FROM ports WHERE device_id != '' "
        "AND project_id IN (SELECT project_id FROM flowtap_policies)"
    )
