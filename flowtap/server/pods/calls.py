"""The call for ``/v2.0/flowtap-pod-reports``."""

from typing import Any

from neutron_lib import context as n_context
from oslo_config import cfg

from flowtap.server import convergence
from flowtap.server.links import db as links_db
from flowtap.server.neutron_private import access
from flowtap.server.pods import db, definition


def report(context: Any, body: Any) -> dict[str, Any]:
    own = {"project_id": context.project_id}
    access.enforce(context, "report_flowtap_pods", own)
    alerts, links = definition.reports(body)
    admin, options = n_context.get_admin_context(), cfg.CONF.flowtap
    if links:
        links_db.store_tallies(admin, [link | own for link in links])
        links_db.evict_pods(admin, context.project_id, options.links_per_project)
    if alerts:
        alerts = [alert | own for alert in alerts]
        convergence.tell_of(db.store(admin, alerts, options.alerts_per_project))
        db.evict(context.project_id)
    return {}
