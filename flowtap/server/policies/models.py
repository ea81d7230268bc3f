"""The tables of stored policies. Contracts know nothing of them."""

import datetime
from typing import Any

import sqlalchemy as sa
from neutron_lib.db import constants as sizes
from neutron_lib.db import model_base, standard_attr
from sqlalchemy.dialects import mysql
from sqlalchemy.orm import Mapped, column_property, mapped_column

from flowtap.server.db.models import EXACT_NAME, UUID, WORD, Json
from flowtap.server.policies.definition import COLLECTION_NAME, RESOURCE_NAME

_TEXT = sa.LargeBinary().with_variant(mysql.MEDIUMBLOB(), "mysql", "mariadb")


class FlowTapPolicyReport(model_base.BASEV2):
    """Apart from its policy, whose revision number any write would raise."""

    __tablename__ = "flowtap_policy_reports"

    policy_id: Mapped[str] = mapped_column(
        UUID, sa.ForeignKey("flowtap_policies.id", ondelete="CASCADE"), primary_key=True
    )
    # The first revision with the policy's present name, text and mode.
    since: Mapped[int] = mapped_column(sa.BigInteger)
    status: Mapped[str] = mapped_column(WORD)
    # As JSON, whose escapes can hold any character that it quotes.
    status_detail: Mapped[str] = mapped_column(Json)
    uncovered: Mapped[list[dict[str, str]]] = mapped_column(Json)


class FlowTapPolicy(
    standard_attr.HasStandardAttributes,
    model_base.BASEV2,
    model_base.HasId,
    model_base.HasProject,
):
    __tablename__ = "flowtap_policies"
    __table_args__ = (
        sa.UniqueConstraint("project_id", "prefix", name="uniq_flowtap_policies0name"),
        model_base.BASEV2.__table_args__,
    )

    api_collections = [COLLECTION_NAME]
    collection_resource_map = {COLLECTION_NAME: RESOURCE_NAME}

    name: Mapped[str] = mapped_column(EXACT_NAME)
    # The name as other policies spell it; null if there is none.
    prefix: Mapped[str | None] = mapped_column(EXACT_NAME)
    # UTF-8 as bytes, since Neutron's connection may carry only three a character.
    text: Mapped[bytes] = mapped_column(_TEXT, deferred=True)
    mode: Mapped[str] = mapped_column(WORD)


def _from_report(column: Any) -> Any:
    """An attribute that Neutron can filter and sort by as if it were a column."""
    return column_property(
        sa.select(column)
        .where(FlowTapPolicyReport.policy_id == FlowTapPolicy.id)
        .correlate_except(FlowTapPolicyReport)
        .scalar_subquery()
    )


FlowTapPolicy.status = _from_report(FlowTapPolicyReport.status)
FlowTapPolicy.status_detail = _from_report(FlowTapPolicyReport.status_detail)
FlowTapPolicy.uncovered = _from_report(FlowTapPolicyReport.uncovered)


class FlowTapPolicyVersion(model_base.BASEV2):
    __tablename__ = "flowtap_policy_versions"

    policy_id: Mapped[str] = mapped_column(
        UUID, sa.ForeignKey("flowtap_policies.id", ondelete="CASCADE"), primary_key=True
    )
    version: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    created_at: Mapped[datetime.datetime]
    user_id: Mapped[str] = mapped_column(sa.String(255))
    user_name: Mapped[str] = mapped_column(Json)
    mode: Mapped[str] = mapped_column(WORD)
    text: Mapped[bytes] = mapped_column(_TEXT, deferred=True)


class FlowTapPolicyTombstone(model_base.BASEV2):
    """A deleted policy, of which contracts may be left or may yet arrive."""

    __tablename__ = "flowtap_policy_tombstones"

    policy_id: Mapped[str] = mapped_column(UUID, primary_key=True)
    project_id: Mapped[str] = mapped_column(sa.String(sizes.PROJECT_ID_FIELD_SIZE))
    deleted_at: Mapped[datetime.datetime]


class FlowTapHeartbeat(model_base.BASEV2):
    """One row: when any worker of ``ftc serve`` was last heard from."""

    __tablename__ = "flowtap_heartbeats"

    name: Mapped[str] = mapped_column(WORD, primary_key=True)
    seen_at: Mapped[datetime.datetime]


class FlowTapJudgedPort(model_base.BASEV2):
    """That its project's policies have seen a port, bound for this device."""

    __tablename__ = "flowtap_judged_ports"

    port_id: Mapped[str] = mapped_column(UUID, primary_key=True)
    device_id: Mapped[str] = mapped_column(sa.String(sizes.DEVICE_ID_FIELD_SIZE))
