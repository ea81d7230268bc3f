"""The API definitions of edges, their shards, and the addresses that they guard."""

from types import SimpleNamespace

from neutron_lib.db import constants as sizes

from flowtap.model.contract import FailureMode
from flowtap.model.edge import PORTS
from flowtap.model.rules import Mode
from flowtap.server.api import values
from flowtap.server.api.attributes import editable, fixed, read_only

_ID = read_only(primary_key=True, is_sort_key=True)
_TEXT = read_only(is_filter=False)

EDGES = SimpleNamespace(
    RESOURCE_NAME="flowtap_edge",
    COLLECTION_NAME="flowtap_edges",
    ATTRIBUTES={
        "id": _ID,
        "project_id": fixed(
            values.text("project_id", sizes.PROJECT_ID_FIELD_SIZE),
            required_by_policy=True,
        ),
        "name": editable(
            values.text("name", sizes.NAME_FIELD_SIZE), "", is_sort_key=True
        ),
        "network_id": fixed(values.identifier("network_id")),
        "mode": editable(values.choice("mode", Mode), Mode.AUDIT.value),
        "failure_mode": editable(
            values.choice("failure_mode", FailureMode), FailureMode.OPEN.value
        ),
        "status": _TEXT,
        "status_detail": _TEXT,
    },
)
SHARDS = SimpleNamespace(
    RESOURCE_NAME="flowtap_edge_shard",
    COLLECTION_NAME="flowtap_edge_shards",
    ATTRIBUTES={
        "id": _ID,
        "edge_id": read_only(),
        "host": read_only(is_sort_key=True),
        "drained": read_only(allow_put=True, convert_to=values.boolean("drained")),
        **dict.fromkeys(("status", "addresses", "packets", "seen_at"), _TEXT),
    },
)
ADDRESSES = SimpleNamespace(
    RESOURCE_NAME="flowtap_edge_address",
    COLLECTION_NAME="flowtap_edge_addresses",
    ATTRIBUTES={
        # The address itself, as a marker for paging.
        "id": read_only(primary_key=True, is_sort_key=True, is_filter=False),
        "address": read_only(convert_to=values.address("address")),
        "project_id": read_only(required_by_policy=True),
        **dict.fromkeys(("edge_id", "mode", "status", "port_id", "rules"), _TEXT),
        **dict.fromkeys(("denied", "last_denied_at", "denials", "trace"), _TEXT),
        # With these, ``trace`` says what becomes of such a packet.
        "source": read_only(is_visible=False, convert_to=values.address("source")),
        "protocol": read_only(
            is_visible=False, convert_to=values.integer("protocol", range(256))
        ),
        "port": read_only(is_visible=False, convert_to=values.integer("port", PORTS)),
    },
)
