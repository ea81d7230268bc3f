"""The plugin's calls for ``/v2.0/flowtap-policies``."""

from typing import Any

from flowtap.server import convergence, outbox
from flowtap.server.api import values
from flowtap.server.db.news import News
from flowtap.server.neutron_private import access
from flowtap.server.policies import (
    check,
    db,
    definition,
    heartbeats,
    history,
    judgements,
    orphans,
)
from flowtap.server.policies.db import View
from ftc.stored.policies import Mode


class PolicyCalls:
    def create_flowtap_policy(
        self, context: Any, flowtap_policy: dict[str, Any]
    ) -> View:
        request = _request(flowtap_policy)
        _check(request, None)
        _spare_older_ports(request["project_id"])
        view: View = db.create(context, request)
        _guard(view)
        return view

    def update_flowtap_policy(
        self, context: Any, id: str, flowtap_policy: dict[str, Any]
    ) -> View:
        request = _request(flowtap_policy)
        old = db.get(context, id, ["project_id", "name", "text"])
        new = old | {name: request[name] for name in old if name in request}
        if new != old:
            _check(new, id)
        if "mode" in request:
            _spare_older_ports(old["project_id"])
        view: View
        view, news = db.update(context, id, request)
        outbox.send(news)
        if "mode" in request:
            _guard(view)
        return view

    def delete_flowtap_policy(self, context: Any, id: str) -> None:
        tombstone = db.delete(context, id)
        with convergence.left_to_sweep():
            orphans.delete(tombstone)

    def get_flowtap_policy(
        self, context: Any, id: str, fields: list[str] | None = None
    ) -> View:
        outbox.send(heartbeats.notice_silence())
        view: View = db.get(context, id, fields)
        return view

    def get_flowtap_policies(
        self,
        context: Any,
        filters: dict[str, list[Any]] | None = None,
        fields: list[str] | None = None,
        sorts: list[tuple[str, bool]] | None = None,
        limit: int | None = None,
        marker: str | None = None,
        page_reverse: bool = False,
    ) -> list[View]:
        values.check_filters(filters)
        outbox.send(heartbeats.notice_silence())
        views: list[View] = db.search(
            context,
            fields,
            marker,
            filters=filters,
            sorts=sorts,
            limit=limit,
            page_reverse=page_reverse,
        )
        return views

    def policy_history(self, context: Any, id: str, version: str | None) -> View:
        policy = db.get(context, id, ["id", "project_id"])
        access.enforce(context, "get_flowtap_policy", policy)
        number = values.integer("version", range(1, 2**31), nullable=True)(version)
        return {"versions": convergence.read(history.versions, policy["id"], number)}

    def report_policy_status(self, context: Any, id: str, body: dict[str, Any]) -> View:
        # Only one of Neutron's two API front ends does this for a member action.
        access.enforce(context, definition.REPORT_ACTION, {})
        report = definition.report(body)
        heartbeats.beat()
        outbox.send(db.take_report(context, id, report))
        return {"report": report}


def _check(policy: View, id: str | None) -> None:
    setting = convergence.read(db.setting, policy["project_id"], id)
    check.check(policy, *setting)


def _spare_older_ports(project_id: str) -> None:
    """They are not new, so a reboot must not make them wait for the service."""
    judgements.record(convergence.read(judgements.older, project_id))


def _guard(policy: View) -> None:
    if policy["mode"] == Mode.ENFORCE:
        outbox.send(News(guarded={policy["project_id"]}))


def _request(body: dict[str, Any]) -> dict[str, Any]:
    return values.given(body[definition.RESOURCE_NAME])
