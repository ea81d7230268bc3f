"""How soon new contracts work, against tap-as-a-service."""

import concurrent.futures
import contextlib
import socket
import threading
import time

from tests.bench import peers
from tests.bench.figures import compare, interleave
from tests.harness import switch
from tests.harness.waiting import PATIENCE, holds

MARK = b"first copy"
ALL_PROTOCOLS = 3


def measure(cloud):
    net, quarters = cloud.net(), cloud.net()
    source, peer, monitor = cloud.vms(
        source=(net, 1), peer=(net, 1), monitor=(quarters, 1)
    )
    service = cloud.undo.enter_context(peers.tap_service(cloud, monitor))
    with stream(source, peer):
        yield from _first_copy(cloud, source, monitor, service)
    if not cloud.quick:
        yield from _hundred(cloud, monitor, service)


@contextlib.contextmanager
def stream(source, peer):
    """A datagram every 2 ms."""
    ended = threading.Event()

    def send():
        while not ended.wait(0.002):
            out.sendto(MARK, (peer.ips[0], 9))

    with (
        source.socket(type=socket.SOCK_DGRAM) as out,
        peer.socket(type=socket.SOCK_DGRAM) as sink,
        concurrent.futures.ThreadPoolExecutor() as pool,
    ):
        sink.bind(("", 9))
        pool.submit(send)
        try:
            yield
        finally:
            ended.set()


def _first_copy(cloud, source, monitor, service):
    def arrival(listener):
        while MARK not in listener.recv(2000):
            pass
        return time.monotonic()

    def sample(collection, **attributes):
        with (
            monitor.socket(socket.AF_PACKET, socket.SOCK_RAW) as listener,
            concurrent.futures.ThreadPoolExecutor() as pool,
        ):
            listener.bind(("eth0", ALL_PROTOCOLS))
            listener.settimeout(PATIENCE)
            arrived, began = pool.submit(arrival, listener), time.monotonic()
            with peers.resource(cloud, collection, **attributes):
                answered = time.monotonic() - began
                took = arrived.result() - began
                time.sleep(0.3)
            # Until the copies have stopped.
            listener.settimeout(0.5)
            with contextlib.suppress(TimeoutError):
                while True:
                    arrival(listener)
        switch.assert_idle(cloud.lab.node(1))
        return {"time": 1000 * took, "call": 1000 * answered}

    ours = {"src_port_id": source.port_id, "dst_port_id": monitor.port_id}
    theirs = {"source_port": source.port_id, "tap_service_id": service}
    variants = {
        "FlowTap": lambda: sample("/flowtaps", **ours),
        peers.TAAS: lambda: sample("/taas/tap_flows", direction="BOTH", **theirs),
    }
    samples = interleave(variants, cloud.rounds * (1 if cloud.quick else 9))
    yield compare(
        "create call to first copy", "ms", samples["time"], peers.TAAS, most=0.5
    )
    yield compare("create call to its answer", "ms", samples["call"], peers.TAAS)


def _hundred(cloud, monitor, service):
    ports = cloud.idle_ports(1, 100)
    cloud.wait_for_neutron()

    def ours():
        specs = [{"src_port_id": id, "dst_port_id": monitor.port_id} for id in ports]
        began = time.monotonic()
        made = cloud.rest("POST", "/flowtaps", {"flowtaps": specs})["flowtaps"]
        assert holds(cloud.all_active)
        took = time.monotonic() - began
        for contract in made:
            cloud.client.delete_flowtap(contract["id"])
        switch.assert_idle(cloud.lab.node(1))
        return {"time": took}

    def theirs():
        began = time.monotonic()
        with peers.tap_flows(cloud, service, *ports):
            return {"time": time.monotonic() - began}

    samples = interleave({"FlowTap": ours, peers.TAAS: theirs}, cloud.rounds)
    yield compare("100 until ACTIVE", "s", samples["time"], peers.TAAS, most=0.1)
