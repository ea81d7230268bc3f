"""The table of sinks."""

import datetime

import sqlalchemy as sa
from neutron_lib.db import model_base
from sqlalchemy.orm import Mapped, mapped_column

from flowtap.server.db.models import DETAIL_CHARACTERS, EXACT_NAME, UUID, WORD
from flowtap.server.sinks.definition import URL_CHARACTERS


class FlowTapSink(model_base.BASEV2, model_base.HasId, model_base.HasProject):
    __tablename__ = "flowtap_sinks"

    name: Mapped[str] = mapped_column(EXACT_NAME)
    url: Mapped[str] = mapped_column(sa.String(URL_CHARACTERS))
    severity: Mapped[str] = mapped_column(WORD)
    secret: Mapped[str] = mapped_column(sa.String(64))
    status: Mapped[str] = mapped_column(WORD)
    status_detail: Mapped[str] = mapped_column(sa.String(DETAIL_CHARACTERS))
    # The alerts up to this one have been taken, or were older than the sink.
    delivered_seq: Mapped[int] = mapped_column(sa.BigInteger)
    failures: Mapped[int]
    # Until then it rests after a failure, or the courier with this ticket has it.
    busy_until: Mapped[datetime.datetime]
    ticket: Mapped[str] = mapped_column(UUID)
