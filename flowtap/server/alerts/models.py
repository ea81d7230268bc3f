"""The tables of alerts. An alert outlives the port, member and monitor it names."""

import datetime

import sqlalchemy as sa
from neutron_lib.db import model_base
from sqlalchemy.orm import Mapped, mapped_column

from flowtap.server.alerts.definition import CHARACTERS
from flowtap.server.db.models import EXACT_NAME, POD, POD_UID, UUID, WORD

_ADDRESS = sa.String(64)


class FlowTapAlertClock(model_base.BASEV2):
    """One row, whose lock makes writers commit in the order of their numbers."""

    __tablename__ = "flowtap_alert_clock"

    name: Mapped[str] = mapped_column(WORD, primary_key=True)
    seq: Mapped[int] = mapped_column(sa.BigInteger, server_default="0")


class FlowTapAlert(model_base.BASEV2, model_base.HasId, model_base.HasProjectNoIndex):
    __tablename__ = "flowtap_alerts"
    __table_args__ = (
        sa.Index("ix_flowtap_alerts_by_project", "project_id", "seq"),
        sa.Index("ix_flowtap_alerts_by_port", "project_id", "port_id", "seq"),
        model_base.BASEV2.__table_args__,
    )

    fold_key: Mapped[str] = mapped_column(sa.String(64), unique=True)
    seq: Mapped[int] = mapped_column(sa.BigInteger, unique=True)
    count: Mapped[int] = mapped_column(sa.BigInteger)
    first_seen: Mapped[datetime.datetime]
    last_seen: Mapped[datetime.datetime]
    monitor_id: Mapped[str | None] = mapped_column(UUID)
    member_id: Mapped[str | None] = mapped_column(UUID)
    # Either this or the pod.
    port_id: Mapped[str | None] = mapped_column(UUID)
    pod: Mapped[str | None] = mapped_column(POD)
    pod_uid: Mapped[str | None] = mapped_column(POD_UID)
    pod_service: Mapped[str] = mapped_column(EXACT_NAME, server_default=sa.text("''"))
    node: Mapped[str] = mapped_column(EXACT_NAME, server_default=sa.text("''"))
    # The other end's port, if it reports the same events, and how many fewer it has.
    peer_port_id: Mapped[str | None] = mapped_column(UUID)
    ahead: Mapped[int] = mapped_column(sa.BigInteger, server_default="0")
    severity: Mapped[str] = mapped_column(WORD)
    verdict: Mapped[str] = mapped_column(WORD)
    rule: Mapped[str] = mapped_column(EXACT_NAME)
    protocol: Mapped[str] = mapped_column(sa.String(CHARACTERS["protocol"]))
    src_ip: Mapped[str | None] = mapped_column(_ADDRESS)
    src_port: Mapped[int | None]
    dst_ip: Mapped[str | None] = mapped_column(_ADDRESS)
    dst_port: Mapped[int | None]
    src_service: Mapped[str] = mapped_column(EXACT_NAME)
    dst_service: Mapped[str] = mapped_column(EXACT_NAME)
    request: Mapped[str] = mapped_column(sa.String(CHARACTERS["request"]))
    community_id: Mapped[str] = mapped_column(EXACT_NAME)
    detail: Mapped[str] = mapped_column(sa.String(CHARACTERS["detail"]))
