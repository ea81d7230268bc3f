"""The tables of log queries."""

import datetime
from typing import Any

import sqlalchemy as sa
from neutron_lib.db import model_base
from sqlalchemy.orm import Mapped, mapped_column

from flowtap.server.db.models import UUID, Json


class FlowTapLogQuery(model_base.BASEV2, model_base.HasId, model_base.HasProject):
    __tablename__ = "flowtap_log_queries"

    monitor_id: Mapped[str] = mapped_column(UUID)
    created_at: Mapped[datetime.datetime]
    # In the order of their making, which seconds cannot tell.
    serial: Mapped[int] = mapped_column(sa.BigInteger)


class FlowTapLogPart(model_base.BASEV2):
    """What one member is asked, and its answer."""

    __tablename__ = "flowtap_log_parts"

    query_id: Mapped[str] = mapped_column(
        UUID,
        sa.ForeignKey("flowtap_log_queries.id", ondelete="CASCADE"),
        primary_key=True,
    )
    member_id: Mapped[str] = mapped_column(UUID, primary_key=True, index=True)
    question: Mapped[Any] = mapped_column(Json)
    answer: Mapped[Any] = mapped_column(Json, nullable=True)
