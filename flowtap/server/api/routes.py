"""Routes that are no resources, which the plugin serves.

Neutron's own member actions are told neither the parent's id nor the query, and it
would rewrite an answer that has a key named like the action.
"""

from collections.abc import Callable, Iterable
from typing import Any

import pecan

from flowtap.server import errors
from flowtap.server.api.attributes import FILTER_ONLY
from flowtap.server.neutron_private import controllers, path_id, request_context


def body(name: str) -> Any:
    try:
        return pecan.request.json
    except (ValueError, RecursionError):
        raise errors.FlowTapInvalid(
            attribute=name, reason="the body is not JSON."
        ) from None


def beneath(
    plugin: Any,
    parents: Iterable[str],
    name: str,
    method: str,
    call: Callable[..., Any],
    query: Iterable[str] = (),
) -> Any:
    """``call`` gets the context, the parents' ids, and then the body or the query."""
    *_, parent = parents = tuple(parents)
    query = tuple(query)

    def answer() -> Any:
        if pecan.request.method != method:
            pecan.abort(405)
        given = [body(name)] if method != "GET" else map(pecan.request.GET.get, query)
        return call(request_context(), *map(path_id, parents), *given)

    class Route(controllers.NeutronPecanController):
        @controllers.expose(generic=True)
        def index(self, *args: Any, **kwargs: Any) -> Any:
            return answer()

    # Neutron takes an empty map for none, and then fails.
    known = dict.fromkeys(query or ["fields"], FILTER_ONLY)
    controller = Route(name, None, plugin=plugin, resource_info=known)
    return controllers.PecanResourceExtension(f"{parent}/{name}", controller, plugin)


def posted(plugin: Any, path: str, call: Callable[[Any, Any], Any]) -> Any:
    """A route at the top, for daemons. ``call`` gets the context and the body."""

    class Route(controllers.NeutronPecanController):
        @controllers.expose(generic=True)
        def index(self, *args: Any, **kwargs: Any) -> None:
            pecan.abort(405)

        @controllers.when(index, method="POST")
        def post(self, *args: Any, **kwargs: Any) -> Any:
            return call(request_context(), body("the body"))

    controller = Route(path, None, plugin=plugin, resource_info={})
    return controllers.PecanResourceExtension(path, controller, plugin)


def fetched(plugin: Any, path: str, call: Callable[[Any], Any]) -> Any:
    """Likewise for GET. ``call`` gets the context."""

    class Route(controllers.NeutronPecanController):
        @controllers.expose(generic=True)
        def index(self, *args: Any, **kwargs: Any) -> Any:
            if pecan.request.method != "GET":
                pecan.abort(405)
            return call(request_context())

    controller = Route(path, None, plugin=plugin, resource_info={"fields": FILTER_ONLY})
    return controllers.PecanResourceExtension(path, controller, plugin)
