"""A redirect through 1, 2 and 3 appliances, against a chain of networking-sfc."""

import functools

from flowtap.lab.fabric import splicing
from tests.bench import load, peers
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
    net = cloud.net()
    specs = {f"appliance{n}": (net, 1) for n in range(3)}
    source, peer, *appliances = cloud.vms(source=(net, 1), peer=(net, 1), **specs)
    for appliance in appliances:
        appliance.configure(ROUTE, *REFLECT)
    cloud.undo.enter_context(load.bulk_server(peer))
    groups = cloud.undo.enter_context(peers.port_pair_groups(cloud, appliances))
    terms = {"action": "redirect", "direction": "egress", "replies": False}
    terms["flow"] = f"nw_dst = {peer.ips[0]}"

    def sample(chain, length):
        with chain():
            before = [load.frames(vm)[1] for vm in (source, *appliances)]
            result = load.bulk(source, peer) | {"trip": load.round_trip(source, peer)}
            after = [load.frames(vm)[1] for vm in (source, *appliances)]
        sent, *passed = (b - a for a, b in zip(before, after, strict=True))
        assert [n > sent / 2 for n in passed] == [n < length for n in range(3)], passed
        return result

    for length in (1, 2, 3):
        redirects = [
            (source, appliance, terms | {"order": order})
            for order, appliance in enumerate(appliances[:length], 1)
        ]
        chains = {
            "FlowTap": functools.partial(cloud.contracts, *redirects),
            peers.SFC: functools.partial(
                peers.chained, cloud, groups[:length], source, peer
            ),
        }
        variants = {k: functools.partial(sample, v, length) for k, v in chains.items()}
        samples, name = interleave(variants, cloud.rounds), f"through {length}"
        yield compare(f"{name}, rate", "Mbit/s", samples["rate"], peers.SFC, least=1)
        yield compare(f"{name}, round trip", "µs", samples["trip"], peers.SFC, most=1)
        yield compare(f"{name}, CPU", "µs a frame", samples["cpu"], peers.SFC)
