"""Create the tables of stored policies."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "b7e3d1946f0c"
down_revision = "5c1f0a7be392"

UUID = sa.String(36)
NAME = sa.String(255)
WORD = sa.String(16)
JSON = sa.Text().with_variant(mysql.MEDIUMTEXT(), "mysql", "mariadb")
BYTES = sa.LargeBinary().with_variant(mysql.MEDIUMBLOB(), "mysql", "mariadb")
EXACT_NAME = sa.String(255).with_variant(
    mysql.VARCHAR(255, collation="utf8mb4_bin"), "mysql", "mariadb"
)


def required(name: str, *args: Any, **kwargs: Any) -> sa.Column[Any]:
    return sa.Column(name, *args, nullable=False, **kwargs)


def parent(column: str) -> sa.ForeignKey:
    return sa.ForeignKey(column, ondelete="CASCADE")


def table(name: str, *items: Any) -> None:
    op.create_table(name, *items, mysql_engine="InnoDB")


def upgrade() -> None:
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
