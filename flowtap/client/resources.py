"""The REST API's resources, for openstacksdk.

Enumerations stay strings, as a newer cloud may add values. Numbers and switches have
no type: the SDK would turn "false" into True, or "ten" into 0, where the server reads
the one and refuses the other.
"""

import functools
from collections.abc import Mapping
from typing import Any, ClassVar

from openstack import resource
from openstack.network.v2 import _base
from openstack.resource import Body

from flowtap.model.contract import TERMS

_OF_PODS = "pod", "pod_uid", "pod_service"
_LISTING = ("id", "fields", "sort_key", "sort_dir")
_STANDARD = ("name", "description", "project_id", "revision_number", "changed_since")


class Resource(_base.NetworkResource):
    noun: ClassVar[str]
    plural: ClassVar[str]

    allow_create = True
    allow_fetch = True
    allow_commit = True
    allow_delete = True
    allow_list = True

    project_id = Body("project_id")

    @property
    def label(self) -> str:
        """How a message names it."""
        return f"{self.noun} {f'{self.name} ({self.id})' if self.name else self.id}"

    # For each resource that it makes, the SDK would search the class for its fields a
    # dozen times, and compare each attribute with each field. The overrides below give
    # the same answers in a sixth of the time.

    @classmethod
    def _attributes_iterator(cls, *args: Any, **kwargs: Any) -> Any:
        return iter(cls._components(*args, **kwargs))

    @classmethod
    @functools.cache
    def _components(cls, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        return tuple(super()._attributes_iterator(*args, **kwargs))

    @classmethod
    @functools.cache
    def _get_mapping(cls, component: Any) -> Any:
        return super()._get_mapping(component)

    def _consume_attrs(self, mapping: Any, attrs: Any) -> dict[str, Any]:
        plain = [name for name in attrs if mapping.get(name) == name]
        taken = {name: attrs.pop(name) for name in plain}
        return taken | super()._consume_attrs(mapping, attrs)


class _Standard(Resource):
    """Has Neutron's standard attributes."""

    description = Body("description")
    created_at = Body("created_at")
    updated_at = Body("updated_at")


class FlowTap(_Standard, _base.TagMixinNetwork):
    """A contract. It also has each field of `Terms`."""

    noun, plural = "flowtap", "flowtaps"
    resource_key = "flowtap"
    resources_key = "flowtaps"
    base_path = "/flowtaps"

    _query_mapping = resource.QueryParameters(
        *_LISTING,
        *_STANDARD,
        "src_port_id",
        "dst_port_id",
        "monitor_id",
        "member_id",
        *(name for name, term in TERMS.items() if term.kind is not tuple),
        "vlan_id",
        "owner",
        "admin_state_up",
        "status",
        **_base.TagMixinNetwork._tag_query_parameters,
    )

    src_port_id = Body("src_port_id")
    dst_port_id = Body("dst_port_id")
    monitor_id = Body("monitor_id")
    member_id = Body("member_id")
    rules = Body("rules")
    #: Only if ``fields`` asks for it.
    rules_as_written = Body("rules_as_written")
    vlan_id = Body("vlan_id")
    owner = Body("owner")
    admin_state_up = Body("admin_state_up")
    status = Body("status")
    status_detail = Body("status_detail")
    origin = Body("origin")
    expires_at = Body("expires_at")
    #: Only in a request.
    expires_in = Body("expires_in")
    #: Only in an update.
    together_with = Body("together_with")


for _name, _term in TERMS.items():
    setattr(FlowTap, _name, Body(_name, type=list if _term.kind is tuple else None))


class FlowTapAddressBook(Resource):
    """The addresses of the services that one owner's contracts name in their rules."""

    noun, plural = "address book", "address books"
    resource_key = "flowtap_address_book"
    resources_key = "flowtap_address_books"
    base_path = "/flowtap-address-books"

    _query_mapping = resource.QueryParameters(*_LISTING, "project_id", "owner")

    owner = Body("owner")
    sets = Body("sets")
    revision = Body("revision")
    status = Body("status")


class FlowTapMonitor(_Standard):
    """A pool of appliances that contracts send to."""

    noun, plural = "monitor", "monitors"
    resource_key = "flowtap_monitor"
    resources_key = "flowtap_monitors"
    base_path = "/flowtap-monitors"

    _query_mapping = resource.QueryParameters(
        *_LISTING, *_STANDARD, "mode", "shared", "delivery", "selection"
    )

    mode = Body("mode")
    shared = Body("shared")
    delivery = Body("delivery")
    selection = Body("selection")
    capabilities = Body("capabilities")


class FlowTapMember(Resource):
    """One appliance of a monitor: a port, or a ``remote`` sensor."""

    noun, plural = "member", "members"
    resource_key = "member"
    resources_key = "members"
    base_path = "/flowtap-monitors/%(monitor_id)s/members"

    _query_mapping = resource.QueryParameters(
        *_LISTING,
        "name",
        "port_id",
        "return_port_id",
        "remote",
        "weight",
        "admin_state_up",
    )

    monitor_id = resource.URI("monitor_id")
    port_id = Body("port_id")
    return_port_id = Body("return_port_id")
    remote = Body("remote")
    weight = Body("weight")
    admin_state_up = Body("admin_state_up")
    host = Body("host")
    health = Body("health")
    health_detail = Body("health_detail")
    sources = Body("sources")
    load = Body("load")


class FlowTapPolicy(_Standard):
    """A stored policy, whose contracts have its id as their ``owner``."""

    noun, plural = "policy", "policies"
    resource_key = "flowtap_policy"
    resources_key = "flowtap_policies"
    base_path = "/flowtap-policies"

    _query_mapping = resource.QueryParameters(*_LISTING, *_STANDARD, "mode", "status")

    text = Body("text")
    mode = Body("mode")
    status = Body("status")
    status_detail = Body("status_detail")
    uncovered = Body("uncovered", type=list)


class FlowTapAlert(Resource):
    """Something that a monitor blocked or logged, with its repeats."""

    noun, plural = "alert", "alerts"
    resource_key = "flowtap_alert"
    resources_key = "flowtap_alerts"
    base_path = "/flowtap-alerts"

    allow_commit = False

    _query_mapping = resource.QueryParameters(
        *_LISTING,
        "project_id",
        "since_seq",
        "seen_since",
        "monitor_id",
        "port_id",
        *_OF_PODS,
        "node",
        "severity",
        "rule",
        "verdict",
        "protocol",
        "src_ip",
        "src_port",
        "dst_ip",
        "dst_port",
        "src_service",
        "dst_service",
        "service",
        "community_id",
    )

    seq = Body("seq")
    count = Body("count")
    first_seen = Body("first_seen")
    last_seen = Body("last_seen")
    monitor_id = Body("monitor_id")
    member_id = Body("member_id")
    vlan_id = Body("vlan_id")
    port_id = Body("port_id")
    peer_port_id = Body("peer_port_id")
    pod = Body("pod")
    pod_uid = Body("pod_uid")
    pod_service = Body("pod_service")
    node = Body("node")
    severity = Body("severity")
    rule = Body("rule")
    verdict = Body("verdict")
    protocol = Body("protocol")
    src_ip = Body("src_ip")
    src_port = Body("src_port")
    dst_ip = Body("dst_ip")
    dst_port = Body("dst_port")
    src_service = Body("src_service")
    dst_service = Body("dst_service")
    request = Body("request")
    community_id = Body("community_id")
    detail = Body("detail")

    @property
    def source(self) -> str:
        """The service, or the address where the rules give it no name."""
        return str(self.src_service or self.src_ip or "")

    @property
    def destination(self) -> str:
        """As `source`, with the port."""
        host = self.dst_service or self.dst_ip or ""
        if self.dst_port is None:
            return str(host)
        return f"[{host}]:{self.dst_port}" if ":" in host else f"{host}:{self.dst_port}"

    @classmethod
    def _get_next_link(
        cls, uri: str, response: Any, data: Any, marker: Any, limit: Any, total: int
    ) -> Any:
        # Follow only the server's own links, which page by seq. After the last one the
        # SDK would page by an alert's id, and a repeat moves that alert past unread
        # ones.
        return super()._get_next_link(uri, response, data, marker, None, total)


class FlowTapLink(Resource):
    """The connections from one address to one server's port, at a port or a pod."""

    noun, plural = "link", "links"
    resource_key = "flowtap_link"
    resources_key = "flowtap_links"
    base_path = "/flowtap-links"

    allow_create = False
    allow_commit = False
    allow_delete = False

    _query_mapping = resource.QueryParameters(
        *_LISTING,
        "project_id",
        "seen_since",
        "port_id",
        *_OF_PODS,
        "provider",
        "src_ip",
        "dst_ip",
        "protocol",
        "dst_port",
        "answered",
    )

    port_id = Body("port_id")
    pod = Body("pod")
    pod_uid = Body("pod_uid")
    pod_service = Body("pod_service")
    provider = Body("provider")
    src_ip = Body("src_ip")
    dst_ip = Body("dst_ip")
    src_service = Body("src_service")
    dst_service = Body("dst_service")
    protocol = Body("protocol")
    dst_port = Body("dst_port")
    answered = Body("answered")
    count = Body("count")
    first_seen = Body("first_seen")
    last_seen = Body("last_seen")


class FlowTapSink(Resource):
    """Where a project's alerts are sent."""

    noun, plural = "sink", "sinks"
    resource_key = "flowtap_sink"
    resources_key = "flowtap_sinks"
    base_path = "/flowtap-sinks"

    _query_mapping = resource.QueryParameters(*_LISTING, "project_id", "name", "status")

    url = Body("url")
    severity = Body("severity")
    status = Body("status")
    status_detail = Body("status_detail")
    delivered_seq = Body("delivered_seq")

    @property
    def is_webhook(self) -> bool:
        """False for a reader, who does not see the URL."""
        return (self.url or "").lower().startswith("http")


class FlowTapEdge(Resource):
    """The firewall in front of an external network."""

    noun, plural = "edge", "edges"
    resource_key = "flowtap_edge"
    resources_key = "flowtap_edges"
    base_path = "/flowtap-edges"

    _query_mapping = resource.QueryParameters(*_LISTING, "name", "network_id", "mode")

    network_id = Body("network_id")
    mode = Body("mode")
    failure_mode = Body("failure_mode")
    status = Body("status")
    status_detail = Body("status_detail")


class FlowTapShard(Resource):
    """A machine that serves an edge."""

    noun, plural = "shard", "shards"
    resource_key = "flowtap_edge_shard"
    resources_key = "flowtap_edge_shards"
    base_path = "/flowtap-edge-shards"

    _query_mapping = resource.QueryParameters(*_LISTING, "edge_id", "host", "drained")

    edge_id = Body("edge_id")
    host = Body("host")
    drained = Body("drained")
    status = Body("status")
    addresses = Body("addresses")
    packets = Body("packets")
    seen_at = Body("seen_at")


class FlowTapEdgeAddress(Resource):
    """A public address that an edge guards."""

    noun, plural = "address", "addresses"
    resource_key = "flowtap_edge_address"
    resources_key = "flowtap_edge_addresses"
    base_path = "/flowtap-edge-addresses"

    _query_mapping = resource.QueryParameters(
        "sort_key", "sort_dir", "address", "project_id", "source", "protocol", "port"
    )

    address = Body("address")
    port_id = Body("port_id")
    edge_id = Body("edge_id")
    mode = Body("mode")
    status = Body("status")
    rules = Body("rules")
    denied = Body("denied")
    last_denied_at = Body("last_denied_at")
    denials = Body("denials")
    trace = Body("trace")

    @staticmethod
    def words(item: Mapping[str, Any]) -> str:
        """For one of its ``rules`` or ``denials``."""
        sources = ", ".join(item.get("sources") or [item["source"]])
        origin = item.get("origin") and f"({item['origin']})"
        parts = (
            item.get("action"),
            item["protocol"],
            item["ports"],
            "from",
            sources,
            origin,
        )
        return " ".join(filter(None, parts))


class FlowTapLogQuery(Resource):
    """A search of a monitor's logs, and the page that it has found."""

    noun, plural = "log query", "log queries"
    resource_key = "flowtap_log_query"
    resources_key = "flowtap_log_queries"
    base_path = "/flowtap-log-queries"

    monitor_id = Body("monitor_id")
    logs = Body("logs")
    since = Body("since")
    until = Body("until")
    address = Body("address")
    where = Body("where")
    limit = Body("limit")
    marker = Body("marker")
    status = Body("status")
    records = Body("records")
    next = Body("next")
    silent_members = Body("silent_members")
