"""1 to 1,000 contracts on a port, for service ports below the ephemeral range."""

import functools
import random

from tests.bench import load
from tests.bench.figures import Figure, compare, interleave
from tests.harness.waiting import holds

COUNTS = (1, 100, 500, 1000)
BASELINE, HASHED = "1 contract", "1 with conn_hash"
SERVICE_PORTS = range(1, 32768)


def measure(cloud):
    """One contract of each server takes the traffic, and the others none of it."""
    net, chance = cloud.net(), random.Random(1)
    used = (load.WEB_PORT, load.BULK_PORT)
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
        cloud.undo.enter_context(load.bulk_server(server))
        cloud.undo.enter_context(load.web_server(server))
        common = {"src_port_id": server.port_id, "dst_port_id": monitor.port_id}
        # They go with their port.
        cloud.client.create_flowtaps(common | {"flow": f} for f in filters[name])
    assert holds(cloud.all_active, pause=0.5)
    node = cloud.lab.node(1)

    def sample(server):
        copies = load.frames(monitor)[0]
        transfer = load.bulk(client, server)
        load.purge(node)
        rate = load.web(client, server, "-H", "Connection: close")["rate"]
        cached = len(load.datapath_flows(node))
        load.purge(node)
        assert load.frames(monitor)[0] > copies + rate
        return transfer | {"connections": rate, "flows": cached}

    variants = {name: functools.partial(sample, vm) for name, vm in servers.items()}
    samples = interleave(variants, cloud.rounds)
    for name in list(filters)[1:]:
        target = {"least": 0.97} if name.startswith(str(COUNTS[-1])) else {}
        for metric, unit in (("rate", "Mbit/s"), ("connections", "a second")):
            figure = f"{name}, {metric}"
            yield compare(figure, unit, samples[metric], BASELINE, name, **target)
        yield compare(f"{name}, CPU", "µs a frame", samples["cpu"], BASELINE, name)
    for name in filters:
        yield Figure(f"{name}, cached", "datapath flows", samples["flows"][name])
