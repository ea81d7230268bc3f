"""The API definition of log queries, and the body in which a daemon answers them."""

import json
import re
from typing import Any

from neutron_lib.db import constants as sizes

from flowtap.model import limits
from flowtap.server.api import values
from flowtap.server.api.attributes import fixed, read_only

RESOURCE_NAME = "flowtap_log_query"
COLLECTION_NAME = "flowtap_log_queries"
#: What a member is told of a query.
TERMS = ("project_id", "logs", "since", "until", "address", "where")

_MOST_TERMS = 32
_MARKER_CHARACTERS = 1 << 16


def _logs(value: Any) -> list[str]:
    found = []
    for where, name in values.items("logs", value, _MOST_TERMS, "names"):
        if not (isinstance(name, str) and re.fullmatch(r"[\w-]{1,64}", name, re.ASCII)):
            raise values.expected(where, "a log's name, such as conn or eve", name)
        found.append(name)
    return found


def _where(value: Any) -> dict[str, str]:
    if not isinstance(value, dict) or len(value) > _MOST_TERMS:
        what = f"an object of up to {_MOST_TERMS} fields and their values"
        raise values.expected("where", what, value)
    return {
        values.check_text("a field", name, 255): values.check_text(name, text, 2048)
        for name, text in value.items()
    }


ATTRIBUTES = {
    "id": read_only(primary_key=True),
    "project_id": fixed(
        values.text("project_id", sizes.PROJECT_ID_FIELD_SIZE), required_by_policy=True
    ),
    "monitor_id": fixed(values.identifier("monitor_id")),
    "logs": fixed(_logs, default=[]),
    "since": fixed(values.moment("since"), default=None),
    "until": fixed(values.moment("until"), default=None),
    "address": fixed(values.address("address"), default=None),
    "where": fixed(_where, default={}),
    "limit": fixed(values.integer("limit", limits.LOG_RECORDS), default=1000),
    "marker": fixed(values.text("marker", _MARKER_CHARACTERS), default=""),
    **{name: read_only() for name in ("status", "records", "next", "silent_members")},
}


def pages(body: Any) -> list[dict[str, Any]]:
    given = values.record("the body", body, ("pages",))["pages"]
    found = []
    for where, item in values.items("pages", given, limits.LOG_QUERIES, "objects"):
        page = values.record(where, item, ("id", "records", "cursor"))
        values.identifier(f"{where}.id")(page["id"])
        records = values.items(
            "records", page["records"], limits.LOG_RECORDS[-1], "objects"
        )
        for place, record in records:
            if (
                type(values.record(place, record, ("log", "time", "record"))["time"])
                is not float
            ):
                raise values.expected(f"{place}.time", "a number with a point", record)
        if len(json.dumps(page)) > 2 * limits.LOG_PAGE_BYTES:
            raise values.expected(where, "a smaller page", page["id"])
        found.append(page)
    return found
