"""``/v2.0/flowtap-agent-calls``, for the agents of nodes that have no broker."""

import inspect
import typing
from typing import Any

import msgspec
import pecan

from flowtap import sync
from flowtap.server import errors, rpc
from flowtap.server.api import values
from flowtap.server.api.routes import body
from flowtap.server.neutron_private import access, controllers, request_context

_ACTION = "call_as_flowtap_agent"
_METHODS = dict(inspect.getmembers(rpc.Endpoint(), inspect.ismethod))


def _answer(context: Any, name: Any, arguments: Any) -> Any:
    if not isinstance(name, str) or name not in _METHODS:
        raise values.expected("method", f"one of {', '.join(_METHODS)}", name)
    method = _METHODS[name]
    try:
        inspect.signature(method).bind(context, **arguments)
        kinds = typing.get_type_hints(method)
        checked = {key: msgspec.convert(v, kinds[key]) for key, v in arguments.items()}
    except (TypeError, msgspec.ValidationError) as error:
        raise errors.FlowTapInvalid(attribute="arguments", reason=f"{error}.") from None
    try:
        return method(context, **checked)
    except msgspec.ValidationError as error:
        raise errors.FlowTapInvalid(attribute="arguments", reason=f"{error}.") from None


class _Calls(controllers.NeutronPecanController):
    @controllers.expose(generic=True)
    def index(self, *args: Any, **kwargs: Any) -> None:
        pecan.abort(405)

    @controllers.when(index, method="POST")
    def post(self, *args: Any, **kwargs: Any) -> Any:
        context = request_context()
        access.enforce(context, _ACTION, {})
        call = values.record("the body", body("method"), ("method", "arguments"))
        return {"answer": _answer(context, call["method"], call["arguments"])}


def resource(plugin: Any) -> Any:
    controller = _Calls(sync.API_PATH, None, plugin=plugin, resource_info={})
    return controllers.PecanResourceExtension(sync.API_PATH, controller, plugin)
