"""The table of leases. Only a port's node writes its row, and always whole."""

from typing import Any

import sqlalchemy as sa
from neutron_lib.db import model_base
from sqlalchemy.orm import Mapped, mapped_column

from flowtap.server.db.models import UUID, Json


class FlowTapLeases(model_base.BASEV2):
    __tablename__ = "flowtap_leases"

    port_id: Mapped[str] = mapped_column(
        UUID,
        sa.ForeignKey("flowtap_ports.port_id", ondelete="CASCADE"),
        primary_key=True,
    )
    provider: Mapped[bool] = mapped_column(primary_key=True)
    leases: Mapped[Any] = mapped_column(Json)
