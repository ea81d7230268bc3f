"""The root of the expand and contract branches."""

revision = "start_flowtap"
down_revision = None


def upgrade() -> None:
    pass
