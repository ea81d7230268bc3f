"""``/v2.0/flowtap-policy-service``, which only ``ftc serve`` calls."""

from typing import Any

import pecan
from neutron_lib.db import constants as sizes
from sqlalchemy.orm import Session

from flowtap.server import convergence, outbox
from flowtap.server.api import routes, values
from flowtap.server.api.attributes import FILTER_ONLY
from flowtap.server.books import db as books
from flowtap.server.neutron_private import access, controllers, request_context
from flowtap.server.policies import definition, heartbeats, judgements, stamps

_PATH = "flowtap-policy-service"
_MOST_CHARACTERS = 4096


def _require_service() -> None:
    access.enforce(request_context(), definition.REPORT_ACTION, {})


def _inputs(session: Session, project_id: str) -> dict[str, Any]:
    return {
        "unjudged": judgements.due(session, project_id),
        "sums": {kind: stamps.sums(session, kind, project_id) for kind in stamps.KINDS},
        "books": books.revisions(session, project_id),
        "mark": heartbeats.mark_of_the_rest(session, project_id),
    }


def _buckets(kind: str) -> list[str]:
    text = values.check_text(kind, pecan.request.GET.get(kind, ""), _MOST_CHARACTERS)
    return text.split(",") if text else []


class _Service(controllers.NeutronPecanController):
    @controllers.expose(generic=True)
    def index(self, *args: Any, **kwargs: Any) -> Any:
        if pecan.request.method != "GET":
            pecan.abort(405)
        _require_service()
        asked = pecan.request.GET.get("project_id")
        project = values.check_text("project_id", asked, sizes.PROJECT_ID_FIELD_SIZE)
        if stamps.KINDS.keys().isdisjoint(pecan.request.GET):
            convergence.notice_silence()
            return convergence.read(_inputs, project)
        return {
            kind: convergence.read(stamps.rows, kind, project, _buckets(kind))
            for kind in stamps.KINDS
        }

    @controllers.when(index, method="POST")
    def post(self, *args: Any, **kwargs: Any) -> Any:
        _require_service()
        judged = values.record("the body", routes.body("judged"), ("judged",))["judged"]
        if not isinstance(judged, dict):
            raise values.expected("judged", "an object", judged)
        port_id = values.identifier("a key of judged")
        device_id = values.text("a value of judged", sizes.DEVICE_ID_FIELD_SIZE)
        devices = {port_id(id): device_id(device) for id, device in judged.items()}
        outbox.send(judgements.record(devices))
        return {}

    @controllers.when(index, method="PUT")
    def put(self, *args: Any, **kwargs: Any) -> Any:
        _require_service()
        marks = convergence.read(heartbeats.marks)
        heartbeats.beat()
        return {"marks": marks}


def resource(plugin: Any) -> Any:
    known = dict.fromkeys(("project_id", *stamps.KINDS), FILTER_ONLY)
    controller = _Service(_PATH, None, plugin=plugin, resource_info=known)
    return controllers.PecanResourceExtension(_PATH, controller, plugin)
