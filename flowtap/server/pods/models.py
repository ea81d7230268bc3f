"""The table that keeps a pod's alert from being counted twice."""

import datetime
from typing import Any

import sqlalchemy as sa
from neutron_lib.db import constants as sizes
from neutron_lib.db import model_base
from sqlalchemy.orm import Mapped, mapped_column


class FlowTapPodReceipt(model_base.BASEV2):
    """How much of one series has been counted."""

    __tablename__ = "flowtap_pod_receipts"
    __table_args__: Any = (
        sa.Index("ix_flowtap_pod_receipts_by_project", "project_id", "seen_at"),
        model_base.BASEV2.__table_args__,
    )

    #: A digest of the project and the series.
    id: Mapped[str] = mapped_column(sa.String(64), primary_key=True)
    project_id: Mapped[str | None] = mapped_column(
        sa.String(sizes.PROJECT_ID_FIELD_SIZE)
    )
    count: Mapped[int] = mapped_column(sa.BigInteger, server_default="0")
    seen_at: Mapped[datetime.datetime | None] = mapped_column(index=True)
