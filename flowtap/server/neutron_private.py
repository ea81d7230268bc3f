"""All that the server uses of Neutron beyond neutron-lib.

Neutron may change any of this in any release. A name is imported when it is first
asked for, since Neutron loads some of our modules while its own are half made, and
tools such as ``neutron-db-manage`` must not load the API.
"""

import pkgutil
from collections.abc import Callable
from typing import Any

import pecan
from neutron_lib.api import faults

#: For each name that this module offers, where Neutron keeps it.
NAMES = {
    # The API
    "access": "neutron.policy",
    "append_api_extensions_path": "neutron.api.extensions:append_api_extensions_path",
    "build_resource_info": "neutron.api.v2.resource_helper:build_resource_info",
    "controllers": "neutron.pecan_wsgi.controllers.utils",
    "default_rules": "neutron.conf.policies.base",
    "PeriodicWorker": "neutron.worker:PeriodicWorker",
    "register_quota": "neutron.quota.resource_registry:register_resource",
    "TrackedResource": "neutron.quota.resource:TrackedResource",
    # Tables
    "AddressAssociation": "neutron.db.models.address_group:AddressAssociation",
    "Agent": "neutron.db.models.agent:Agent",
    "AllowedAddressPair": "neutron.db.models.allowed_address_pair:AllowedAddressPair",
    "ConntrackHelper": "neutron.db.models.conntrack_helper:ConntrackHelper",
    "FloatingIP": "neutron.db.models.l3:FloatingIP",
    "GroupBinding": "neutron.db.models.securitygroup:SecurityGroupPortBinding",
    "IPAllocation": "neutron.db.models_v2:IPAllocation",
    "IPAllocationPool": "neutron.db.models_v2:IPAllocationPool",
    "Network": "neutron.db.models_v2:Network",
    "PortBinding": "neutron.plugins.ml2.models:PortBinding",
    "PortBindingLevel": "neutron.plugins.ml2.models:PortBindingLevel",
    "ExternalNetwork": "neutron.db.models.external_net:ExternalNetwork",
    "PortForwarding": "neutron.db.models.port_forwarding:PortForwarding",
    "PortRow": "neutron.db.models_v2:Port",
    "PortSecurityBinding": "neutron.db.port_security.models:PortSecurityBinding",
    "Router": "neutron.db.models.l3:Router",
    "RouterPort": "neutron.db.models.l3:RouterPort",
    "SecurityGroup": "neutron.db.models.securitygroup:SecurityGroup",
    "SecurityGroupRule": "neutron.db.models.securitygroup:SecurityGroupRule",
    "Subnet": "neutron.db.models_v2:Subnet",
    "SubnetPool": "neutron.db.models_v2:SubnetPool",
    "SubnetPoolRBAC": "neutron.db.rbac_db_models:SubnetPoolRBAC",
    "SubnetRoute": "neutron.db.models_v2:SubnetRoute",
    "SubPort": "neutron.services.trunk.models:SubPort",
    "Tag": "neutron.db.models.tag:Tag",
    "Trunk": "neutron.services.trunk.models:Trunk",
    # Migrations and upgrade checks
    "DBConnection": "neutron.db.migration.connection:DBConnection",
    "get_metadata": "neutron.db.migration.models.head:get_metadata",
    "process_revision_directives": (
        "neutron.db.migration.autogen:process_revision_directives"
    ),
    "register_ml2_options": "neutron.conf.plugins.ml2.config:register_ml2_plugin_opts",
    # For the functions below
    "_nova_notifier": "neutron.notifiers.nova:Notifier.get_instance",
    "_Resource": "neutron.api.v2.resource:Resource",
    "_ResourceExtension": "neutron.api.extensions:ResourceExtension",
    "_ResourceInfo": "neutron.extensions.tagging:ResourceInfo",
    "_TaggingController": "neutron.extensions.tagging:TaggingController",
    "_overridden": "neutron.extensions.tagging:TaggingController._get_resource_info",
    "_tag_models": "neutron.objects.tag:resource_model_map",
    "_tag_plugin_models": "neutron.services.tag.tag_plugin:resource_model_map",
    "_register_tag_hooks": "neutron.objects.tag:register_tag_hooks",
}
#: Where Neutron's controllers leave the ids in a request's path.
PATH_IDS = "uri_identifiers"


def __getattr__(name: str) -> Any:
    if name not in NAMES:
        raise AttributeError(name)
    try:
        return pkgutil.resolve_name(NAMES[name])
    except (ImportError, AttributeError) as error:
        raise ImportError(
            f"FlowTap needs {NAMES[name]}, which this Neutron does not offer "
            f"({error}). Install a release of FlowTap that supports this Neutron."
        ) from error


_get = __getattr__


def request_context() -> Any:
    return pecan.request.context["neutron_context"]


def path_id(resource: str) -> str:
    """The id by which the request's path names this resource."""
    return str(pecan.request.context[PATH_IDS][f"{resource}_id"])


def notify_nova(event: dict[str, str]) -> None:
    """Add one of Nova's external events to Neutron's next batch."""
    _get("_nova_notifier")().batch_notifier.queue_event(event)


def tags_resource(
    collection: str,
    resource: str,
    model: type,
    target: Callable[[Any, str, list[str]], dict[str, Any]],
) -> Any:
    """The ``tags`` sub-resource, for a resource that is not Neutron's own.

    Neutron's controller finds objects through a table in a module that its extension
    loader executes privately, so another project cannot add to it. ``target`` takes
    its place: given the context, an id and the tags, it says what access is checked on.
    """

    class Controller(_get("_TaggingController")):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.supported_resources = {collection: resource}

        def _get_resource_info(
            self, context: Any, kwargs: dict[str, str], tags: list[str] | None = None
        ) -> Any:
            found = target(context, kwargs[f"{resource}_id"], tags or [])
            return _get("_ResourceInfo")(found["project_id"], collection, found)

    _get("_overridden")  # If it were gone, ours would never be called.
    # These tables were filled on import, which may have come before our model's.
    _get("_tag_plugin_models")[collection] = _get("_tag_models")[collection] = model
    _get("_register_tag_hooks")()
    statuses = {"index": 200, "show": 204, "update": 201, "update_all": 200}
    statuses |= {"delete": 204, "delete_all": 204}
    return _get("_ResourceExtension")(
        "tags",
        _get("_Resource")(Controller(), faults.FAULT_MAP, action_status=statuses),
        {"member_name": resource, "collection_name": collection},
        collection_methods={"delete_all": "DELETE", "update_all": "PUT"},
    )
