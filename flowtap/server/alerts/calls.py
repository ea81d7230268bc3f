"""The plugin's calls for ``/v2.0/flowtap-alerts``."""

from collections.abc import Iterable
from typing import Any

from oslo_log import log
from sqlalchemy.orm import Session

from flowtap.model import limits
from flowtap.server import convergence, errors
from flowtap.server.alerts import db
from flowtap.server.alerts.db import View
from flowtap.server.alerts.definition import COLLECTION_NAME, RESOURCE_NAME
from flowtap.server.monitors import assignments, members
from flowtap.server.neutron_private import access

LOG = log.getLogger(__name__)

_Assignment = tuple[str, int | None, str]


class AlertCalls:
    def create_flowtap_alert(self, context: Any, flowtap_alert: dict[str, Any]) -> View:
        return _raise_alerts(context, [flowtap_alert[RESOURCE_NAME]])[0]

    def create_flowtap_alert_bulk(
        self, context: Any, flowtap_alerts: dict[str, Any]
    ) -> list[View]:
        reports = [item[RESOURCE_NAME] for item in flowtap_alerts[COLLECTION_NAME]]
        if len(reports) > limits.ALERTS_IN_A_REQUEST:
            raise errors.FlowTapInvalid(
                attribute=COLLECTION_NAME,
                reason=f"{len(reports)} alerts exceed the limit of "
                f"{limits.ALERTS_IN_A_REQUEST} for a request. Send several.",
            )
        return _raise_alerts(context, reports)

    def update_flowtap_alert(self, context: Any, id: str, flowtap_alert: Any) -> None:
        raise errors.FlowTapInvalid(
            attribute=RESOURCE_NAME, reason="an alert cannot be edited."
        )

    def delete_flowtap_alert(self, context: Any, id: str) -> None:
        db.delete(context, id)

    def get_flowtap_alert(self, context: Any, id: str, fields: Any = None) -> View:
        view: View = db.get(context, id)
        return view

    def get_flowtap_alerts(self, context: Any, **query: Any) -> list[View]:
        views: list[View] = db.search(context, **query)
        return views


def _raise_alerts(context: Any, reports: list[dict[str, Any]]) -> list[View]:
    # Neutron has judged the caller by the body's project, not by the monitor's.
    for monitor_id, member_id in {(r["monitor_id"], r["member_id"]) for r in reports}:
        member = members.identify(context, monitor_id, member_id)
        access.enforce(context, "create_flowtap_alert", member)
    projects = convergence.read(_projects, set(map(_assignment, reports)))
    assigned = [
        db.BLANK | report | {"project_id": project_id}
        for report in reports
        if (project_id := projects[_assignment(report)])
    ]
    if left_out := len(reports) - len(assigned):
        LOG.info("Left out %d FlowTap alerts that match no assignment", left_out)
    if not assigned:
        # Also for a bulk, of which Neutron cannot return an empty one.
        _, vlan_id, port_id = _assignment(reports[0])
        raise errors.FlowTapAlertUnassigned(port_id=port_id, vlan_id=vlan_id or "null")
    return convergence.raise_alerts(assigned)


def _assignment(report: dict[str, Any]) -> _Assignment:
    return report["member_id"], report["vlan_id"], report["port_id"]


def _projects(
    session: Session, wanted: Iterable[_Assignment]
) -> dict[_Assignment, str | None]:
    return {each: assignments.project_of(session, *each) for each in wanted}
