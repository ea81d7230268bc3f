"""The options of ``flowtap-edge run``."""

import socket

from oslo_config import cfg

from flowtap import service_login

GROUP = "edge"

_DEFAULT_OPTIONS: list[cfg.Opt] = [
    cfg.StrOpt(
        "host",
        default=socket.gethostname(),
        sample_default="<this machine's name>",
        max_length=255,
        help="The shard's name. No two shards of an edge may have the same.",
    ),
]

_OPTIONS: list[cfg.Opt] = [
    cfg.StrOpt(
        "name",
        default="",
        max_length=255,
        help="The name or id of the edge. It is needed if the cloud has several.",
    ),
    cfg.IntOpt(
        "vlan_id",
        default=0,
        min=0,
        max=4094,
        help="The VLAN of the external network, if its frames are tagged on the wire. "
        "Untagged frames are judged too, and those of other VLANs pass.",
    ),
    cfg.StrOpt(
        "bird_socket",
        help="BIRD's control socket. If it is set, the shard writes its routes to "
        "routes.conf in state_path, and has BIRD read its configuration again.",
    ),
    cfg.StrOpt(
        "state_path",
        default="/var/lib/flowtap-edge",
        help="The directory for the routes, and for the last failure mode.",
    ),
    cfg.IntOpt(
        "stale_after",
        default=30,
        min=3,
        max=86400,
        help="Seconds without an answer from Neutron after which an edge that fails "
        "open passes all that no contract blocks.",
    ),
    cfg.IntOpt(
        "flows",
        default=1 << 21,
        min=1 << 10,
        max=1 << 27,
        help="The most flows that are remembered. Each takes about 130 bytes while it "
        "lasts. A change applies after 'flowtap-edge remove'.",
    ),
    cfg.IntOpt(
        "tcp_timeout",
        default=432000,
        min=60,
        max=1 << 24,
        help="Seconds for which an idle TCP connection is remembered. Set it no lower "
        "than the nodes' connection trackers have it.",
    ),
    cfg.IntOpt(
        "udp_timeout",
        default=180,
        min=1,
        max=1 << 24,
        help="The same for UDP and ICMP.",
    ),
    cfg.IntOpt(
        "doubt_rate",
        default=100,
        min=0,
        max=1 << 24,
        help="Packets a second, for each project, that pass because they may answer a "
        "connection which is older than the shard's view of that project. With 0, such "
        "a connection resumes only when its VM sends.",
    ),
    cfg.IPOpt(
        "metrics_address",
        default="127.0.0.1",
        help="Address on which to serve Prometheus metrics.",
    ),
    cfg.PortOpt(
        "metrics_port",
        help="Port on which to serve Prometheus metrics. They are off unless set.",
    ),
]


def list_opts() -> list[tuple[str | None, list[cfg.Opt]]]:
    return [(None, _DEFAULT_OPTIONS), (GROUP, _OPTIONS), service_login.options()]


def register(conf: cfg.ConfigOpts) -> None:
    conf.register_opts(_DEFAULT_OPTIONS)
    conf.register_opts(_OPTIONS, GROUP)
    service_login.register(conf)
