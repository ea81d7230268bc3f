"""A redirect through 1, 2 and 3 appliances, against a chain of networking-sfc."""

import functools
import operator

from flowtap.lab.fabric import splicing
from tests.bench import load, peers, turns
from tests.bench.figures import compare, interleave

# networking-sfc addresses frames to the appliance, and loops those that come back
# unchanged. So each appliance routes what is untagged, and reflects the rest.
ROUTE = """
cd /proc/sys/net/ipv4
echo 1 > ip_forward
echo 0 | tee conf/all/send_redirects conf/eth0/send_redirects
"""
REFLECT = [
    command.replace("protocol all", "protocol 802.1Q")
    for command in splicing("eth0", "eth0")[:2]
]


def measure(cloud):
    """The chains have the same VMs. Each takes the frames for one of two addresses."""
    net = cloud.net()
    specs = {f"appliance{n}": (net, 1) for n in range(3)}
    source, peer, *appliances = cloud.vms(source=(net, 1), peer=(net, 1), **specs)
    for appliance in appliances:
        appliance.configure(ROUTE, *REFLECT)
    spare = cloud.port(net).fixed_ips[0]["ip_address"]
    peer.configure(f"ip address add {spare}/24 dev eth0")
    addresses = {"FlowTap": peer.ips[0], peers.SFC: spare}
    groups = cloud.undo.enter_context(peers.port_pair_groups(cloud, appliances))
    terms = {"action": "redirect", "direction": "egress", "replies": False}
    terms["flow"] = f"nw_dst = {peer.ips[0]}"

    def trip(address, length):
        before = [load.frames(vm)[1] for vm in (source, *appliances)]
        result = {"trip": load.round_trip(source, address)}
        after = [load.frames(vm)[1] for vm in (source, *appliances)]
        sent, *passed = map(operator.sub, after, before)
        assert [n > sent / 2 for n in passed] == [n < length for n in range(3)], passed
        return result

    for length in (1, 2, 3):
        redirects = [
            (source, appliance, terms | {"order": order})
            for order, appliance in enumerate(appliances[:length], 1)
        ]
        pings = {k: functools.partial(trip, v, length) for k, v in addresses.items()}
        transfers = {
            name: functools.partial(turns.bulk, source, peer, address)
            for name, address in addresses.items()
        }
        with (
            peers.chained(cloud, groups[:length], source, spare),
            cloud.contracts(*redirects),
        ):
            samples = interleave(pings, 20 * cloud.rounds)
            samples |= turns.interleave(transfers, 3 * cloud.rounds)
        name = f"through {length}"
        yield compare(f"{name}, rate", "Mbit/s", samples["rate"], peers.SFC, least=1)
        yield compare(f"{name}, round trip", "µs", samples["trip"], peers.SFC, most=1)
        yield compare(f"{name}, CPU", "µs a frame", samples["cpu"], peers.SFC)
