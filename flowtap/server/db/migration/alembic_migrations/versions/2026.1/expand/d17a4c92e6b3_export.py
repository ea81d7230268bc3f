"""Let a member be a sensor outside the cloud, which has no port."""

import sqlalchemy as sa
from alembic import op

revision = "d17a4c92e6b3"
down_revision = "c85e13a9f4b7"


def upgrade() -> None:
    op.add_column("flowtap_members", sa.Column("remote", sa.String(64)))
    op.alter_column(
        "flowtap_members", "port_id", existing_type=sa.String(36), nullable=True
    )
