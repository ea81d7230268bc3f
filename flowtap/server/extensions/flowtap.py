"""The routes of the ``flowtap`` extension."""

from typing import Any

from neutron_lib.api import attributes, extensions
from neutron_lib.plugins import directory

from flowtap import edge_sync, sync
from flowtap.server import agent_calls, definition
from flowtap.server.alerts import definition as alert_definition
from flowtap.server.api.routes import beneath, fetched, posted
from flowtap.server.contracts import definition as contract_definition
from flowtap.server.contracts import tags
from flowtap.server.monitors import definition as monitor_definition
from flowtap.server.neutron_private import build_resource_info
from flowtap.server.pods import calls as pod_calls
from flowtap.server.policies import marks
from flowtap.server.policies import routes as service_routes


class Flowtap(extensions.APIExtensionDescriptor):
    api_definition = definition

    @classmethod
    def get_resources(cls) -> list[Any]:
        resources = []
        # Without this, each worker would leave out tenant_id until its first create or
        # list.
        for attribute_map in (
            *definition.RESOURCE_ATTRIBUTE_MAP.values(),
            monitor_definition.MEMBER_ATTRIBUTES,
        ):
            attributes.populate_project_info(attribute_map)
        for api in definition.RESOURCES:
            collection = api.COLLECTION_NAME
            resources += build_resource_info(
                {collection: api.RESOURCE_NAME},
                {collection: api.ATTRIBUTES},
                definition.ALIAS,
                action_map=definition.ACTION_MAP,
                translate_name=True,
                # Neutron would look for many policies under "flowtap_policys".
                allow_bulk=api in (contract_definition, alert_definition),
            )
        parent = {
            "collection_name": monitor_definition.COLLECTION_NAME.replace("_", "-"),
            "member_name": monitor_definition.RESOURCE_NAME,
        }
        members = {"parent": parent, "parameters": monitor_definition.MEMBER_ATTRIBUTES}
        resources += build_resource_info(
            {monitor_definition.MEMBERS: monitor_definition.MEMBER},
            {monitor_definition.MEMBERS: members},
            definition.ALIAS,
        )
        return [*resources, tags.sub_resource()]

    @classmethod
    def get_pecan_resources(cls) -> list[Any]:
        plugin = directory.get_plugin(definition.ALIAS)
        member = monitor_definition.RESOURCE_NAME, monitor_definition.MEMBER
        # None is a bulk create, each of which Neutron would put on the message bus.
        routes: list[tuple[Any, ...]] = [
            (member, "report", "PUT", plugin.report_member),
            (member, "links", "POST", plugin.report_links),
            (member, "log-pages", "POST", plugin.exchange_log_pages),
            (
                member,
                "assignments",
                "GET",
                plugin.member_assignments,
                ("version", "books"),
            ),
            (["flowtap"], "frames", "POST", plugin.captured_frames),
            (["flowtap_policy"], "history", "GET", plugin.policy_history, ["version"]),
            (["flowtap_sink"], "secret", "GET", plugin.sink_secret),
            (["flowtap_edge"], "export", "POST", plugin.export_edge),
        ]
        return [
            *(beneath(plugin, *route) for route in routes),
            service_routes.resource(plugin),
            posted(plugin, sync.API_PATH, agent_calls.answer),
            posted(plugin, edge_sync.API_PATH, plugin.hear_shard),
            posted(plugin, "flowtap-pod-reports", pod_calls.report),
            fetched(plugin, "flowtap-marks", marks.of_caller),
        ]
