"""The routes of the ``flowtap`` extension."""

from typing import Any

from neutron.api.v2 import resource_helper
from neutron_lib.api import extensions

from flowtap.server.api import definition, tags


class Flowtap(extensions.APIExtensionDescriptor):
    api_definition = definition

    @classmethod
    def get_resources(cls) -> list[Any]:
        contracts = resource_helper.build_resource_info(
            {definition.COLLECTION_NAME: definition.RESOURCE_NAME},
            definition.RESOURCE_ATTRIBUTE_MAP,
            definition.ALIAS,
            action_map=definition.ACTION_MAP,
            allow_bulk=True,
        )
        return [*contracts, tags.sub_resource()]
