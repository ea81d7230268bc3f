"""The API definition of stored policies, and the body of a status report."""

from typing import Any

from neutron_lib.db import constants as sizes

from flowtap.model import limits
from flowtap.server.api import values
from flowtap.server.api.attributes import FILTER_ONLY, editable, fixed, read_only
from flowtap.server.errors import FlowTapInvalid
from ftc.stored import policies as stored

RESOURCE_NAME = "flowtap_policy"
COLLECTION_NAME = "flowtap_policies"
REPORT_ACTION = "report_policy_status"


def _text(value: Any) -> str:
    """Only the size: Neutron converts before it has checked rights and quota."""
    if not isinstance(value, str):
        raise values.expected("text", "a string", value)
    size = len(value.encode(errors="surrogatepass"))
    if size > limits.POLICY_BYTES:
        raise FlowTapInvalid(
            attribute="text",
            reason=f"{size:,} bytes exceed the limit of 1 MiB for a policy. Split it "
            "into several policies.",
        )
    return value


ATTRIBUTES = {
    "id": read_only(primary_key=True, is_sort_key=True),
    "project_id": fixed(
        values.text("project_id", sizes.PROJECT_ID_FIELD_SIZE),
        required_by_policy=True,
        is_sort_key=True,
    ),
    "name": editable(values.text("name", sizes.NAME_FIELD_SIZE), "", is_sort_key=True),
    "text": fixed(_text, allow_put=True, is_filter=False),
    "mode": editable(
        values.choice("mode", stored.Mode), stored.Mode.ENFORCE.value, is_sort_key=True
    ),
    "status": read_only(is_sort_key=True),
    "status_detail": read_only(is_filter=False),
    "uncovered": read_only(is_filter=False),
    "changed_since": FILTER_ONLY,
}


def report(body: Any) -> dict[str, Any]:
    given = values.record(
        "report",
        values.record("the body", body, ("report",))["report"],
        ("revision_number", "status", "status_detail", "uncovered"),
    )
    uncovered = []
    for where, item in values.items(
        "uncovered", given["uncovered"], stored.UNCOVERED_PORTS, "objects"
    ):
        port = values.record(where, item, ("port_id", "reason"))
        uncovered.append(
            {k: _prose(f"{where}.{k}", port[k], stored.REASON_CHARACTERS) for k in port}
        )
    revision = values.integer("revision_number", range(2**59))
    return {
        "revision_number": revision(given["revision_number"]),
        "status": values.choice("status", stored.Status)(given["status"]),
        "status_detail": _prose(
            "status_detail", given["status_detail"], stored.DETAIL_CHARACTERS
        ),
        "uncovered": uncovered,
    }


def _prose(attribute: str, value: Any, most: int) -> str:
    """It quotes the policy, so it may hold any character."""
    if not isinstance(value, str) or len(value) > most:
        raise values.expected(attribute, f"at most {most} characters", value)
    return value
