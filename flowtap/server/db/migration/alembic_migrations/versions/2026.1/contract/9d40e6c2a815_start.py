"""Start the contract branch."""

revision = "9d40e6c2a815"
down_revision = "start_flowtap"
branch_labels = ("contract",)


def upgrade() -> None:
    pass
