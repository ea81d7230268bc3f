"""The daemon's configuration options."""

import os

import psutil
from keystoneauth1 import loading
from oslo_config import cfg

from flowtap.model.monitor import Mode

AUTH_GROUP = "service_auth"
MEGABYTE = 2**20

MEMBER_OPTIONS: list[cfg.Opt] = [
    cfg.StrOpt("monitor", required=True, help="The name or id of the monitor to join."),
    cfg.StrOpt(
        "interface", required=True, help="The network interface that frames arrive at."
    ),
    cfg.StrOpt(
        "pods_socket",
        help="To serve pods, the socket of the node's flowtap-pods, which is normally "
        "/run/flowtap-pods/members/socket. That daemon then takes Neutron's place, "
        "and makes the interface.",
    ),
    cfg.StrOpt(
        "mode",
        choices=[mode.value for mode in Mode],
        help="With pods_socket, whether the monitor hands frames back or gets copies.",
    ),
    cfg.StrOpt(
        "return_interface",
        help="The interface that an inline member hands frames back on, if not the "
        "same one.",
    ),
    cfg.StrOpt(
        "port_id",
        help="The Neutron port of the interface. By default it is looked up by MAC "
        "address in the network_data files.",
    ),
    cfg.StrOpt("return_port_id", help="The same for the return interface."),
    cfg.ListOpt(
        "network_data",
        default=[
            "/run/cloud-init/instance-data.json",
            "/mnt/config/openstack/latest/network_data.json",
        ],
        help="Files that list this VM's ports: cloud-init's instance data, or "
        "network_data.json on a mounted config drive.",
    ),
    cfg.StrOpt("name", help="The name of a new member. The default is the host name."),
    cfg.IntOpt("weight", default=1, min=1, max=256, help="The weight of a new member."),
    cfg.FloatOpt(
        "poll_interval",
        default=1.0,
        min=0.1,
        max=10,
        help="Seconds between requests to Neutron for the member's assignments.",
    ),
    cfg.FloatOpt(
        "report_interval",
        default=5.0,
        min=1,
        max=30,
        help="Seconds between reports of load, each of which covers that time.",
    ),
    cfg.FloatOpt(
        "link_interval",
        default=10.0,
        min=0,
        max=3600,
        help="Seconds between reports of who talked to whom, from which the service "
        "graph is drawn. 0 turns them off.",
    ),
    cfg.StrOpt(
        "key_directory",
        default="/etc/flowtap-monitor/keys",
        help="Holds PROJECT_ID/NAME.pem for each key that a policy calls file:NAME.",
    ),
    cfg.StrOpt(
        "state_directory",
        default="/var/lib/flowtap-monitor",
        help="Holds the last assignments, and the engine's working directory.",
    ),
]

ENGINE_OPTIONS: list[cfg.Opt] = [
    cfg.StrOpt(
        "name",
        choices=["zeek", "suricata", "none"],
        help="The engine that reads and logs the traffic. An inline member also runs "
        "the gate, which enforces the rules; with none it runs only that. The default "
        "is zeek, but none on an inline member where Zeek is not installed.",
    ),
    cfg.StrOpt("program", help="The engine's executable, if it is not on PATH."),
    cfg.ListOpt(
        "zeek_scripts",
        default=[],
        help="More scripts for Zeek: absolute paths, or names as @load takes them.",
    ),
    cfg.IntOpt(
        "zeek_workers",
        default=1,
        min=1,
        max=64,
        help="How many gates share an inline member's ports. With Zeek, each has its "
        "own and can use two cores.",
    ),
    cfg.MultiStrOpt(
        "inspector",
        default=[],
        help="An inspector that policies may name on an inline member: waf, patterns "
        "FILE, or NAME=MODULE:CLASS with its arguments. It may be repeated.",
    ),
    cfg.ListOpt(
        "suricata_rules", default=[], help="Absolute paths of Suricata's rule files."
    ),
    cfg.StrOpt(
        "suricata_config",
        default="/etc/suricata/suricata.yaml",
        help="The configuration to start from. Its capture settings, outputs and "
        "rule files are replaced.",
    ),
    cfg.IntOpt(
        "suricata_threads", default=1, min=1, max=64, help="Suricata's worker threads."
    ),
    cfg.IntOpt(
        "buffer_mb",
        default=16,
        min=1,
        max=1024,
        help="The capture buffer of Suricata and of passive Zeek. A larger one takes "
        "longer bursts, and shows overload later.",
    ),
    cfg.FloatOpt(
        "cpu_limit",
        default=0.9 * len(os.sched_getaffinity(0)),
        sample_default="<nine tenths of the cores>",
        min=0,
        help="How many cores the engine may use, such as 0.5, or 0 for no limit. The "
        "gate shares this limit and the next with its Zeek; beside Suricata, each of "
        "the two has them.",
    ),
    cfg.IntOpt(
        "memory_limit_mb",
        default=psutil.virtual_memory().total * 3 // 4 >> 20,
        sample_default="<three quarters of the memory>",
        min=0,
        help="The memory beyond which the engine is killed, and then restarted, or 0 "
        "for no limit.",
    ),
    cfg.BoolOpt(
        "isolate",
        default=True,
        help="Run the engine in its own namespaces: with no network, no sight of "
        "other processes, of the configuration or of the projects' logs, and no "
        "privilege but to capture. The gate also keeps those to load BPF programs.",
    ),
    cfg.FloatOpt(
        "hang_timeout",
        default=10.0,
        min=2,
        help="Seconds without progress after which the engine is restarted. One that "
        "is using its processor gets six times as long.",
    ),
    cfg.FloatOpt(
        "start_timeout",
        default=300.0,
        min=1,
        help="Seconds that the engine may take to load its scripts or rules.",
    ),
    cfg.FloatOpt(
        "stop_timeout",
        default=30.0,
        min=1,
        help="Seconds that the engine gets to log its open connections when the "
        "daemon stops.",
    ),
]

LOG_OPTIONS: list[cfg.Opt] = [
    cfg.StrOpt(
        "directory",
        default="/var/log/flowtap-monitor",
        help="Gets projects/PROJECT_ID/ for each project, and operator/.",
    ),
    cfg.FloatOpt(
        "max_file_mb", default=16.0, min=0.001, help="A log is rotated at this size."
    ),
    cfg.FloatOpt(
        "max_project_mb",
        default=512.0,
        min=0.001,
        help="Beyond this, a project's oldest files are deleted.",
    ),
    cfg.FloatOpt(
        "max_total_mb",
        default=4096.0,
        min=0.001,
        help="Beyond this, the oldest files of the largest project are deleted.",
    ),
    cfg.FloatOpt(
        "max_backlog_mb",
        default=512.0,
        min=0.001,
        help="The most that is kept in the state directory of records not yet "
        "sorted, and again of those that wait for Neutron.",
    ),
]

ENDPOINT_OPTIONS: list[cfg.Opt] = [
    cfg.StrOpt("region_name", help="The monitor's region."),
    cfg.StrOpt(
        "interface",
        default="public",
        choices=["public", "internal", "admin"],
        help="Which of the catalog's endpoints to use.",
    ),
]

_GROUPS = {"member": MEMBER_OPTIONS, "engine": ENGINE_OPTIONS, "logs": LOG_OPTIONS}


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    login = [
        *loading.get_auth_common_conf_options(),
        *loading.get_auth_plugin_conf_options("v3applicationcredential"),
        *loading.get_session_conf_options(),
    ]
    return [*_GROUPS.items(), (AUTH_GROUP, [*ENDPOINT_OPTIONS, *login])]


def register(conf: cfg.ConfigOpts) -> None:
    for group, options in _GROUPS.items():
        conf.register_opts(options, group)
    conf.register_opts(ENDPOINT_OPTIONS, AUTH_GROUP)
    loading.register_auth_conf_options(conf, AUTH_GROUP)
    loading.register_session_conf_options(conf, AUTH_GROUP)
    # Without one, a request that is never answered would end the polling for good.
    conf.set_default("timeout", 20, AUTH_GROUP)
