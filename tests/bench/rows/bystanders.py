"""Ports without a contract, and traffic that no filter matches."""

import contextlib
import functools
import re
import statistics

from tests.bench import load, peers, turns
from tests.bench.cloud import UNLOADED
from tests.bench.figures import Figure, compare
from tests.harness import switch
from tests.harness.tenant import OPEN_TCP
from tests.harness.waiting import holds

BASELINE, OURS = "not loaded", ("no contract", "no match")
_BUSY_PACKETS = 100
_EXTENSIONS = re.compile(r"(?m)^extensions *=.*")


def measure(cloud):
    """Two nodes have the same VMs. In case they differ, each has FlowTap once."""
    net, secured = cloud.net(), {"secured": True}
    rule = {"direction": "ingress", "protocol": "tcp"}
    cloud.api.create_security_group_rule(
        security_group_id=cloud.security_group.id, **rule
    )
    scenes = []
    for node in (1, UNLOADED):
        roles = dict.fromkeys(("free", "watched", "peer"), (net, node, secured))
        scenes.append(cloud.vms(**roles, monitor=(net, node)))
        cloud.undo.enter_context(load.bulk_server(scenes[-1][2]))
    first, different = _sample(cloud, *scenes)
    with _exchanged(cloud.lab):
        second, others = _sample(cloud, *reversed(scenes))
    for name in OURS:
        for metric, unit, target in (
            ("rate", "Mbit/s", 0.98),
            ("cpu", "µs a frame", None),
        ):
            both = {
                label: list(map(_mean, first[metric][variant], second[metric][variant]))
                for label, variant in ((name, name), (BASELINE, (name, BASELINE)))
            }
            yield compare(f"{name}, {metric}", unit, both, BASELINE, name, least=target)
        actions = different[name] | others[name]
        print(*(f"    {each}\n" for each in actions), sep="", end="")
        yield Figure(
            f"{name}, other datapath actions", "", [len(actions)], most=0, is_count=True
        )


def _mean(*values):
    return statistics.geometric_mean(values)


def _sample(cloud, loaded, unloaded):
    """Each node has two senders, since a switch that gets fewer turns is slower."""
    pairs = {}
    for number, name in enumerate(OURS):
        pairs[name] = loaded[number], loaded[2]
        pairs[name, BASELINE] = unloaded[number], unloaded[2]
    loads = {name: functools.partial(turns.bulk, *pair) for name, pair in pairs.items()}
    _, watched, _, monitor = loaded
    with cloud.contracts((watched, monitor, {"flow": f"tcp; tp_dst = {OPEN_TCP}"})):
        actions = {name: _actions(cloud, *pair) for name, pair in pairs.items()}
        assert all(actions.values())
        samples = turns.interleave(loads, 3 * cloud.rounds)
    return samples, {name: actions[name] ^ actions[name, BASELINE] for name in OURS}


@contextlib.contextmanager
def _exchanged(lab):
    """Node 1 has the extensions of the node without FlowTap, and that one has its."""

    def exchange(losing, gaining):
        files = [lab.files.config("agent", node) for node in (losing, gaining)]
        texts = [file.read_text() for file in files]
        for file, own, other in zip(files, texts, reversed(texts), strict=True):
            file.write_text(_EXTENSIONS.sub(_EXTENSIONS.search(other)[0], own))
        for node in (losing, gaining):
            lab.service("agent", node).restart()
        node = lab.node(losing)
        node.vsctl("del-port", "flowtap-vxlan")
        node.check(["ovs-ofctl", "del-flows", "br-int", switch.OURS])
        heard = "SELECT 1 FROM agents WHERE host = %s AND configurations LIKE %s"
        assert holds(lambda: lab.sql(heard, [lab.node(gaining).host, '%"flowtap"%']))
        load.wait_until_idle(lab.service("neutron-rpc").pid)

    exchange(1, UNLOADED)
    try:
        yield
    finally:
        exchange(UNLOADED, 1)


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
