"""The edge's machines, addresses and routing.

::

                       .-- edge1 --.
    internet -- router +-- edge2 --+ gateway -- the external network
                       +-- edge3 --+
                       '-- bypass -'

The router picks a shard by a packet's destination, and the gateway by its source.
"""

from pathlib import Path

ROUTER, GATEWAY, INTERNET = "edge-router", "edge-gateway", "internet"
SHARDS = {f"edge{number}": number for number in (1, 2, 3)}
MANAGEMENT = {
    ROUTER: "198.18.0.201",
    GATEWAY: "198.18.0.202",
    **{name: f"198.18.0.{210 + number}" for name, number in SHARDS.items()},
}

NETWORK = "public"
#: By IP version, the external subnets and their gateways.
PUBLIC = {4: "203.0.113.1/24", 6: "2001:db8:e::1/64"}
UPLINK = {4: "198.51.100.1/24", 6: "2001:db8:1::1/64"}
#: The host has several addresses, to be both an honest client and a stranger.
CLIENT = {4: "198.51.100.2", 6: "2001:db8:1::2"}
STRANGER = {4: "198.51.100.66", 6: "2001:db8:1::66"}
METRICS_PORT = 9187

#: The number of the link that has no shard, of its routing table, and of its mark.
BYPASS = 9
#: The gateway's table of the shards' routes, in which it looks up sources.
SOURCES = 100


def end(side: str, link: int, version: int) -> str:
    """A router's address on a link between the two."""
    last = 1 if side == ROUTER else 2
    return f"100.64.{link}.{last}" if version == 4 else f"fd64:{link}::{last}"


def other(side: str) -> str:
    return GATEWAY if side == ROUTER else ROUTER


def routers_bird(side: str) -> str:
    """A route counts only while BFD crosses its shard's wire, where no BGP runs."""
    table = f"kernel table {SOURCES};" if side == GATEWAY else ""
    lines = [
        *_preamble(side),
        'protocol bfd { interface "wire*" { interval 100 ms; multiplier 5; }; }',
    ]
    for v, bits in ((4, 32), (6, 128)):
        ends = [end(other(side), number, v) for number in SHARDS.values()]
        routes = " ".join(f"route {each}/{bits} via {each} bfd;" for each in ends)
        lines += [
            f"ipv{v} table wires{v};",
            f"protocol static {{ ipv{v} {{ table wires{v}; }}; {routes} }}",
            f"protocol kernel {{ {table} "
            f"ipv{v} {{ export where dest != RTD_UNREACHABLE; }}; }}",
        ]
    channels = (
        f"ipv{v} {{ igp table wires{v}; import all; export none; }};" for v in (4, 6)
    )
    both = " ".join(channels)
    lines += [_session(side, 65000, shard, 65001, both) for shard in SHARDS]
    return "\n".join([*lines, ""])


def shards_bird(name: str, routes: Path) -> str:
    lines = [*_preamble(name), f'include "{routes}";']
    for side in (ROUTER, GATEWAY):
        channels = (
            f"ipv{v} {{ import none; export all; "
            f"next hop address {end(other(side), SHARDS[name], v)}; }};"
            for v in (4, 6)
        )
        lines.append(_session(name, 65001, side, 65000, " ".join(channels)))
    return "\n".join([*lines, ""])


def _preamble(name: str) -> list[str]:
    return ["log stderr all;", f"router id {MANAGEMENT[name]};", "protocol device { }"]


def _session(name: str, ours: int, peer: str, theirs: int, channels: str) -> str:
    return (
        f"protocol bgp {{ local {MANAGEMENT[name]} as {ours}; "
        f"neighbor {MANAGEMENT[peer]} as {theirs}; multihop; "
        f"connect delay time 1; connect retry time 1; error wait time 1, 2; "
        f"{channels} }}"
    )


def by_source() -> str:
    """For nftables on the gateway: each packet gets the mark of its source's shard."""
    rules = [
        "type filter hook prerouting priority mangle",
        'iifname != "cloud" return',
        f"meta mark set {SOURCES}",
        *(
            f'fib saddr . mark oifname "wire{number}" meta mark set {number} return'
            for number in SHARDS.values()
        ),
        "meta mark set 0",
    ]
    return f"table inet shards {{ chain choose {{ {'; '.join(rules)}; }}; }}"
