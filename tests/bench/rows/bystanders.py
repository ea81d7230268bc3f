"""Ports without a contract, and traffic that no filter matches."""

import functools
import re

from tests.bench import load, peers, turns
from tests.bench.cloud import UNLOADED
from tests.bench.figures import Figure, compare
from tests.harness.tenant import OPEN_TCP

BASELINE = "not loaded"
_BUSY_PACKETS = 100


def measure(cloud):
    """Two nodes have the same VMs, and only one of them has FlowTap."""
    net, secured = cloud.net(), {"secured": True}
    rule = {"direction": "ingress", "protocol": "tcp"}
    cloud.api.create_security_group_rule(
        security_group_id=cloud.security_group.id, **rule
    )
    scenes = {}
    for node in (1, UNLOADED):
        roles = dict.fromkeys(("free", "watched", "peer"), (net, node, secured))
        scenes[node] = cloud.vms(**roles, monitor=(net, node))
        cloud.undo.enter_context(load.bulk_server(scenes[node][2]))
    free, watched, peer, monitor = scenes[1]
    cloud.tap(watched, monitor, flow=f"tcp; tp_dst = {OPEN_TCP}")
    pairs = {
        "no contract": (free, peer),
        "no match": (watched, peer),
        BASELINE: (scenes[UNLOADED][0], scenes[UNLOADED][2]),
    }
    actions = {name: _actions(cloud, *pair) for name, pair in pairs.items()}
    assert actions[BASELINE]
    loads = {name: functools.partial(turns.bulk, *pair) for name, pair in pairs.items()}
    samples = turns.interleave(loads, 5 * cloud.rounds)
    for name in ("no contract", "no match"):
        yield compare(name, "Mbit/s", samples["rate"], BASELINE, name, least=0.98)
        yield compare(f"{name}, CPU", "µs a frame", samples["cpu"], BASELINE, name)
        different = actions[name] ^ actions[BASELINE]
        print(*(f"    {each}\n" for each in different), sep="", end="")
        yield Figure(f"{name}, other datapath actions", "", [len(different)], most=0)


def _actions(cloud, client, server):
    """Those of the cached flows that carry a transfer, less the node's own numbers."""
    node = cloud.lab.node(client.node)
    load.purge(node)
    load.bulk(client, server)
    found = set()
    for flow in load.datapath_flows(node):
        if int(re.search(r"packets:(\d+)", flow)[1]) > _BUSY_PACKETS:
            actions = flow.partition("actions:")[2]
            actions = actions.replace(peers.device(client), "client")
            actions = actions.replace(peers.device(server), "server")
            found.add(re.sub(r"(?<=zone=)\d+|(?<=recirc\()\w+", "", actions))
    return found
