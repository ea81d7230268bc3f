"""The routes of the ``flowtap`` extension."""

from typing import Any

from neutron.api.v2 import resource_helper
from neutron_lib.api import extensions

from flowtap.server.api import definition, policy_definition, tags


class Flowtap(extensions.APIExtensionDescriptor):
    api_definition = definition

    @classmethod
    def get_resources(cls) -> list[Any]:
        resources = []
        for api in (definition, policy_definition):
            collection = api.COLLECTION_NAME
            resources += resource_helper.build_resource_info(
                {collection: api.RESOURCE_NAME},
                {collection: definition.RESOURCE_ATTRIBUTE_MAP[collection]},
                definition.ALIAS,
                action_map=definition.ACTION_MAP,
                translate_name=True,
                # Neutron would look for many policies under "flowtap_policys".
                allow_bulk=api is definition,
            )
        return [*resources, tags.sub_resource()]
