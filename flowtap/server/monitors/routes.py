"""The ``report``, ``links`` and ``assignments`` of a member.

Neutron's own member actions are told neither the parent's id nor the query, and it
would rewrite an answer that has a key named like the action.
"""

from typing import Any

import pecan

from flowtap.server import errors
from flowtap.server.api import values
from flowtap.server.api.attributes import FILTER_ONLY
from flowtap.server.monitors.definition import MEMBER, RESOURCE_NAME
from flowtap.server.neutron_private import controllers, path_id, request_context


def _caller() -> tuple[Any, str, str]:
    """The context, and the ids of the monitor and the member."""
    return request_context(), path_id(RESOURCE_NAME), path_id(MEMBER)


def body(name: str) -> Any:
    try:
        return pecan.request.json
    except (ValueError, RecursionError):
        raise errors.FlowTapInvalid(
            attribute=name, reason="the body is not JSON."
        ) from None


class _Report(controllers.NeutronPecanController):
    @controllers.expose(generic=True)
    def index(self, *args: Any, **kwargs: Any) -> None:
        pecan.abort(405)

    @controllers.when(index, method="PUT")
    def put(self, *args: Any, **kwargs: Any) -> Any:
        return self.plugin.report_member(*_caller(), body("report"))


class _Links(controllers.NeutronPecanController):
    """Not a bulk create, for which Neutron would put each batch on the message bus."""

    @controllers.expose(generic=True)
    def index(self, *args: Any, **kwargs: Any) -> None:
        pecan.abort(405)

    @controllers.when(index, method="POST")
    def post(self, *args: Any, **kwargs: Any) -> Any:
        return self.plugin.report_links(*_caller(), body("links"))


class _Assignments(controllers.NeutronPecanController):
    @controllers.expose(generic=True)
    def index(self, *args: Any, **kwargs: Any) -> Any:
        if pecan.request.method != "GET":
            pecan.abort(405)
        version = pecan.request.GET.get("version")
        with_books = values.boolean("books")(pecan.request.GET.get("books", False))
        return self.plugin.member_assignments(*_caller(), version, with_books)


def resources(plugin: Any) -> list[Any]:
    return [
        controllers.PecanResourceExtension(
            f"{MEMBER}/{name}",
            kind(
                name,
                None,
                plugin=plugin,
                resource_info=dict.fromkeys(("version", "books"), FILTER_ONLY),
            ),
            plugin,
        )
        for name, kind in (
            ("report", _Report),
            ("links", _Links),
            ("assignments", _Assignments),
        )
    ]
