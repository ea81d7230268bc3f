"""The server's configuration options."""

import ipaddress
from typing import Any

from oslo_config import cfg, types


class _Network(types.String):
    def __call__(self, value: Any) -> Any:
        return ipaddress.ip_network(str(value).strip())


OPTIONS: list[cfg.Opt] = [
    cfg.IntOpt(
        "node_down_time",
        default=15,
        min=5,
        help="Seconds without a check-in after which the contracts of a node are "
        "shown as DOWN. Agents check in every 3 seconds by default.",
    ),
    cfg.IntOpt(
        "sweep_interval",
        default=2,
        min=1,
        help="Seconds between the searches that neutron-periodic-workers makes "
        "for silent nodes and for changes to ports that raised no event.",
    ),
    cfg.IntOpt(
        "alerts_per_project",
        default=1000,
        min=1,
        help="Number of alerts kept for a project. Beyond it, the oldest go from "
        "the largest crowd of like alerts, those of lower severity first. Its pods "
        "may have as many again.",
    ),
    cfg.IntOpt(
        "alert_days",
        default=90,
        min=0,
        max=36500,
        help="Days after which an alert that has not been repeated is deleted. 0 "
        "means never.",
    ),
    cfg.IntOpt(
        "links_per_project",
        default=5000,
        min=1,
        help="Number of links kept for a project. Beyond it, the project's port "
        "with the most links loses those that look like a scan or a crowd. Its pods "
        "may have as many again.",
    ),
    cfg.IntOpt(
        "link_days",
        default=30,
        min=1,
        max=36500,
        help="Days after which a link that has not been seen again is deleted.",
    ),
    cfg.IntOpt(
        "captures_per_project",
        default=4,
        min=0,
        help="Number of captures that a project may run at a time.",
    ),
    cfg.IntOpt(
        "capture_seconds",
        default=3600,
        min=1,
        help="The longest that a capture may run.",
    ),
    cfg.IntOpt(
        "capture_megabytes",
        default=256,
        min=1,
        help="The size at which a capture ends. Its frames pass through the broker "
        "and the database.",
    ),
    cfg.ListOpt(
        "sink_networks",
        item_type=_Network(),
        default=[],
        help="The networks that sinks may reach from this server. If empty, those are "
        "the public addresses. The cloud's own addresses, loopback and link-local ones "
        "are allowed only by an entry that lies within them.",
    ),
    cfg.StrOpt(
        "sink_ca_file",
        help="Certificate authorities that sinks may use, besides the system's.",
    ),
    cfg.ListOpt(
        "export_networks",
        item_type=_Network(),
        default=[],
        help="The IPv4 networks of the sensors to which any project may have the nodes "
        "send copies. If empty, there are none. List no network that has an address of "
        "the cloud's own machines. The nodes' tunnel addresses, and loopback, "
        "link-local and multicast ones, are always refused.",
    ),
    cfg.StrOpt(
        "keystone_exchange",
        default="keystone",
        help="The exchange of Keystone's notifications.",
    ),
    cfg.StrOpt(
        "keystone_topic",
        default="notifications",
        help="The topic of Keystone's notifications, by which the alerts, links "
        "and sinks of a deleted project are deleted. "
        "If empty, they stay until they expire.",
    ),
]

QUOTA_OPTIONS: list[cfg.Opt] = [
    cfg.IntOpt(
        "quota_flowtap",
        default=1000,
        help="Number of FlowTap contracts allowed per project. A negative value "
        "means unlimited. Provider contracts are not counted.",
    ),
    cfg.IntOpt(
        "quota_flowtap_monitor",
        default=10,
        help="Number of FlowTap monitors allowed per project. A negative value "
        "means unlimited.",
    ),
    cfg.IntOpt(
        "quota_flowtap_policy",
        default=20,
        help="Number of FlowTap policies allowed per project. A negative value "
        "means unlimited.",
    ),
    cfg.IntOpt(
        "quota_flowtap_sink",
        default=5,
        help="Number of FlowTap sinks allowed per project. A negative value means "
        "unlimited.",
    ),
]


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    return [("flowtap", OPTIONS), ("quotas", QUOTA_OPTIONS)]


def register() -> None:
    cfg.CONF.register_opts(OPTIONS, "flowtap")
    cfg.CONF.register_opts(QUOTA_OPTIONS, "QUOTAS")
