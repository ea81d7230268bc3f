"""Add captures, expiry, sinks, log queries, policies' history, and alerts' peers."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "c85e13a9f4b7"
down_revision = "7b2f90c4d6e1"

_UUID, _WORD = sa.String(36), sa.String(16)
_NAME = sa.String(255).with_variant(
    mysql.VARCHAR(255, collation="utf8mb4_bin"), "mysql", "mariadb"
)
_TEXT = sa.Text().with_variant(mysql.MEDIUMTEXT(), "mysql", "mariadb")
_BLOB = sa.LargeBinary().with_variant(mysql.MEDIUMBLOB(), "mysql", "mariadb")


def _belonging_to(table: str, name: str) -> sa.Column[str]:
    key = sa.ForeignKey(f"{table}.id", ondelete="CASCADE")
    return sa.Column(name, _UUID, key, primary_key=True)


def _create(name: str, *keys: sa.schema.SchemaItem, **required: Any) -> None:
    columns: Any = (sa.Column(n, kind, nullable=False) for n, kind in required.items())
    op.create_table(name, *keys, *columns, mysql_engine="InnoDB")


def _own() -> tuple[sa.Column[str], ...]:
    project = sa.Column("project_id", sa.String(255), index=True)
    return sa.Column("id", _UUID, primary_key=True), project


def upgrade() -> None:
    op.add_column("flowtaps", sa.Column("expires_at", sa.DateTime, index=True))
    op.add_column("flowtap_alerts", sa.Column("peer_port_id", _UUID))
    ahead = sa.Column("ahead", sa.BigInteger, nullable=False, server_default="0")
    op.add_column("flowtap_alerts", ahead)
    _create(
        "flowtap_captures",
        _belonging_to("flowtaps", "flowtap_id"),
        read_at=sa.DateTime,
        written=sa.BigInteger,
        confirmed=sa.BigInteger,
        dropped=sa.BigInteger,
    )
    _create(
        "flowtap_chunks",
        _belonging_to("flowtaps", "flowtap_id"),
        sa.Column("end", sa.BigInteger, primary_key=True, autoincrement=False),
        blocks=_TEXT,
    )
    _create(
        "flowtap_sinks",
        *_own(),
        sa.Column("name", _NAME, nullable=False),
        url=sa.String(2048),
        severity=_WORD,
        secret=sa.String(64),
        status=_WORD,
        status_detail=sa.String(1024),
        delivered_seq=sa.BigInteger,
        failures=sa.Integer,
        busy_until=sa.DateTime,
        ticket=_UUID,
    )
    _create(
        "flowtap_log_queries",
        *_own(),
        monitor_id=_UUID,
        created_at=sa.DateTime,
        serial=sa.BigInteger,
    )
    _create(
        "flowtap_log_parts",
        _belonging_to("flowtap_log_queries", "query_id"),
        sa.Column("member_id", _UUID, primary_key=True, index=True),
        sa.Column("answer", _TEXT),
        question=_TEXT,
    )
    _create(
        "flowtap_policy_versions",
        _belonging_to("flowtap_policies", "policy_id"),
        sa.Column("version", sa.Integer, primary_key=True, autoincrement=False),
        created_at=sa.DateTime,
        user_id=sa.String(255),
        user_name=_TEXT,
        mode=_WORD,
        text=_BLOB,
    )
    # Each policy's history begins with the policy as it is, by an unknown user.
    op.execute(
        """
        INSERT INTO flowtap_policy_versions
            (policy_id, version, created_at, user_id, user_name, mode, text)
        SELECT p.id, 1, COALESCE(s.updated_at, s.created_at, UTC_TIMESTAMP()), '', '""',
            p.mode, p.text
        FROM flowtap_policies p JOIN standardattributes s ON s.id = p.standard_attr_id
        """
    )
