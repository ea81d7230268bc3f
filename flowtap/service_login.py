"""``[service_auth]``: the login with which an operator's daemon calls Neutron."""

from keystoneauth1 import loading
from keystoneauth1.adapter import Adapter
from oslo_config import cfg

GROUP = "service_auth"

_ENDPOINT_OPTIONS: list[cfg.Opt] = [
    cfg.StrOpt("region_name", help="The region that it serves."),
    cfg.StrOpt(
        "interface",
        default="internal",
        choices=["public", "internal", "admin"],
        help="Which of the catalog's endpoints to use.",
    ),
]


def options() -> tuple[str, list[cfg.Opt]]:
    return GROUP, [
        *_ENDPOINT_OPTIONS,
        *loading.get_auth_common_conf_options(),
        *loading.get_auth_plugin_conf_options("v3password"),
        *loading.get_session_conf_options(),
    ]


def register(conf: cfg.ConfigOpts, timeout: int = 60) -> None:
    conf.register_opts(_ENDPOINT_OPTIONS, GROUP)
    loading.register_auth_conf_options(conf, GROUP)
    loading.register_session_conf_options(conf, GROUP)
    # Without one, a request that is never answered would stall the daemon for good.
    conf.set_default("timeout", timeout, GROUP)


def neutron(conf: cfg.ConfigOpts) -> Adapter | None:
    """None if the group has no ``auth_type``."""
    login = loading.load_auth_from_conf_options(conf, GROUP)
    if login is None:
        return None
    return Adapter(
        loading.load_session_from_conf_options(conf, GROUP, auth=login),
        service_type="network",
        interface=conf[GROUP].interface,
        region_name=conf[GROUP].region_name,
    )
