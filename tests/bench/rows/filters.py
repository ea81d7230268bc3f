"""1 to 1,000 contracts on a port, for service ports below the ephemeral range."""

import functools
import random

from tests.bench import load, turns
from tests.bench.figures import Figure, compare
from tests.harness.waiting import holds

COUNTS = (1, 100, 500, 1000)
BASELINE, HASHED = "1 contract", "1 with conn_hash"
SERVICE_PORTS = range(1, 32768)
CLOSING = ("-H", "Connection: close")


def measure(cloud):
    """One contract of each server takes the traffic, and the others none of it."""
    net, chance = cloud.net(), random.Random(1)
    used = (load.WEB_PORT, *load.BULK_PORTS)
    taken = f"tcp; tp_dst = {set(used)}"
    unused = [port for port in SERVICE_PORTS if port not in used]
    filters = {
        f"{count} contract{'s' * (count > 1)}": [
            taken,
            *(f"tcp; tp_dst = {port}" for port in chance.sample(unused, count - 1)),
        ]
        for count in COUNTS
    } | {HASHED: [f"{taken}; conn_hash = 0-127"]}
    specs = {f"server{n}": (net, 1) for n in range(len(filters))}
    client, monitor, *servers = cloud.vms(client=(net, 1), monitor=(net, 1), **specs)
    servers = dict(zip(filters, servers, strict=True))
    for name, server in servers.items():
        cloud.undo.enter_context(load.web_server(server))
        common = {"src_port_id": server.port_id, "dst_port_id": monitor.port_id}
        # They go with their port.
        cloud.client.create_flowtaps(common | {"flow": f} for f in filters[name])
    assert holds(cloud.all_active, pause=0.5)

    for name, server in servers.items():
        yield from _cached(cloud, name, client, server, monitor)
    # Its flows would burden the others' turns.
    del servers[HASHED]
    for metric, unit, start, options in (
        ("rate", "Mbit/s", turns.bulk, ()),
        ("connections", "a second", turns.web, CLOSING),
    ):
        loads = {
            name: functools.partial(start, client, server, *options)
            for name, server in servers.items()
        }
        samples = turns.interleave(loads, 3 * cloud.rounds)
        for name in list(servers)[1:]:
            target = {"least": 0.97} if name.startswith(str(COUNTS[-1])) else {}
            figure = f"{name}, {metric}"
            yield compare(figure, unit, samples["rate"], BASELINE, name, **target)
            yield compare(
                f"{figure}, CPU", "µs a frame", samples["cpu"], BASELINE, name
            )


def _cached(cloud, name, client, server, monitor):
    node, copies = cloud.lab.node(1), load.frames(monitor)[0]
    load.purge(node)
    made = load.web(client, server, *CLOSING)["rate"] * load.SECONDS
    assert load.frames(monitor)[0] > copies + made
    flows = len(load.datapath_flows(node))
    load.purge(node)
    yield Figure(f"{name}, after {made:,.0f} connections", "datapath flows", [flows])
