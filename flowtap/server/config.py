"""The server's configuration options."""

from oslo_config import cfg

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
]


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    return [("flowtap", OPTIONS), ("quotas", QUOTA_OPTIONS)]


def register() -> None:
    cfg.CONF.register_opts(OPTIONS, "flowtap")
    cfg.CONF.register_opts(QUOTA_OPTIONS, "QUOTAS")
