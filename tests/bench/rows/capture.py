"""How soon a capture shows its first frame, against a copy to a port."""

import socket
import time

from flowtap.client.api import Client
from tests.bench import peers
from tests.bench.figures import Figure, compare, interleave
from tests.bench.rows.creation import ALL_PROTOCOLS, MARK, stream
from tests.harness import switch

_COPY = "a copy to a port"


def measure(cloud):
    net, client = cloud.net(), Client(cloud.lab.connect("admin"))
    source, peer, monitor = cloud.vms(
        source=(net, 1), peer=(net, 1), monitor=(cloud.net(), 1)
    )

    def capturing():
        began = time.monotonic()
        with client.capture(source.port_id) as capture:
            next(data for data in capture if MARK in data)
            return time.monotonic() - began

    def copying():
        ends = {"src_port_id": source.port_id, "dst_port_id": monitor.port_id}
        with monitor.socket(socket.AF_PACKET, socket.SOCK_RAW) as listener:
            listener.bind(("eth0", ALL_PROTOCOLS))
            began = time.monotonic()
            with peers.resource(cloud, "/flowtaps", **ends):
                while MARK not in listener.recv(2000):
                    pass
                return time.monotonic() - began

    def sample(work):
        took = work()
        switch.assert_idle(cloud.lab.node(1))
        return {"time": 1000 * took}

    with stream(source, peer):
        variants = {
            "FlowTap": lambda: sample(capturing),
            _COPY: lambda: sample(copying),
        }
        samples = interleave(variants, cloud.rounds)
    yield Figure("the first frame", "ms", samples["time"]["FlowTap"], most=1000)
    yield compare("capture call to first frame", "ms", samples["time"], _COPY)
