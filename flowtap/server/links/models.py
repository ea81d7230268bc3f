"""The table of links. A link outlives the port that it was seen at."""

import datetime
from typing import Any

import sqlalchemy as sa
from neutron_lib.db import model_base
from sqlalchemy.orm import Mapped, mapped_column

from flowtap.server.db.models import EXACT_NAME, POD, POD_UID, UUID, WORD

_ADDRESS = sa.String(64)


class FlowTapLink(model_base.BASEV2, model_base.HasId, model_base.HasProjectNoIndex):
    __tablename__ = "flowtap_links"
    __table_args__: Any = (
        sa.Index("ix_flowtap_links_by_port", "project_id", "provider", "port_id"),
        model_base.BASEV2.__table_args__,
    )

    provider: Mapped[bool]
    # Either this or the pod.
    port_id: Mapped[str | None] = mapped_column(UUID)
    pod: Mapped[str | None] = mapped_column(POD)
    pod_uid: Mapped[str | None] = mapped_column(POD_UID)
    pod_service: Mapped[str] = mapped_column(EXACT_NAME, server_default=sa.text("''"))
    src_ip: Mapped[str] = mapped_column(_ADDRESS)
    dst_ip: Mapped[str] = mapped_column(_ADDRESS)
    src_service: Mapped[str] = mapped_column(EXACT_NAME, server_default=sa.text("''"))
    dst_service: Mapped[str] = mapped_column(EXACT_NAME, server_default=sa.text("''"))
    protocol: Mapped[str] = mapped_column(WORD)
    dst_port: Mapped[int | None]
    answered: Mapped[bool]
    count: Mapped[int] = mapped_column(sa.BigInteger)
    first_seen: Mapped[datetime.datetime]
    last_seen: Mapped[datetime.datetime] = mapped_column(index=True)
    # For a pod, its node's running total as it was last reported, by that node's clock.
    tally_start: Mapped[datetime.datetime | None]
    tally_end: Mapped[datetime.datetime | None]
    tally_count: Mapped[int | None] = mapped_column(sa.BigInteger)
