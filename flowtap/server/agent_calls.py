"""``/v2.0/flowtap-agent-calls``, for the agents of nodes that have no broker."""

import inspect
import typing
from typing import Any

import msgspec

from flowtap.server import errors, rpc
from flowtap.server.api import values
from flowtap.server.neutron_private import access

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


def answer(context: Any, body: Any) -> Any:
    access.enforce(context, _ACTION, {})
    call = values.record("the body", body, ("method", "arguments"))
    return {"answer": _answer(context, call["method"], call["arguments"])}
