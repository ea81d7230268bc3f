"""The datasource tables and their columns.

Policies and snapshots rely on the order of the columns: never change it.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping

from ftc.language.values import Row

_COLUMNS = {
    "neutronv2:networks": "id tenant_id name status admin_state_up shared",
    "neutronv2:ports": (
        "id tenant_id name network_id mac_address admin_state_up status device_id "
        "device_owner"
    ),
    "neutronv2:fixed_ips": "port_id ip_address subnet_id",
    "neutronv2:security_group_port_bindings": "port_id security_group_id",
    "neutronv2:subnets": (
        "id tenant_id name network_id ip_version cidr gateway_ip enable_dhcp "
        "ipv6_ra_mode ipv6_address_mode"
    ),
    "neutronv2:allocation_pools": "subnet_id start end",
    "neutronv2:dns_nameservers": "subnet_id dns_nameserver",
    "neutronv2:host_routes": "subnet_id destination nexthop",
    "neutronv2:routers": "id tenant_id status admin_state_up name distributed",
    "neutronv2:external_gateway_infos": "router_id network_id enable_snat",
    "neutronv2:external_fixed_ips": "router_id subnet_id ip_address",
    "neutronv2:security_groups": "id tenant_id name description",
    "neutronv2:security_group_rules": (
        "security_group_id id tenant_id remote_group_id direction ethertype protocol "
        "port_range_min port_range_max remote_ip_prefix"
    ),
    "neutronv2:floating_ips": (
        "id router_id tenant_id floating_network_id fixed_ip_address "
        "floating_ip_address port_id status"
    ),
    "nova:servers": (
        "id name host_id status tenant_id user_id image_id flavor_id zone host_name "
        "created_at"
    ),
    "nova:servers.addresses": (
        "server_id network_name address version mac_address address_type"
    ),
    "nova:tags": "server_id tag",
    "nova:flavors": "id name vcpus ram disk ephemeral rxtx_factor",
    "nova:services": (
        "service_id binary host zone status state updated_at disabled_reason"
    ),
    "nova:hypervisors": "hypervisor_hostname id state status",
    "nova:availability_zones": "zone state",
    "keystonev3:projects": "enabled description name domain_id id",
    "flowtap:port_tags": "port_id tag",
    "flowtap:port_hosts": "port_id host",
    "flowtap:monitors": "id name project_id shared",
    "flowtap:monitor_settings": "monitor_id mode delivery selection",
    "flowtap:monitor_capabilities": "monitor_id capability",
    "flowtap:member_load": (
        "monitor_id member_id port_id host admin_state_up health cpu "
        "packets_per_second bits_per_second drops_per_second"
    ),
    "kubernetes:pods": "uid namespace name node ip",
    "kubernetes:pod_ips": "uid ip",
    "kubernetes:pod_labels": "uid key value",
    "kubernetes:pod_service_accounts": "uid namespace name",
    "kubernetes:namespace_labels": "namespace key value",
    "kubernetes:nodes": "name",
    "kubernetes:node_ips": "node ip type",
    "kubernetes:node_labels": "node key value",
    "kubernetes:services": "namespace name type",
    "kubernetes:service_ips": "namespace service ip",
    "kubernetes:service_pods": "namespace service uid",
    "kubernetes:endpoints": "namespace service ip port protocol",
}
TABLES = {table: tuple(columns.split()) for table, columns in _COLUMNS.items()}
DATASOURCES = frozenset(table.partition(":")[0] for table in TABLES)

PORTS = "neutronv2:ports"
FIXED_IPS = "neutronv2:fixed_ips"
NAME_SERVERS = "neutronv2:dns_nameservers"
PORT_TAGS = "flowtap:port_tags"
PORT_HOSTS = "flowtap:port_hosts"
MONITORS = "flowtap:monitors"
MONITOR_SETTINGS = "flowtap:monitor_settings"
MONITOR_CAPABILITIES = "flowtap:monitor_capabilities"
MEMBER_LOAD = "flowtap:member_load"
PODS = "kubernetes:pods"
POD_IPS = "kubernetes:pod_ips"

CLUSTER = "kubernetes"
CLUSTER_TABLES = frozenset(t for t in TABLES if t.startswith(f"{CLUSTER}:"))
# They tell a pod's uid from a port's id, and give its addresses.
POD_TABLES = frozenset({PODS, POD_IPS})

# Their first column is a port's id, and all that they say comes with that port.
PORT_TABLES = frozenset(
    {PORTS, FIXED_IPS, PORT_TAGS, "neutronv2:security_group_port_bindings"}
)
DHCP_OWNER = "network:dhcp"
# They tell a monitor's id from a port's, so a plan reads them if the policy does not.
MONITOR_TABLES = frozenset({MONITORS, MONITOR_SETTINGS, MONITOR_CAPABILITIES})
# What flowtap:protect reads to find addresses and its monitor.
SERVICE_TABLES = frozenset({PORTS, FIXED_IPS, NAME_SERVERS})
PROTECT_TABLES = SERVICE_TABLES | {MONITORS}
# What stands for those where there is only a cluster.
NO_CLOUD: Mapping[str, Collection[Row]] = dict.fromkeys(PROTECT_TABLES, ())

BOOLEAN_COLUMNS = frozenset(
    {"admin_state_up", "shared", "enable_dhcp", "distributed", "enable_snat", "enabled"}
)

# What a project's member cannot read through the APIs.
ADMIN_TABLES = frozenset({PORT_HOSTS, MEMBER_LOAD, "nova:services", "nova:hypervisors"})
ADMIN_COLUMNS = {"nova:servers": "host_name", "neutronv2:routers": "distributed"}


def pod_titles(facts: Mapping[str, Collection[Row]]) -> dict[str, str]:
    """By uid, each pod's ``NAMESPACE/NAME``."""
    return {str(row[0]): f"{row[1]}/{row[2]}" for row in facts.get(PODS, ())}


def tags_by_port(facts: Mapping[str, Collection[Row]]) -> dict[str, tuple[str, ...]]:
    found = defaultdict(set)
    for port, tag in facts.get(PORT_TAGS, ()):
        found[str(port)].add(str(tag))
    return {port: tuple(sorted(tags)) for port, tags in found.items()}
