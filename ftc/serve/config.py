"""The service's configuration options."""

from oslo_config import cfg

from flowtap import service_login
from ftc.placement.model import SETTLE_SECONDS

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
        help="Least seconds from one evaluation of a project's policies to the next. "
        "The notifications that come meanwhile are collected.",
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


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    return [
        ("serve", SERVE_OPTIONS),
        ("placement", PLACEMENT_OPTIONS),
        ("coordination", COORDINATION_OPTIONS),
        service_login.options(),
    ]


def register(conf: cfg.ConfigOpts) -> None:
    conf.register_opts(SERVE_OPTIONS, "serve")
    conf.register_opts(PLACEMENT_OPTIONS, "placement")
    conf.register_opts(COORDINATION_OPTIONS, "coordination")
    service_login.register(conf, timeout=120)
