"""The tables of edges."""

import datetime
from typing import Any

import sqlalchemy as sa
from neutron_lib.db import model_base
from sqlalchemy.orm import Mapped, mapped_column

from flowtap.server.db.models import EXACT_NAME, UUID, WORD, Json


def _edge_id(**more: Any) -> Mapped[str]:
    key = sa.ForeignKey("flowtap_edges.id", ondelete="CASCADE")
    return mapped_column(UUID, key, **more)


class FlowTapEdge(model_base.BASEV2, model_base.HasId, model_base.HasProject):
    __tablename__ = "flowtap_edges"

    name: Mapped[str] = mapped_column(EXACT_NAME)
    network_id: Mapped[str] = mapped_column(
        UUID, sa.ForeignKey("networks.id", ondelete="CASCADE"), unique=True
    )
    mode: Mapped[str] = mapped_column(WORD)
    failure_mode: Mapped[str] = mapped_column(WORD)
    exported_at: Mapped[datetime.datetime | None]


class FlowTapShard(model_base.BASEV2, model_base.HasId):
    __tablename__ = "flowtap_edge_shards"
    __table_args__ = (
        sa.UniqueConstraint("edge_id", "host", name="uniq_flowtap_edge_shards0host"),
        model_base.BASEV2.__table_args__,
    )

    edge_id: Mapped[str] = _edge_id()
    host: Mapped[str] = mapped_column(EXACT_NAME)
    drained: Mapped[bool]
    # Changes are noted for it while it has one.
    session: Mapped[str | None] = mapped_column(UUID)
    # It has had all rules, and so gets projects. A restart does not take them away.
    is_ready: Mapped[bool]
    seen_at: Mapped[datetime.datetime]
    # These are from its last report.
    mode: Mapped[str | None] = mapped_column(WORD)
    addresses: Mapped[int]
    packets: Mapped[Any] = mapped_column(Json)
    hitters: Mapped[Any] = mapped_column(Json, deferred=True)


class FlowTapEdgeChange(model_base.BASEV2):
    """What one shard has yet to hear of.

    A common log would need a cursor, and numbers do not commit in their order. It has
    no foreign key, which would make every writer wait for the shard's row.
    """

    __tablename__ = "flowtap_edge_changes"

    number: Mapped[int] = mapped_column(sa.BigInteger, primary_key=True)
    shard_id: Mapped[str] = mapped_column(UUID, index=True)
    cause: Mapped[str] = mapped_column(WORD)
    subject: Mapped[str] = mapped_column(sa.String(128))


class FlowTapEdgeDrops(model_base.BASEV2):
    """By project too, so that an address's next owner sees none of the last one's."""

    __tablename__ = "flowtap_edge_drops"

    edge_id: Mapped[str] = _edge_id(primary_key=True)
    address: Mapped[str] = mapped_column(sa.String(64), primary_key=True)
    project_id: Mapped[str] = mapped_column(sa.String(255), primary_key=True)
    packets: Mapped[int] = mapped_column(sa.BigInteger)
    examples: Mapped[Any] = mapped_column(Json)
    last_at: Mapped[datetime.datetime] = mapped_column(index=True)
