"""The nftables rules that count arriving frames and steer them to the engine's lanes.

Counting here, before any buffer, keeps the figures true however slow the engine is.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from flowtap.model.monitor import LEASES_TYPE, PROBE_SOURCE, PROBE_TYPE

PROBES = f"ether saddr {PROBE_SOURCE} vlan type {PROBE_TYPE:#x}"
_LEASES = f"ether saddr {PROBE_SOURCE} vlan type {LEASES_TYPE:#x}"
_PRIORITY = -500
_FORBIDDEN = b"HTTP/1.1 403".hex()

# How the gate ends a connection. A reader that missed this would take the next one
# between the same ports for a stray part of the old, and not inspect it. It is shown
# them with no hops left, so that they can be told from the ends' frames.
_ENDINGS = [
    (f"vlan type {family} {ending}", f"{family} {hops}")
    for ending in ("tcp flags & rst == rst", f"tcp doff 5 @th,160,96 0x{_FORBIDDEN}")
    for family, hops in (("ip", "ttl"), ("ip6", "hoplimit"))
]
_DROP_SHOWN = [f"{ending} {hops} 0 drop" for ending, hops in _ENDINGS]


class Lanes(NamedTuple):
    """The virtual links between the member's interface and one program."""

    #: Pairs of an nftables match and a lane. The first that matches takes a frame.
    routes: Sequence[tuple[str, str]] = (("", "data"),)
    probes: str | None = None
    #: Lanes that only bring frames back.
    exits: Sequence[str] = ()
    #: Lanes that end at the daemon.
    own: Sequence[str] = ()
    #: Lanes whose frames the daemon takes, instead of their going back as they are.
    held: Sequence[str] = ()
    #: Whether it hands frames back. If not, it gets copies of those that others need.
    returns: bool = False
    #: Whether it takes frames whose checksums and segments are still to be made.
    takes_offloads: bool = False

    @property
    def names(self) -> list[str]:
        used = [
            *(lane for _, lane in self.routes),
            self.probes,
            *self.exits,
            *self.held,
        ]
        return [lane for lane in dict.fromkeys(used) if lane]


class Counts(NamedTuple):
    packets: int
    octets: int
    #: Packets by tag, or by IP address where frames have no tags.
    sources: Mapping[int | str, int]


def ruleset(
    table: str,
    path: Sequence[Lanes],
    devices: Mapping[str, str],
    interface: str,
    way_back: str | None,
) -> str:
    """``path`` is one program, or a reader and the gate. ``devices`` ends each lane.

    A frame that one hands back goes to the next, and from the last to ``way_back``.
    Until `opening` is applied too, the gate only overhears what the nodes say of
    DNS names.
    """
    overheard = [f'{_LEASES} dup to "{devices[path[-1].names[0]]}"'] if way_back else []
    chains = [
        _chain("overheard", interface, overheard, _PRIORITY - 1),
        _chain("arrivals", interface, ()),
    ]
    for lanes, back in zip(path, _returns(path, devices, way_back), strict=True):
        for lane in lanes.names:
            returns = lanes.returns and lane not in lanes.held
            chains.append(
                _chain(f"from_{lane}", devices[lane], back if returns else ["drop"])
            )
    return "\n".join(
        [
            removal(table),
            f"table netdev {table} {{",
            "counter offered {}",
            "set tags { typeof vlan id; size 4096; flags dynamic; counter; }",
            "set ip_sources { type ipv4_addr; counter; }",
            "set ip6_sources { type ipv6_addr; counter; }",
            *("chain copies {", *_copies(path, devices), "}"),
            *chains,
            "}\n",
        ]
    )


def opening(
    table: str, path: Sequence[Lanes], devices: Mapping[str, str], tagged: bool
) -> str:
    """Steer the interface's frames down the lanes."""
    taker = path[1] if _copies(path, devices) else path[0]
    if tagged:
        probes = f'fwd to "{devices[taker.probes]}"' if taker.probes else "drop"
        rules = [
            # Untagged frames are the VM's own.
            "ether type != 8021q accept",
            f"{PROBES} {probes}",
            "counter name offered",
            "update @tags { vlan id }",
            # Otherwise a VM could send such a frame itself, and show the engine an
            # ending that never happened.
            *(_DROP_SHOWN if len(path) > 1 else ()),
            "jump copies",
            *_routes(taker, "fwd", devices),
        ]
    else:
        rules = [
            "counter name offered",
            *(
                f"{ip} {end} @{ip}_sources"
                for ip in ("ip", "ip6")
                for end in ("saddr", "daddr")
            ),
            f'dup to "{devices["data"]}"',
        ]
    added = "".join(f"add rule netdev {table} arrivals {rule}\n" for rule in rules)
    overheard = f"chain netdev {table} overheard\n"
    return f"flush {overheard}delete {overheard}{added}"


def closing(table: str) -> str:
    """No more frames arrive, but those that its programs hold still go back."""
    return f"flush chain netdev {table} arrivals\n"


def _copies(path: Sequence[Lanes], devices: Mapping[str, str]) -> list[str]:
    if len(path) == 1 or path[0].returns:
        return []
    return [f"{rule} return" for rule in _routes(path[0], "dup", devices)]


def _returns(
    path: Sequence[Lanes], devices: Mapping[str, str], way_back: str | None
) -> list[list[str]]:
    """For each program, what becomes of the frames that it hands back."""
    leave = f'fwd to "{way_back}"'
    if len(path) == 1:
        return [[leave]]
    reader, gate = path
    show = f'fwd to "{devices[reader.names[0]]}"'
    shown = [f'{end} dup to "{way_back}" {hops} set 0 {show}' for end, hops in _ENDINGS]
    return [[*_DROP_SHOWN, *_routes(gate, "fwd", devices)], [*shown, leave]]


def _routes(lanes: Lanes, verb: str, devices: Mapping[str, str]) -> list[str]:
    return [f'{match} {verb} to "{devices[lane]}"' for match, lane in lanes.routes]


def _chain(
    name: str, device: str, rules: Iterable[str], priority: int = _PRIORITY
) -> str:
    hook = f'type filter hook ingress device "{device}" priority {priority};'
    return "\n".join([f"chain {name} {{", hook, *rules, "}"])


def removal(table: str) -> str:
    return f"add table netdev {table}\ndelete table netdev {table}\n"


def address_changes(table: str, old: set[str], new: set[str]) -> str:
    return "".join(
        f"{verb} element netdev {table} ip{'6' if ':' in address else ''}_sources "
        f"{{ {address} }}\n"
        for verb, addresses in (("delete", old - new), ("add", new - old))
        for address in sorted(addresses)
    )


def counts(listing: str) -> Counts:
    """Read the output of ``nft --json list table``."""
    items = json.loads(listing)["nftables"]
    total = next(item["counter"] for item in items if "counter" in item)
    sources = {
        element["elem"]["val"]: element["elem"]["counter"]["packets"]
        for item in items
        for element in item.get("set", {}).get("elem", ())
    }
    # The hook counts from the network header on.
    return Counts(total["packets"], total["bytes"] + 14 * total["packets"], sources)
