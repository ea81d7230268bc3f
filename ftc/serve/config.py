"""The service's configuration options."""

from keystoneauth1 import loading
from oslo_config import cfg

from ftc.placement.model import SETTLE_SECONDS

AUTH_GROUP = "service_auth"

SERVE_OPTIONS: list[cfg.Opt] = [
    cfg.IntOpt(
        "resync_interval",
        default=60,
        min=1,
        help="Seconds between evaluations of every policy, which find the changes "
        "that raised no notification.",
    ),
    cfg.FloatOpt(
        "debounce",
        default=0.2,
        min=0.01,
        help="Seconds for which a project's notifications are collected before its "
        "policies are evaluated.",
    ),
    cfg.IntOpt(
        "concurrent_projects",
        default=8,
        min=2,
        help="How many projects a worker serves at once. Each may take a child "
        "process of about 350 MB. Slow projects get at most half of these places.",
    ),
    cfg.StrOpt(
        "notification_exchange",
        default="neutron",
        help="Neutron's control_exchange.",
    ),
    cfg.StrOpt(
        "notification_topic",
        default="notifications",
        help="One of Neutron's [oslo_messaging_notifications] topics.",
    ),
    cfg.StrOpt(
        "notification_pool",
        default="ftc",
        help="The listener pool, which gives the workers their own copy of each "
        "notification. All workers must use the same, and no other service may.",
    ),
]

PLACEMENT_OPTIONS: list[cfg.Opt] = [
    cfg.BoolOpt(
        "enabled",
        default=True,
        help="Move traffic off a monitor's overloaded members, and back.",
    ),
    cfg.FloatOpt(
        "interval",
        default=10,
        min=0.5,
        max=30,
        help="Seconds between looks at each monitor's load. A decision rests on the "
        "last three reports that were seen.",
    ),
    cfg.FloatOpt(
        "settle_time",
        default=SETTLE_SECONDS,
        min=1,
        help="Seconds for which a port is not moved after a change to its contracts. "
        "Allow four times the interval, or the members' report interval if longer.",
    ),
    cfg.FloatOpt(
        "calm_time",
        default=300,
        min=1,
        help="Seconds for which a member must have had room for traffic before that "
        "returns to it.",
    ),
]

COORDINATION_OPTIONS: list[cfg.Opt] = [
    cfg.StrOpt(
        "backend_url",
        secret=True,
        help="A tooz back end with groups and locks, such as Redis, etcd or "
        "ZooKeeper. Workers on several hosts need one. The default is files in "
        "$STATE_DIRECTORY, or else in ~/.local/state/ftc.",
    ),
]

ENDPOINT_OPTIONS: list[cfg.Opt] = [
    cfg.StrOpt("region_name", help="The region whose policies are served."),
    cfg.StrOpt(
        "interface",
        default="internal",
        choices=["public", "internal", "admin"],
        help="Which of the catalog's endpoints to use.",
    ),
]


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    login = [
        *loading.get_auth_common_conf_options(),
        *loading.get_auth_plugin_conf_options("v3password"),
        *loading.get_session_conf_options(),
    ]
    return [
        ("serve", SERVE_OPTIONS),
        ("placement", PLACEMENT_OPTIONS),
        ("coordination", COORDINATION_OPTIONS),
        (AUTH_GROUP, [*ENDPOINT_OPTIONS, *login]),
    ]


def register(conf: cfg.ConfigOpts) -> None:
    conf.register_opts(SERVE_OPTIONS, "serve")
    conf.register_opts(PLACEMENT_OPTIONS, "placement")
    conf.register_opts(COORDINATION_OPTIONS, "coordination")
    conf.register_opts(ENDPOINT_OPTIONS, AUTH_GROUP)
    loading.register_auth_conf_options(conf, AUTH_GROUP)
    loading.register_session_conf_options(conf, AUTH_GROUP)
    # Without one, a request that is never answered would stall its project for good.
    conf.set_default("timeout", 120, AUTH_GROUP)
