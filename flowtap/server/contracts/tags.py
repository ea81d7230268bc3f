"""The ``tags`` sub-resource of a contract.

Neutron's controller finds objects through a table in a module that its extension
loader executes privately, so another project cannot add to it.
"""

from typing import Any

from neutron.api import extensions
from neutron.api.v2 import resource
from neutron.extensions import tagging
from neutron.objects import tag as tag_objects
from neutron.services.tag import tag_plugin
from neutron_lib import constants
from neutron_lib.api import faults

from flowtap.server.api import values
from flowtap.server.contracts import objects
from flowtap.server.contracts.definition import COLLECTION_NAME, RESOURCE_NAME
from flowtap.server.db import models


class _Controller(tagging.TaggingController):
    def __init__(self) -> None:
        super().__init__()
        self.supported_resources = {COLLECTION_NAME: RESOURCE_NAME}

    def _get_resource_info(
        self, context: Any, kwargs: dict[str, str], tags: list[str] | None = None
    ) -> Any:
        # As the caller, so that a hidden contract looks like a missing one.
        contract = objects.FlowTap.find(context, kwargs[f"{RESOURCE_NAME}_id"])
        target = {
            "id": contract.id,
            "project_id": contract.project_id,
            "tags": values.tags(tags or []),
            constants.ATTRIBUTES_TO_UPDATE: ["tags"],
        }
        return tagging.ResourceInfo(contract.project_id, COLLECTION_NAME, target)


def sub_resource() -> Any:
    # These tables were filled on import, which may have come before our model's.
    tag_plugin.resource_model_map[COLLECTION_NAME] = models.FlowTap
    tag_objects.resource_model_map[COLLECTION_NAME] = models.FlowTap
    tag_objects.register_tag_hooks()
    statuses = {"index": 200, "show": 204, "update": 201, "update_all": 200}
    statuses |= {"delete": 204, "delete_all": 204}
    return extensions.ResourceExtension(
        tagging.TAGS,
        resource.Resource(_Controller(), faults.FAULT_MAP, action_status=statuses),
        {"member_name": RESOURCE_NAME, "collection_name": COLLECTION_NAME},
        collection_methods={"delete_all": "DELETE", "update_all": "PUT"},
    )
