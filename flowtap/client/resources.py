"""The REST API's resources, for openstacksdk."""

from openstack import resource
from openstack.network.v2 import _base


class FlowTap(_base.NetworkResource, _base.TagMixinNetwork):
    """A contract. Enumerations stay strings, as a newer cloud may add values."""

    resource_key = "flowtap"
    resources_key = "flowtaps"
    base_path = "/flowtaps"

    allow_create = True
    allow_fetch = True
    allow_commit = True
    allow_delete = True
    allow_list = True

    _query_mapping = resource.QueryParameters(
        "id",
        "name",
        "description",
        "project_id",
        "src_port_id",
        "dst_port_id",
        "flow",
        "action",
        "direction",
        "replies",
        "delivery",
        "vlan_id",
        "order",
        "failure_mode",
        "snaplen",
        "max_kbps",
        "provider",
        "owner",
        "admin_state_up",
        "status",
        "revision_number",
        "changed_since",
        "fields",
        "sort_key",
        "sort_dir",
        **_base.TagMixinNetwork._tag_query_parameters,
    )

    description = resource.Body("description")
    project_id = resource.Body("project_id")
    src_port_id = resource.Body("src_port_id")
    dst_port_id = resource.Body("dst_port_id")
    flow = resource.Body("flow")
    exclude = resource.Body("exclude", type=list)
    action = resource.Body("action")
    direction = resource.Body("direction")
    # These have no type: the SDK would turn "false" into True, or "ten" into 0,
    # where the server reads the one and refuses the other.
    replies = resource.Body("replies")
    delivery = resource.Body("delivery")
    vlan_id = resource.Body("vlan_id")
    order = resource.Body("order")
    failure_mode = resource.Body("failure_mode")
    snaplen = resource.Body("snaplen")
    max_kbps = resource.Body("max_kbps")
    provider = resource.Body("provider")
    owner = resource.Body("owner")
    admin_state_up = resource.Body("admin_state_up")
    status = resource.Body("status")
    status_detail = resource.Body("status_detail")
    created_at = resource.Body("created_at")
    updated_at = resource.Body("updated_at")


class FlowTapPolicy(_base.NetworkResource):
    """A stored policy, whose contracts have its id as their ``owner``."""

    resource_key = "flowtap_policy"
    resources_key = "flowtap_policies"
    base_path = "/flowtap-policies"

    allow_create = True
    allow_fetch = True
    allow_commit = True
    allow_delete = True
    allow_list = True

    _query_mapping = resource.QueryParameters(
        "id",
        "name",
        "description",
        "project_id",
        "mode",
        "status",
        "revision_number",
        "changed_since",
        "fields",
        "sort_key",
        "sort_dir",
    )

    description = resource.Body("description")
    project_id = resource.Body("project_id")
    text = resource.Body("text")
    mode = resource.Body("mode")
    status = resource.Body("status")
    status_detail = resource.Body("status_detail")
    uncovered = resource.Body("uncovered", type=list)
    created_at = resource.Body("created_at")
    updated_at = resource.Body("updated_at")
