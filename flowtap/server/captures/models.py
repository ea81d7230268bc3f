"""The tables of captures. Their rows go with the contract."""

import datetime

import sqlalchemy as sa
from neutron_lib.db import model_base
from sqlalchemy.orm import Mapped, mapped_column

from flowtap.server.db.models import LONG_TEXT, UUID


class FlowTapCapture(model_base.BASEV2):
    __tablename__ = "flowtap_captures"

    flowtap_id: Mapped[str] = mapped_column(
        UUID, sa.ForeignKey("flowtaps.id", ondelete="CASCADE"), primary_key=True
    )
    read_at: Mapped[datetime.datetime]
    # The bytes of its chunks so far, and of those that the client has confirmed.
    written: Mapped[int] = mapped_column(sa.BigInteger, default=0)
    confirmed: Mapped[int] = mapped_column(sa.BigInteger, default=0)
    dropped: Mapped[int] = mapped_column(sa.BigInteger, default=0)


class FlowTapChunk(model_base.BASEV2):
    __tablename__ = "flowtap_chunks"

    flowtap_id: Mapped[str] = mapped_column(
        UUID, sa.ForeignKey("flowtaps.id", ondelete="CASCADE"), primary_key=True
    )
    # `FlowTapCapture.written` with this chunk.
    end: Mapped[int] = mapped_column(
        sa.BigInteger, primary_key=True, autoincrement=False
    )
    blocks: Mapped[str] = mapped_column(LONG_TEXT)
