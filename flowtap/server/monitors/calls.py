"""The plugin's calls for ``/v2.0/flowtap-monitors`` and its members."""

from typing import Any

from flowtap.server import convergence, errors
from flowtap.server.api import values
from flowtap.server.core.watch import refusal
from flowtap.server.monitors import assignments, db, definition, members
from flowtap.server.monitors.db import View
from flowtap.server.monitors.definition import MEMBER, RESOURCE_NAME
from flowtap.server.neutron_private import access

_HOST_RULE = "get_flowtap_monitor_member:host"


class MonitorCalls:
    def create_flowtap_monitor(
        self, context: Any, flowtap_monitor: dict[str, Any]
    ) -> View:
        view: View = db.create(context, values.given(flowtap_monitor[RESOURCE_NAME]))
        return view

    def update_flowtap_monitor(
        self, context: Any, id: str, flowtap_monitor: dict[str, Any]
    ) -> View:
        request = values.given(flowtap_monitor[RESOURCE_NAME])
        view: View
        view, news = db.update(context, id, request)
        convergence.announce(news)
        return view

    def delete_flowtap_monitor(self, context: Any, id: str) -> None:
        convergence.announce(db.delete(context, id))

    def get_flowtap_monitor(self, context: Any, id: str, fields: Any = None) -> View:
        return _only(fields, db.get(context, id))

    def get_flowtap_monitors(
        self, context: Any, fields: Any = None, marker: str | None = None, **query: Any
    ) -> list[View]:
        values.check_filters(query.get("filters"))
        return [_only(fields, v) for v in db.search(context, marker, **query)]

    def create_flowtap_monitor_member(
        self, context: Any, flowtap_monitor_id: str, member: dict[str, Any]
    ) -> View:
        # Neutron has judged the caller by the body's project, not by the monitor's.
        monitor = db.get(context, flowtap_monitor_id)
        access.enforce(context, "create_flowtap_monitor_member", monitor)
        view: View
        view, news = members.create(context, monitor["id"], member[MEMBER])
        convergence.announce(news)
        # A port that changed during the transaction raised its event too early.
        with convergence.left_to_sweep():
            convergence.catch_up({view["port_id"]} - {None})
        return _seen_by(context, view)

    def create_flowtap_monitor_member_bulk(self, context: Any, **_: Any) -> None:
        raise errors.FlowTapInvalid(
            attribute="members", reason="create them one at a time, under member."
        )

    def update_flowtap_monitor_member(
        self, context: Any, id: str, flowtap_monitor_id: str, member: dict[str, Any]
    ) -> View:
        _refuse_if_match(context)
        view: View
        view, news = members.update(context, flowtap_monitor_id, id, member[MEMBER])
        convergence.announce(news)
        return _seen_by(context, view)

    def delete_flowtap_monitor_member(
        self, context: Any, id: str, flowtap_monitor_id: str
    ) -> None:
        _refuse_if_match(context)
        convergence.announce(members.delete(context, flowtap_monitor_id, id))

    def get_flowtap_monitor_member(
        self, context: Any, id: str, flowtap_monitor_id: str, fields: Any = None
    ) -> View:
        convergence.notice_silence()
        return _only(
            fields, _seen_by(context, members.get(context, flowtap_monitor_id, id))
        )

    def get_flowtap_monitor_members(
        self,
        context: Any,
        flowtap_monitor_id: str,
        filters: dict[str, list[Any]] | None = None,
        fields: Any = None,
        marker: str | None = None,
        **query: Any,
    ) -> list[View]:
        filters = filters or {}
        values.check_filters(filters)
        if "host" in filters:
            access.enforce(context, _HOST_RULE, {"project_id": context.project_id})
        convergence.notice_silence()
        views = members.search(context, flowtap_monitor_id, marker, filters, **query)
        return [_only(fields, _seen_by(context, view)) for view in views]

    def report_member(self, context: Any, monitor_id: str, id: str, body: Any) -> View:
        member = permitted(context, monitor_id, id, "report_flowtap_monitor_member")
        if member["remote"]:
            raise errors.FlowTapConflict(
                reason=f"Member {id} is remote, and so has no daemon that could report."
            )
        report = definition.report(body)
        # This comes first. Otherwise a daemon's first report would mark what it has
        # loaded as pending.
        convergence.take_loaded(
            member["id"],
            {
                (a["vlan_id"], a["port_id"]): mark(a["digest"])
                for name, mark in (("loaded", str), ("refused", refusal))
                for a in report[name]
            },
        )
        news, has_changed = members.take_load(context, member, report)
        convergence.announce(news)
        if has_changed:
            convergence.follow_members([member["port_id"]])
        # The answer leaves out the report, which may be long and comes every few
        # seconds.
        return {"report": {"member_id": member["id"]}}

    def member_assignments(
        self,
        context: Any,
        monitor_id: str,
        id: str,
        version: str | None,
        books: str | None,
    ) -> View:
        with_books = values.boolean("books")(books or False)
        rule = "get_flowtap_monitor_member_assignments"
        member = permitted(context, monitor_id, id, rule)
        answer: View = convergence.read(
            assignments.since, member["id"], version, with_books
        )
        return answer


def _refuse_if_match(context: Any) -> None:
    if context.get_transaction_constraint():
        raise errors.FlowTapInvalid(
            attribute="If-Match", reason="a member has no revision number."
        )


def _only(fields: list[str] | None, view: View) -> View:
    return {name: view[name] for name in fields or view if name in view}


def _seen_by(context: Any, member: View) -> View:
    # One of Neutron's two API front ends would look for the rule by another name.
    if not access.check(context, _HOST_RULE, member):
        del member["host"]
    return member


def permitted(context: Any, monitor_id: str, id: str, rule: str) -> View:
    """The member, if the caller may see it and passes the policy rule."""
    member: View = members.identify(context, monitor_id, id)
    if not access.check(context, "get_flowtap_monitor_member", member):
        raise errors.FlowTapMemberNotFound(id=id, monitor=monitor_id)
    access.enforce(context, rule, member)
    return member
