"""The body in which a project reports the alerts and links of its pods."""

from collections.abc import Mapping
from typing import Any

from flowtap.model import limits
from flowtap.server.alerts import definition as alerts
from flowtap.server.api import values
from flowtap.server.links import definition as links

Report = dict[str, Any]
#: By attribute, its converter and its default.
_Form = Mapping[str, tuple[values.Converter, Any]]

_SERIES_CHARACTERS = 255


def _as_in_alerts(*names: str) -> _Form:
    known = alerts.ATTRIBUTES
    return {n: (known[n]["convert_to"], known[n].get("default")) for n in names}


# No port, monitor or project is read, so a report can pass for nothing but a pod's.
_BOTH = _as_in_alerts(
    *("pod", "pod_uid", "pod_service", "first_seen", "last_seen"),
    *("protocol", "src_ip", "dst_ip", "dst_port", "src_service", "dst_service"),
)
_ALERT = {
    **_BOTH,
    **_as_in_alerts("node", "rule", "verdict", "severity", "count", "src_port"),
    **_as_in_alerts("request", "detail"),
    "series": (values.text("series", _SERIES_CHARACTERS), None),
}
_LINK = {**_BOTH, **{name: links.REPORTED[name] for name in ("count", "answered")}}
_OF_AN_ALERT = "pod", "pod_uid", "series", "verdict"
_OF_A_LINK = "pod", "pod_uid", "src_ip", "dst_ip", "protocol", "first_seen", "last_seen"


def reports(body: Any) -> tuple[list[Report], list[Report]]:
    """The alerts and the links. Unknown keys are ignored."""
    if not isinstance(body, dict):
        raise values.expected("the body", "an object with alerts or links", body)
    return (
        _read(body, "alerts", limits.ALERTS_IN_A_REQUEST, _ALERT, _OF_AN_ALERT),
        _read(body, "links", limits.LINKS_IN_A_REQUEST, _LINK, _OF_A_LINK),
    )


def _read(
    body: Report, key: str, most: int, form: _Form, required: tuple[str, ...]
) -> list[Report]:
    return [
        values.report(where, item, form, required)
        for where, item in values.items(key, body.get(key, []), most, "objects")
    ]
