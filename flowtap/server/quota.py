"""The quotas of contracts, monitors, policies and sinks."""

from typing import Any

import sqlalchemy as sa
from neutron_lib.db import api as db_api

from flowtap.server.contracts.definition import RESOURCE_NAME
from flowtap.server.db.models import FlowTap
from flowtap.server.monitors import definition as monitor_definition
from flowtap.server.monitors.models import FlowTapMonitor
from flowtap.server.neutron_private import TrackedResource, register_quota
from flowtap.server.policies import definition as policy_definition
from flowtap.server.policies.models import FlowTapPolicy
from flowtap.server.sinks import definition as sink_definition
from flowtap.server.sinks.models import FlowTapSink


class _Contracts(TrackedResource):
    """Leaves out provider contracts, which the count would give away."""

    def count_db_registers(self, context: Any, project_id: str) -> int:
        query = sa.select(sa.func.count()).where(
            FlowTap.project_id == project_id, FlowTap.provider == sa.false()
        )
        with db_api.CONTEXT_READER.using(context) as session:
            return int(session.scalar(query))

    def count_used(
        self, context: Any, project_id: str, resync_usage: bool = True
    ) -> int:
        return self.count_db_registers(context, project_id)


def register() -> None:
    register_quota(_Contracts(RESOURCE_NAME, FlowTap, "quota_flowtap"))
    for name, model in (
        (policy_definition.RESOURCE_NAME, FlowTapPolicy),
        (monitor_definition.RESOURCE_NAME, FlowTapMonitor),
        (sink_definition.RESOURCE_NAME, FlowTapSink),
    ):
        register_quota(TrackedResource(name, model, f"quota_{name}"))
