"""The ``tags`` sub-resource of a contract."""

from typing import Any

from neutron_lib import constants

from flowtap.server.api import values
from flowtap.server.contracts import objects
from flowtap.server.contracts.definition import COLLECTION_NAME, RESOURCE_NAME
from flowtap.server.db import models
from flowtap.server.neutron_private import tags_resource


def _target(context: Any, id: str, tags: list[str]) -> dict[str, Any]:
    # As the caller, so that a hidden contract looks like a missing one.
    contract = objects.find(context, id)
    return {
        "id": contract.id,
        "project_id": contract.project_id,
        "tags": values.tags(tags),
        constants.ATTRIBUTES_TO_UPDATE: ["tags"],
    }


def sub_resource() -> Any:
    return tags_resource(COLLECTION_NAME, RESOURCE_NAME, models.FlowTap, _target)
