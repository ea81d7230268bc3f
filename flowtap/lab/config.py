"""Write the configuration files of every service in a lab."""

import base64
import json
import os
import sysconfig
from pathlib import Path

from flowtap.lab import layout, neighbours, ovn, remote, users
from flowtap.lab.ini import write
from flowtap.lab.layout import Layout
from flowtap.lab.nova import config as nova_config
from flowtap.lab.options import Config, Options

MAX_QUEUE_LENGTH = 5000

_QUOTAS = (
    "network",
    "subnet",
    "port",
    "router",
    "floatingip",
    "security_group",
    "security_group_rule",
    "rbac_policy",
    "trunk",
)


def write_all(files: Layout, options: Options) -> None:
    _write_keystone(files)
    _write_rabbitmq(files)
    common = _common(options)
    beside = [neighbour.server for neighbour in neighbours.among(options.features)]
    if options.backend == "ovn":
        beside.append(ovn.server(options))
    # Under OVN, Neutron fails without this when a migrating port comes up.
    if options.backend == "ovn" or "nova" in options.features:
        beside.append(nova_config.neutron())
    server = _server(files, options)
    write(files.config("neutron"), common, server, *beside, options.config)
    write(files.config("ftc"), _policy_service(files))
    for n in options.numbers:
        ours = common, _node(files, options, n), _remote_switch(files, n)
        theirs = options.config, options.node_config.get(n, {})
        if options.backend == "ovn":
            write(
                files.config("agent", n), common, ours[-1], ovn.agent(files, n), *theirs
            )
            continue
        write(files.config("agent", n), *ours, _switch_agent(options, n), *theirs)
        # The L3 agent reads the same option, but has other extensions.
        for service, extensions in (("dhcp", ""), ("l3", "port_forwarding")):
            own = {"agent": {"extensions": extensions}}
            write(files.config(service, n), *ours, *theirs, own)


def _database(files: Layout, name: str) -> Config:
    url = files.database_url(name)
    return {"database": {"connection": url, "retry_interval": 1, "max_retries": -1}}


def _common(options: Options) -> Config:
    return {
        "DEFAULT": {
            "transport_url": layout.TRANSPORT_URL,
            "use_stderr": True,
            "graceful_shutdown_timeout": 5,
            "global_physnet_mtu": options.mtu,
        },
        "oslo_concurrency": {"lock_path": "/run/lock"},
    }


def _server(files: Layout, options: Options) -> Config:
    plugins = ["trunk", "qos"]
    # OVN's maintenance worker fails without its router plugin.
    if options.routed or options.backend == "ovn":
        plugins.append("ovn-router" if options.backend == "ovn" else "router")
    if options.routed:
        plugins.append("port_forwarding")
    for neighbour in neighbours.among(options.features):
        plugins += neighbour.plugins
    if "plugin" not in options.without:
        plugins.append("flowtap")
    paste = Path(sysconfig.get_path("data"), "etc/neutron/api-paste.ini")
    return {
        **_database(files, "neutron"),
        "DEFAULT": {
            "core_plugin": "ml2",
            "service_plugins": plugins,
            "api_paste_config": paste,
            "state_path": files.root,
            "rpc_workers": 1,
            "rpc_state_report_workers": 0,
            "notify_nova_on_port_status_changes": False,
            "notify_nova_on_port_data_changes": False,
            "dhcp_agent_notification": "dhcp" in options.features,
            "router_distributed": "dvr" in options.features,
        },
        "keystone_authtoken": {
            "www_authenticate_uri": layout.KEYSTONE_URL,
            "auth_url": layout.KEYSTONE_URL,
            "auth_type": "password",
            "username": "service",
            "password": layout.PASSWORD,
            "project_name": "service",
            "user_domain_id": "default",
            "project_domain_id": "default",
            "interface": "public",
            "service_type": "network",
        },
        # Without a limit, every write would wait for a broker that is down.
        "oslo_messaging_notifications": {"driver": "messagingv2", "retry": 0},
        "quotas": {f"quota_{name}": 100_000 for name in _QUOTAS},
        "flowtap": {
            "export_networks": "198.19.0.128/25",
            "sink_networks": "198.18.0.0/24",
        },
        "ml2": {
            "type_drivers": "vxlan,gre,vlan,flat",
            "project_network_types": "vxlan",
            "mechanism_drivers": "openvswitch,l2population",
            "extension_drivers": "port_security,qos",
        },
        "ml2_type_vxlan": {"vni_ranges": "1:1000"},
        "ml2_type_gre": {"tunnel_id_ranges": "2001:2100"},
        "ml2_type_vlan": {"network_vlan_ranges": f"{layout.VLAN_PHYSNET}:100:299"},
        "ml2_type_flat": {"flat_networks": layout.PHYSNETS},
    }


def _policy_service(files: Layout) -> Config:
    return {
        "DEFAULT": {"transport_url": layout.TRANSPORT_URL, "use_stderr": True},
        "service_auth": {"auth_type": "password", **users.credentials("service")},
        "coordination": {"backend_url": f"file://{files.root}/ftc?timeout=4"},
    }


def _node(files: Layout, options: Options, node: int) -> Config:
    mode = "legacy"
    if "dvr" in options.features:
        mode = "dvr_snat" if node == 1 else "dvr"
    return {
        "DEFAULT": {
            "host": layout.host_name(node),
            "state_path": files.node(node),
            "interface_driver": "openvswitch",
            "ovs_use_veth": options.datapath == "netdev",
            "agent_mode": mode,
            "enable_metadata_proxy": False,
        },
        "agent": {"root_helper": "env"},
        "ovs": {
            "datapath_type": options.datapath,
            "ovsdb_connection": f"unix:{files.node(node)}/db.sock",
            "ovsdb_timeout": 60,
        },
    }


def _remote_switch(files: Layout, node: int) -> Config:
    if not remote.is_used_by(files):
        return {}
    return {
        # An internal port would be in the QEMU guest, out of the agents' reach.
        "DEFAULT": {"ovs_use_veth": True},
        "ovs": {
            "of_listen_address": remote.outer_address(node),
            # An emulated switch can stall for seconds.
            "of_inactivity_probe": 300,
        },
        "flowtap": {"probe_misses": 8, "answer_address": remote.outer_address(node)},
    }


def _switch_agent(options: Options, node: int) -> Config:
    tunnels = node not in options.no_tunnels
    extensions = ["qos", *(n.extension for n in neighbours.among(options.features))]
    if "agent" not in options.without:
        extensions.append("flowtap")
    return {
        "agent": {
            "extensions": extensions,
            "tunnel_types": "vxlan,gre" if tunnels else "",
            "l2_population": tunnels,
            "enable_distributed_routing": "dvr" in options.features,
            "polling_interval": 1,
            # Until its monitor is back, Neutron's agent misses unplugged ports.
            "ovsdb_monitor_respawn_interval": 1,
        },
        "ovs": {
            "local_ip": layout.tunnel_address(node),
            "bridge_mappings": [f"{name}:br-{name}" for name in layout.PHYSNETS],
        },
        "securitygroup": {"firewall_driver": options.firewall_of(node)},
    }


def _write_keystone(files: Layout) -> None:
    keys = files.keystone / "keys"
    keys.mkdir(mode=0o700, parents=True)
    for name in ("0", "1"):
        (keys / name).write_bytes(base64.urlsafe_b64encode(os.urandom(32)))
    repository = {"key_repository": keys}
    write(
        files.keystone / "keystone.conf",
        _database(files, "keystone"),
        {
            "DEFAULT": {"transport_url": layout.TRANSPORT_URL, "use_stderr": True},
            "oslo_messaging_notifications": {"driver": "messagingv2", "retry": 0},
            "fernet_tokens": repository,
            "fernet_receipts": repository,
            "credential": repository,
            "identity": {"password_hash_rounds": 4},
            "token": {"expiration": 86400},
            "cache": {"enabled": True, "backend": "oslo_cache.dict"},
        },
    )


def _write_rabbitmq(files: Layout) -> None:
    home = files.rabbitmq
    home.mkdir(mode=0o700)
    everything = dict.fromkeys(("configure", "read", "write"), ".*")
    definitions = {
        "vhosts": [{"name": "/"}],
        "users": [{"name": "lab", "password": layout.PASSWORD, "tags": ""}],
        "permissions": [{"user": "lab", "vhost": "/", **everything}],
        # Notifications are queued even when nobody listens.
        "policies": [
            {
                "vhost": "/",
                "name": "bounded",
                "pattern": ".*",
                "apply-to": "queues",
                "priority": 0,
                "definition": {"max-length": MAX_QUEUE_LENGTH},
            }
        ],
    }
    (home / "definitions.json").write_text(json.dumps(definitions))
    (home / "plugins").write_text("[].\n")
    (home / "rabbitmq.conf").write_text(
        f"listeners.tcp.default = {layout.CONTROL_ADDRESS}:{layout.AMQP_PORT}\n"
        f"load_definitions = {home}/definitions.json\n"
        "disk_free_limit.absolute = 1MB\n"
    )
