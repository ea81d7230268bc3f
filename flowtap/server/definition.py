"""The API definition of the ``flowtap`` extension, in neutron-lib's form."""

from typing import Any

from flowtap.server.alerts import definition as alerts
from flowtap.server.books import definition as books
from flowtap.server.contracts import definition as contracts
from flowtap.server.edges import definition as edges
from flowtap.server.links import definition as links
from flowtap.server.logs import definition as logs
from flowtap.server.monitors import definition as monitors
from flowtap.server.policies import definition as policies
from flowtap.server.sinks import definition as sinks

ALIAS = "flowtap"
IS_SHIM_EXTENSION = False
IS_STANDARD_ATTR_EXTENSION = False
NAME = "FlowTap"
DESCRIPTION = "Forward or redirect a port's traffic to a security monitor."
UPDATED_TIMESTAMP = "2026-12-25T00:00:00-00:00"

RESOURCES: tuple[Any, ...] = (
    *(contracts, monitors, policies, alerts, links, books, sinks, logs),
    *(edges.EDGES, edges.SHARDS, edges.ADDRESSES),
)
RESOURCE_ATTRIBUTE_MAP = {each.COLLECTION_NAME: each.ATTRIBUTES for each in RESOURCES}
SUB_RESOURCE_ATTRIBUTE_MAP: dict[str, Any] = {}
ACTION_MAP = {
    contracts.RESOURCE_NAME: {"stats": "GET"},
    policies.RESOURCE_NAME: {policies.REPORT_ACTION: "PUT"},
}
ACTION_STATUS: dict[str, int] = {}
REQUIRED_EXTENSIONS = ["binding", "standard-attr-description"]
OPTIONAL_EXTENSIONS: list[str] = []
