"""The tables.

None refers to Neutron's ``ports`` by a foreign key. So nothing here can hold up
the deletion of a port, and no contract vanishes without its nodes being told.
"""

import datetime
import json
from typing import Any

import sqlalchemy as sa
from neutron_lib.db import constants as sizes
from neutron_lib.db import model_base, standard_attr
from sqlalchemy.dialects import mysql
from sqlalchemy.orm import Mapped, column_property, mapped_column

from flowtap.model.contract import ISOLATING
from flowtap.server.api.values import UNSTORABLE
from flowtap.server.contracts.definition import COLLECTION_NAME, RESOURCE_NAME
from flowtap.server.neutron_private import Tag  # noqa: F401  (gives rows their tags)

DETAIL_CHARACTERS = 1024

UUID = sa.String(sizes.UUID_FIELD_SIZE)
EXACT_NAME = sa.String(sizes.NAME_FIELD_SIZE).with_variant(
    mysql.VARCHAR(sizes.NAME_FIELD_SIZE, collation="utf8mb4_bin"), "mysql", "mariadb"
)
_HOST = EXACT_NAME
WORD = sa.String(16)
#: As ``NAMESPACE/NAME``.
POD = sa.String(63 + 1 + 253)
POD_UID = sa.String(64)
_DIGEST = sa.String(64)
LONG_TEXT = sa.Text().with_variant(mysql.MEDIUMTEXT(), "mysql", "mariadb")


def storable(detail: str) -> str:
    return UNSTORABLE.sub("?", detail)[:DETAIL_CHARACTERS]


class Json(sa.TypeDecorator[Any]):
    """JSON as text, which MySQL and MariaDB treat alike."""

    impl = LONG_TEXT
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str | None:
        return None if value is None else json.dumps(value)

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> Any:
        return None if value is None else json.loads(value)


class FlowTapPort(model_base.BASEV2):
    """The lock of a source or destination port. It lasts as long as the port."""

    __tablename__ = "flowtap_ports"

    port_id: Mapped[str] = mapped_column(UUID, primary_key=True)
    revision: Mapped[int] = mapped_column(sa.BigInteger, server_default="0")
    generation: Mapped[int] = mapped_column(sa.BigInteger, server_default="0")
    fingerprint: Mapped[str] = mapped_column(_DIGEST, default="")
    source: Mapped[Any] = mapped_column(Json, nullable=True)
    # `World.digest` of the port and its destinations when it was last settled.
    world_digest: Mapped[str] = mapped_column(_DIGEST, default="", index=True)
    last_vlan_id: Mapped[int] = mapped_column(server_default="0")
    offers: Mapped[Any] = mapped_column(Json, nullable=True)

    # Every write is a compare-and-swap on the revision.
    __mapper_args__ = {"version_id_col": revision, "version_id_generator": False}


class FlowTapProgress(model_base.BASEV2):
    """Apart from its contract, whose revision number any write would raise."""

    __tablename__ = "flowtap_progress"

    flowtap_id: Mapped[str] = mapped_column(
        UUID, sa.ForeignKey("flowtaps.id", ondelete="CASCADE"), primary_key=True
    )
    channel: Mapped[int]
    redirecting: Mapped[bool]
    fingerprint: Mapped[str] = mapped_column(_DIGEST)
    since: Mapped[int] = mapped_column(sa.BigInteger)
    vlan_id: Mapped[int | None]
    status: Mapped[str] = mapped_column(WORD)
    status_detail: Mapped[str] = mapped_column(sa.String(DETAIL_CHARACTERS))
    monitor_id: Mapped[str | None] = mapped_column(UUID)
    former_monitor_id: Mapped[str | None] = mapped_column(UUID)
    member_id: Mapped[str | None] = mapped_column(UUID)
    established: Mapped[bool] = mapped_column(server_default="0")


class FlowTap(
    standard_attr.HasStandardAttributes,
    model_base.BASEV2,
    model_base.HasId,
    model_base.HasProject,
):
    __tablename__ = "flowtaps"

    api_collections = [COLLECTION_NAME]
    collection_resource_map = {COLLECTION_NAME: RESOURCE_NAME}
    # No ``tag_support``: `flowtap.server.contracts.tags` serves them.

    name: Mapped[str] = mapped_column(sa.String(sizes.NAME_FIELD_SIZE))
    # Compared exactly, or the owner "web" would take over the contracts of "Web".
    owner: Mapped[str] = mapped_column(EXACT_NAME)
    number: Mapped[int] = mapped_column(sa.BigInteger, unique=True)
    src_port_id: Mapped[str] = mapped_column(UUID, index=True)
    dst_port_id: Mapped[str | None] = mapped_column(UUID, index=True)
    monitor_id: Mapped[str | None] = mapped_column(
        UUID, sa.ForeignKey("flowtap_monitors.id"), index=True
    )
    member_id: Mapped[str | None] = mapped_column(
        UUID, sa.ForeignKey("flowtap_members.id", ondelete="SET NULL"), index=True
    )
    admin_state_up: Mapped[bool]
    flow: Mapped[str] = mapped_column(sa.Text)
    exclude: Mapped[list[str]] = mapped_column(Json)
    action: Mapped[str] = mapped_column(WORD)
    direction: Mapped[str] = mapped_column(WORD)
    replies: Mapped[bool]
    delivery: Mapped[str] = mapped_column(WORD)
    order: Mapped[int]
    failure_mode: Mapped[str] = mapped_column(WORD)
    snaplen: Mapped[int | None]
    max_kbps: Mapped[int | None]
    provider: Mapped[bool]
    offload: Mapped[bool] = mapped_column(server_default="0")
    # What it adds to its source's limit, so that siblings need not be parsed.
    matches: Mapped[int]
    rules: Mapped[Any] = mapped_column(Json, nullable=True, deferred=True)
    # Where its rules find their addresses, if they have no ``services``.
    book_id: Mapped[str | None] = mapped_column(
        UUID, sa.ForeignKey("flowtap_books.id"), index=True
    )
    # All that settling and admission need to know of the rules.
    rules_digest: Mapped[str | None] = mapped_column(_DIGEST)
    rules_needs: Mapped[list[str] | None] = mapped_column(Json)
    rules_bytes: Mapped[int] = mapped_column(server_default="0")
    origin: Mapped[Any] = mapped_column(Json, nullable=True)
    expires_at: Mapped[datetime.datetime | None] = mapped_column(index=True)


def _from_progress(column: Any) -> Any:
    """An attribute that Neutron can filter and sort by as if it were a column."""
    return column_property(
        sa.select(column)
        .where(FlowTapProgress.flowtap_id == FlowTap.id)
        .correlate_except(FlowTapProgress)
        .scalar_subquery()
    )


#: Whether the switch enforces a contract's connection rules.
ISOLATES = FlowTap.offload | FlowTap.action.in_([each.value for each in ISOLATING])

FlowTap.status = _from_progress(FlowTapProgress.status)
FlowTap.status_detail = _from_progress(FlowTapProgress.status_detail)
FlowTap.vlan_id = _from_progress(FlowTapProgress.vlan_id)


class FlowTapChannel(model_base.BASEV2):
    __tablename__ = "flowtap_channels"
    __table_args__ = (
        sa.UniqueConstraint(
            "src_port_id", "dst_port_id", "provider", name="uniq_flowtap_channels0ends"
        ),
        sa.UniqueConstraint(
            "dst_port_id", "vlan_id", name="uniq_flowtap_channels0vlan"
        ),
        model_base.BASEV2.__table_args__,
    )

    number: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    src_port_id: Mapped[str] = mapped_column(
        UUID, sa.ForeignKey("flowtap_ports.port_id", ondelete="CASCADE")
    )
    dst_port_id: Mapped[str] = mapped_column(UUID)
    provider: Mapped[bool]
    vlan_id: Mapped[int | None]
    host: Mapped[str | None] = mapped_column(_HOST)
    since: Mapped[int | None] = mapped_column(sa.BigInteger)
    unused_since: Mapped[int | None] = mapped_column(sa.BigInteger)
    # No foreign key: a channel outlasts its member for as long as frames may come.
    member_id: Mapped[str | None] = mapped_column(UUID, index=True)
    return_port_id: Mapped[str | None] = mapped_column(UUID)
    inline: Mapped[bool] = mapped_column(server_default="0")
    gated: Mapped[bool] = mapped_column(server_default="0")
    assignment: Mapped[Any] = mapped_column(Json, nullable=True)
    digest: Mapped[str | None] = mapped_column(_DIGEST)
    loaded: Mapped[str | None] = mapped_column(_DIGEST)
    # A copy, since they stay in force after their contract has left.
    rules: Mapped[Any] = mapped_column(Json, nullable=True, deferred=True)


class FlowTapInvolvement(model_base.BASEV2):
    """That a source involves a host, and what the host last said of it."""

    __tablename__ = "flowtap_involvements"

    src_port_id: Mapped[str] = mapped_column(
        UUID,
        sa.ForeignKey("flowtap_ports.port_id", ondelete="CASCADE"),
        primary_key=True,
    )
    host: Mapped[str] = mapped_column(_HOST, primary_key=True, index=True)
    report: Mapped[Any] = mapped_column(Json, nullable=True)


class FlowTapNode(model_base.BASEV2):
    __tablename__ = "flowtap_nodes"

    host: Mapped[str] = mapped_column(_HOST, primary_key=True)
    address: Mapped[str | None] = mapped_column(sa.String(64))
    seen_at: Mapped[datetime.datetime]
    silent: Mapped[bool]


class FlowTapCursor(model_base.BASEV2):
    """The number that a pool handed out last."""

    __tablename__ = "flowtap_cursors"

    pool: Mapped[str] = mapped_column(WORD, primary_key=True)
    last: Mapped[int] = mapped_column(sa.BigInteger, server_default="0")


class FlowTapLock(model_base.BASEV2):
    """The lock of a monitor or an address book, under its id."""

    __tablename__ = "flowtap_locks"

    name: Mapped[str] = mapped_column(UUID, primary_key=True)
    claims: Mapped[int] = mapped_column(sa.BigInteger, server_default="0")


class FlowTapDue(model_base.BASEV2):
    __tablename__ = "flowtap_dues"

    number: Mapped[int] = mapped_column(sa.BigInteger, primary_key=True)
    cause: Mapped[str] = mapped_column(WORD)
    subject: Mapped[str] = mapped_column(EXACT_NAME)


class FlowTapCounter(model_base.BASEV2):
    __tablename__ = "flowtap_counters"

    flowtap_id: Mapped[str] = mapped_column(
        UUID, sa.ForeignKey("flowtaps.id", ondelete="CASCADE"), primary_key=True
    )
    host: Mapped[str] = mapped_column(_HOST, primary_key=True)
    direction: Mapped[str] = mapped_column(WORD, primary_key=True)
    outcome: Mapped[str] = mapped_column(WORD, primary_key=True)
    last_packets: Mapped[int] = mapped_column(sa.BigInteger)
    last_bytes: Mapped[int] = mapped_column(sa.BigInteger)
    packets: Mapped[int] = mapped_column(sa.BigInteger)
    bytes: Mapped[int] = mapped_column(sa.BigInteger)
