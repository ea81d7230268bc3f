"""The options of ``flowtap-agent``, beyond those that it shares with the extension."""

from oslo_config import cfg

from flowtap import service_login
from flowtap_agent import config as shared

_DEFAULT_OPTIONS: list[cfg.Opt] = [
    cfg.StrOpt(
        "host",
        help="The node's name in Neutron's port bindings. Defaults to the name that "
        "ovn-controller uses.",
    ),
]

_OPTIONS: list[cfg.Opt] = [
    cfg.StrOpt(
        "link",
        default="rpc",
        choices=[
            ("rpc", "Neutron's broker, at [DEFAULT] transport_url."),
            (
                "api",
                "Neutron's API, with the login in [service_auth]. A change then takes "
                "up to check_in_interval to arrive.",
            ),
        ],
        help="How to reach the server.",
    ),
    cfg.StrOpt(
        "ovs_rundir",
        default="/run/openvswitch",
        help="The directory of Open vSwitch's sockets.",
    ),
    cfg.IPOpt(
        "answer_address",
        default="127.0.0.1",
        help="The address at which the switch reaches the agent. Change it only if the "
        "two are in different network namespaces, and let nobody else reach it.",
    ),
    cfg.StrOpt(
        "state_path",
        default="/var/lib/flowtap-agent",
        help="The directory in which the node's contracts outlast the agent.",
    ),
]


def list_opts() -> list[tuple[str | None, list[cfg.Opt]]]:
    return [
        (None, _DEFAULT_OPTIONS),
        (shared.GROUP, _OPTIONS),
        service_login.options(),
    ]


def register(conf: cfg.ConfigOpts) -> None:
    conf.register_cli_opt(
        cfg.BoolOpt(
            "remove",
            default=False,
            help="Put all ports back into br-int, delete FlowTap's bridges, and exit.",
        )
    )
    conf.register_opts(_DEFAULT_OPTIONS)
    conf.register_opts([*shared.OPTIONS, *_OPTIONS], shared.GROUP)
    service_login.register(conf)
