"""The cost of traffic between two pods, against the kernel's usual ways."""

import contextlib
import functools

from tests.bench.figures import Figure, compare
from tests.bench.pods import loads
from tests.bench.pods.loads import BULK, CONNECTIONS, SEGMENTS, TCP, UDP
from tests.bench.pods.networks import FRONT, Network

_WITHIN = {TCP: {"most": 0.75}, UDP: {"most": 0.75}, BULK: {"least": 1.3}}
_ACROSS = {TCP: {"most": 0.82}, UDP: {"most": 0.82}, BULK: {"least": 1.13}}
_FLAT = {TCP: {"most": 1.03}, BULK: {"least": 0.97}, CONNECTIONS: {"most": 1.03}}
# Less than this is the kernel's work for the rest of the machine.
_NOTABLE = 0.03


@contextlib.contextmanager
def _networks(nodes=1):
    with contextlib.ExitStack() as stack:
        yield functools.partial(Network, stack, nodes)


def _figures(networks, rounds, chosen, pairs, address=None):
    """Each pair is two networks' names, and the targets for their ratio."""
    ways = {name: network.way(address) for name, network in networks.items()}
    for load in chosen:
        samples, elsewhere = loads.sample(load, ways, rounds)
        for ours, peer, targets in pairs:
            name = f"{load.name}, {ours}"
            yield compare(name, load.unit, samples, peer, ours, **targets.get(load, {}))
        for name, share in elsewhere.items():
            if share > _NOTABLE:
                yield Figure(
                    f"{load.name}, {name}", "% in other threads", [100 * share]
                )


def within(rounds):
    """two pods on one node"""
    with _networks() as new:
        networks = {
            "FlowTap": new().flowtap(),
            "iptables": new().bridge().iptables(),
            "nftables": new().bridge().nftables(),
            "bridge": new().bridge(),
            "second bridge": new().bridge(),
            "bare veth pair": new().bridge().cable(),
        }
        pairs = [
            ("FlowTap", "iptables", _WITHIN),
            ("FlowTap", "nftables", _WITHIN),
            ("FlowTap", "bridge", {}),
            ("bare veth pair", "iptables", {}),
            ("second bridge", "bridge", {}),
        ]
        chosen = TCP, UDP, BULK, SEGMENTS, CONNECTIONS
        yield from _figures(networks, rounds, chosen, pairs)


def service(rounds):
    """the same, through a service's address"""
    with _networks() as new:
        networks = {
            "FlowTap": new().flowtap().front(),
            "DNAT": new().bridge().iptables().proxy(),
        }
        chosen, pairs = (TCP, UDP, BULK, CONNECTIONS), [("FlowTap", "DNAT", {})]
        yield from _figures(networks, rounds, chosen, pairs, FRONT)


def across(rounds):
    """two pods on different nodes"""
    with _networks(nodes=2) as new:
        networks = {
            "FlowTap": new().flowtap(),
            "overlay": new().overlay().iptables(),
            "second overlay": new().overlay().iptables(),
            "overlay with nftables": new().overlay().nftables(),
            "routing": new().bridge().iptables(),
            "WireGuard": new("wireguard").flowtap(),
        }
        pairs = [
            ("FlowTap", "overlay", _ACROSS),
            ("FlowTap", "overlay with nftables", _ACROSS),
            ("FlowTap", "routing", {}),
            ("WireGuard", "overlay", {}),
            ("second overlay", "overlay", {}),
        ]
        yield from _figures(networks, rounds, (TCP, UDP, BULK, CONNECTIONS), pairs)


def rules(rounds):
    """from 1 to 10,000 rules on one node"""
    with _networks() as new:
        networks, pairs = {}, []
        for count in (1, 500, 10_000):
            networks[f"FlowTap at {count:,}"] = new().flowtap(count, ["tcp"])
            networks[f"iptables at {count:,}"] = new().bridge().iptables(count)
            if count > 1:
                pairs.append((f"FlowTap at {count:,}", "FlowTap at 1", _FLAT))
                pairs.append((f"iptables at {count:,}", "iptables at 1", {}))
        yield from _figures(networks, rounds, _FLAT, pairs)
