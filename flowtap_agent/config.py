"""The ``[flowtap]`` options that the agent has under either back end."""

from oslo_config import cfg

from flowtap_agent.compile.pipeline import FIRST_TABLE, Table

GROUP = "flowtap"

OPTIONS: list[cfg.Opt] = [
    cfg.IPOpt(
        "local_ip",
        help="This node's end of the tunnel that carries frames to monitors on other "
        "nodes. Defaults to [ovs] local_ip, or to OVN's ovn-encap-ip. A node with "
        "none serves only the contracts whose source and destination are both on "
        "it.",
    ),
    cfg.PortOpt(
        "udp_port",
        default=4790,
        help="UDP port of that tunnel. It must be the same on all nodes, differ from "
        "that of the tenants' tunnels, and be open between the nodes and to nobody "
        "else.",
    ),
    cfg.PortOpt(
        "answer_port",
        default=6644,
        help="TCP port to which the node's own switch brings the answers to probes. "
        "Its address is [ovs] of_listen_address, or under OVN answer_address.",
    ),
    cfg.IntOpt(
        "first_table",
        default=FIRST_TABLE,
        min=FIRST_TABLE,
        max=200,
        help=f"First of the {len(Table)} OpenFlow tables that FlowTap uses.",
    ),
    cfg.FloatOpt(
        "probe_interval",
        default=1.0,
        min=0.1,
        help="Seconds between probes of the tunnel to each node that has a monitor "
        "for this one, and between checks that the flows are still in the switch.",
    ),
    cfg.IntOpt(
        "probe_misses",
        default=3,
        min=2,
        help="Unanswered probes in a row after which a node counts as unreachable.",
    ),
    cfg.FloatOpt(
        "member_probe_interval",
        default=0.4,
        min=0.05,
        help="Seconds between probes of each monitor member that this node has or "
        "may use.",
    ),
    cfg.IntOpt(
        "member_probe_misses",
        default=4,
        min=2,
        help="Unanswered probes in a row after which a member counts as dead, and "
        "its traffic goes to another.",
    ),
    cfg.BoolOpt(
        "quick_failover",
        default=True,
        help="Probe the inline members that are in use four times as often, but at "
        "most 10 times a second, and pass over one that misses three of those probes "
        "while another member answers. Ports with rules never move so soon. Turn it "
        "off if an appliance resets connections whose start it has not seen.",
    ),
    cfg.FloatOpt(
        "check_in_interval",
        default=3.0,
        min=0.5,
        help="Seconds between check-ins with the server, which repair lost messages. "
        "A node with no contract or member checks in every 30 seconds. "
        "Keep it well under the server's [flowtap] node_down_time.",
    ),
    cfg.FloatOpt(
        "rpc_timeout",
        default=5.0,
        min=1,
        help="Seconds to wait for a sign of life from the server before a call is "
        "tried again. The wait doubles for as long as the server is slower.",
    ),
    cfg.FloatOpt(
        "stats_interval",
        default=3.0,
        min=0.5,
        help="Seconds between readings of the contracts' counters. With very many "
        "contracts the agent waits longer, to spend a twentieth of its time at most.",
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


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    return [(GROUP, OPTIONS)]
