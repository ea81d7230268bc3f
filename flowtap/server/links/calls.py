"""The plugin's calls for ``/v2.0/flowtap-links``, and for a daemon's report of them."""

from typing import Any, NoReturn

from oslo_config import cfg

from flowtap.server import convergence, errors
from flowtap.server.db.listing import View
from flowtap.server.links import db, definition
from flowtap.server.monitors import assignments
from flowtap.server.monitors import calls as monitor_calls


class LinkCalls:
    def get_flowtap_link(self, context: Any, id: str, fields: Any = None) -> View:
        view: View = db.get(context, id)
        return view

    def get_flowtap_links(self, context: Any, **query: Any) -> list[View]:
        views: list[View] = db.search(context, **query)
        return views

    def _refuse_to_change_links(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise errors.FlowTapInvalid(
            attribute=definition.RESOURCE_NAME,
            reason="links are read-only. Monitors report them, and they expire.",
        )

    create_flowtap_link = _refuse_to_change_links
    update_flowtap_link = _refuse_to_change_links
    delete_flowtap_link = _refuse_to_change_links

    def report_links(self, context: Any, monitor_id: str, id: str, body: Any) -> View:
        member = monitor_calls.permitted(
            context, monitor_id, id, "report_flowtap_links"
        )
        reports = definition.reports(body)
        holders = convergence.read(assignments.holders, member["id"])
        assigned = [
            report | holder._asdict()
            for report in reports
            if (holder := holders.get((report["vlan_id"], report["port_id"])))
        ]
        if assigned:
            db.store(context, assigned)
        for holder_key in {(each["project_id"], each["provider"]) for each in assigned}:
            db.evict(context, *holder_key, cfg.CONF.flowtap.links_per_project)
        return {"stored": len(assigned)}
