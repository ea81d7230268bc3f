"""The plugin's calls for ``/v2.0/flowtap-sinks``."""

from typing import Any

from flowtap.server import convergence, errors
from flowtap.server.api import values
from flowtap.server.db.listing import View
from flowtap.server.neutron_private import access
from flowtap.server.sinks import db, reach, targets
from flowtap.server.sinks.definition import RESOURCE_NAME


class SinkCalls:
    def create_flowtap_sink(self, context: Any, flowtap_sink: dict[str, Any]) -> View:
        view: View = db.create(context, _request(flowtap_sink))
        return view

    def update_flowtap_sink(
        self, context: Any, id: str, flowtap_sink: dict[str, Any]
    ) -> View:
        view: View = db.update(context, id, _request(flowtap_sink))
        return view

    def delete_flowtap_sink(self, context: Any, id: str) -> None:
        db.delete(context, id)

    def get_flowtap_sink(self, context: Any, id: str, fields: Any = None) -> View:
        view: View = db.get(context, id)
        return view

    def get_flowtap_sinks(
        self,
        context: Any,
        marker: str | None = None,
        fields: list[str] | None = None,
        **query: Any,
    ) -> list[View]:
        values.check_filters(query.get("filters"))
        views: list[View] = db.search(context, marker, fields, **query)
        return views

    def sink_secret(self, context: Any, id: str) -> View:
        """It is no attribute, since Neutron puts those on the message bus."""
        sink = db.get(context, id, ["project_id", "secret"])
        access.enforce(context, "get_flowtap_sink_secret", sink)
        return {"secret": sink["secret"]}


def _request(body: dict[str, Any]) -> dict[str, Any]:
    request = values.given(body[RESOURCE_NAME])
    try:
        if url := request.get("url"):
            reach.check(targets.parse(url), convergence.read(reach.own_networks))
    except reach.Unreachable as error:
        raise errors.FlowTapInvalid(attribute="url", reason=f"{error}.") from None
    return request
