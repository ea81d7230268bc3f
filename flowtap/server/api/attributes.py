"""The kinds of attribute that a resource has, in neutron-lib's form."""

from typing import Any

from neutron_lib.constants import ATTR_NOT_SPECIFIED

from flowtap.server.api.values import Converter


def read_only(**more: Any) -> dict[str, Any]:
    shown = {"is_visible": True, "is_filter": True}
    return {"allow_post": False, "allow_put": False, **shown, **more}


def fixed(convert: Converter, **more: Any) -> dict[str, Any]:
    return read_only(allow_post=True, convert_to=convert, **more)


def editable(
    convert: Converter, default: Any = ATTR_NOT_SPECIFIED, **more: Any
) -> dict[str, Any]:
    return fixed(convert, allow_put=True, default=default, **more)


FILTER_ONLY = read_only(is_visible=False)
