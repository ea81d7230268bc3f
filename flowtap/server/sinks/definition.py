"""The API definition of sinks."""

from typing import Any

from neutron_lib.db import constants as sizes

from flowtap.model.alert import Severity
from flowtap.server.api import values
from flowtap.server.api.attributes import editable, fixed, read_only
from flowtap.server.errors import FlowTapInvalid
from flowtap.server.sinks import targets

RESOURCE_NAME = "flowtap_sink"
COLLECTION_NAME = "flowtap_sinks"
URL_CHARACTERS = 2048


def _url(value: Any) -> str:
    text = values.check_text("url", value, URL_CHARACTERS).strip()
    try:
        targets.parse(text)
    except ValueError as error:
        raise FlowTapInvalid(attribute="url", reason=f"{error}.") from None
    return text


ATTRIBUTES = {
    "id": read_only(primary_key=True, is_sort_key=True),
    "project_id": fixed(
        values.text("project_id", sizes.PROJECT_ID_FIELD_SIZE), required_by_policy=True
    ),
    "name": editable(values.text("name", sizes.NAME_FIELD_SIZE), "", is_sort_key=True),
    "url": fixed(_url, allow_put=True, is_filter=False),
    "severity": editable(values.choice("severity", Severity), Severity.LOW.value),
    "status": read_only(),
    "status_detail": read_only(is_filter=False),
    "delivered_seq": read_only(is_filter=False),
}
