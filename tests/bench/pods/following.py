"""How soon a new pod has its rules, and a new label is in force, on real Kubernetes."""

import concurrent.futures
import contextlib
import socket
import threading
import time

import psutil
from lightkube import Client, KubeConfig
from lightkube.resources.core_v1 import Node, Pod

from flowtap.lab.kubernetes import plan, pod
from flowtap.lab.kubernetes.cluster import Cluster
from flowtap.lab.kubernetes.deployment import Deployment
from flowtap.lab.lab import Lab
from flowtap.lab.options import Options
from tests.bench.figures import Figure
from tests.bench.pods.loads import PORT
from tests.harness.waiting import holds

_SERVICES, _ON_A_NODE, _IN_THE_CLUSTER = 50, 100, 5000
_PAUSE, _SILENCE, _PATIENCE = 0.002, 1, 120
_POLICY = "\n".join(
    [
        *(f'part("s{n}")' for n in range(_SERVICES)),
        'service(name, pod) :- part(name), kubernetes:pod_labels(pod, "app", name)',
        "execute[flowtap:isolate(name)] :- part(name)",
        *(
            f'may_connect("s{n}", "s{(n + step) % _SERVICES}", "udp", {PORT})'
            for n in range(_SERVICES)
            for step in (1, 2, 3)
        ),
    ]
)
_ALLOWED, _DENIED, _SERVER = "s0", "s10", "s1"
# The runtime calls this in the plugin's place.
_TIMED, _TIMES = "/opt/cni/bin/timed", "/run/additions"
_STOPWATCH = f"""#!/bin/bash
began=${{EPOCHREALTIME/[.,]}}
{_TIMED}/flowtap || exit
ended=${{EPOCHREALTIME/[.,]}}
[ "$CNI_COMMAND" != ADD ] || echo $((ended - began)) >>{_TIMES}
"""


class _Bench:
    def __init__(self, lab):
        self.lab, self.cluster = lab, Cluster(lab)
        self.api = Client(KubeConfig.from_file(plan.kubeconfig(lab.files)), "default")
        for node in self.cluster.nodes:
            node.path(_TIMED).mkdir()
            node.path("/opt/cni/bin/flowtap").touch(0o755)
            node.path("/opt/cni/bin/flowtap").write_text(_STOPWATCH)
        options = "--across-nodes=vxlan", f"--cni-bin-dir={_TIMED}"
        flowtap = Deployment(self.cluster)
        flowtap.deploy(_POLICY, *options)
        self._daemon = psutil.Process(flowtap.pods()[0].pid)

    def cpu_seconds(self):
        """Of the first node's daemon. Unlike a delay, they hold on a busy machine."""
        return sum(self._daemon.cpu_times()[:2])

    def add(self):
        """Milliseconds from the plugin's start to its end, for an isolated pod."""
        times = self.cluster.nodes[0].path(_TIMES)
        times.write_text("")
        manifest = pod.manifest("added", 1, {"app": _ALLOWED})
        self.cluster.run_pods(manifest)
        (taken,) = times.read_text().split()
        self.cluster.delete(manifest)
        return int(taken) / 1000

    def relabel(self, client, server, rounds):
        """Seconds from the call to the first datagram let in, and to the last."""
        grants, revocations = [], []
        with _arrivals(client, server) as arrived, self.lab.control.network():

            def label(app):
                arrived.clear()
                began = time.monotonic()
                self.api.patch(Pod, client.name, {"metadata": {"labels": {"app": app}}})
                return began

            for _ in range(rounds):
                assert not holds(lambda: arrived, _SILENCE), "it is not denied"
                began = label(_ALLOWED)
                assert holds(lambda: arrived, _PATIENCE)
                grants.append(arrived[0] - began)
                time.sleep(_SILENCE)
                began = label(_DENIED)

                def last(began=began):
                    return arrived[-1] if arrived else began

                assert holds(lambda: time.monotonic() > last() + _SILENCE, _PATIENCE)
                revocations.append(last() - began)
                arrived.clear()
        return grants, revocations

    def fill(self):
        """The first node's pods are real. The others are objects, on absent nodes."""
        here = f"--field-selector=spec.nodeName={plan.node_name(1)}"

        def running():
            found = self.cluster.get("pods", "--all-namespaces", here)
            return sum(each["status"]["phase"] == "Running" for each in found)

        self.cluster.apply(*(_member(n) for n in range(running(), _ON_A_NODE)))
        assert holds(lambda: running() == _ON_A_NODE, 10 * _PATIENCE, pause=2)
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            list(pool.map(self._imagine, range(1, _IN_THE_CLUSTER // _ON_A_NODE)))
        found = self.cluster.kubectl("get", "pods", "--all-namespaces", "--output=name")
        assert len(found.split()) >= _IN_THE_CLUSTER

    def _imagine(self, number):
        node, forever = f"absent{number}", [{"operator": "Exists"}]
        with self.lab.control.network():
            # Or its pods would be collected.
            self.api.create(Node.from_dict({"metadata": {"name": node}}))
            for n in range(_ON_A_NODE):
                whose = number * _ON_A_NODE + n
                manifest = _member(whose, nodeName=node, tolerations=forever)
                self.api.create(Pod.from_dict(manifest))
                ips = (
                    f"10.244.{100 + number}.{n + 2}",
                    f"fd00:244:0:{100 + number}::{n + 2}",
                )
                status = {"phase": "Running", "podIPs": [{"ip": ip} for ip in ips]}
                status["podIP"] = ips[0]
                self.api.patch(Pod.Status, f"member{whose}", {"status": status})


def _member(number, **spec):
    return pod.manifest(f"member{number}", 1, {"app": f"s{number % _SERVICES}"}, **spec)


@contextlib.contextmanager
def _arrivals(client, server):
    """The client sends without end. This list has when each datagram has arrived."""
    arrived, is_over = [], threading.Event()
    near, far = (each.socket(type=socket.SOCK_DGRAM) for each in (client, server))

    def send():
        while not is_over.wait(_PAUSE):
            near.sendto(b"?", (server.ips[0], PORT))
            with contextlib.suppress(BlockingIOError):
                while far.recv(1, socket.MSG_DONTWAIT):
                    arrived.append(time.monotonic())

    with near, far, concurrent.futures.ThreadPoolExecutor() as pool:
        far.bind(("", PORT))
        sending = pool.submit(send)
        try:
            yield arrived
        finally:
            is_over.set()
            sending.result()


def measure(rounds):
    """a new pod and a changed label, on the lab's Kubernetes"""
    lab = Lab()
    lab.up(Options(features={"kubernetes"}, without={"openstack"}))
    with contextlib.ExitStack() as stack:
        stack.callback(lab.down)
        bench = _Bench(lab)

        def additions(size):
            before = bench.cpu_seconds()
            taken = [bench.add() for _ in range(rounds)]
            yield Figure(f"The plugin's ADD, {size}", "ms", taken, most=100)
            spent = (bench.cpu_seconds() - before) / rounds
            yield Figure("The daemon's CPU from a pod's start to its end", "s", [spent])

        def labels(size):
            before = bench.cpu_seconds()
            grants, revocations = bench.relabel(client, server, rounds)
            spent = (bench.cpu_seconds() - before) / rounds / 2
            yield Figure(f"A label that allows, {size}", "s", grants, most=1)
            yield Figure(f"A label that denies, {size}", "s", revocations, most=1)
            yield Figure("The daemon's CPU for a label", "s", [spent])

        yield from additions("1 pod")
        client = bench.cluster.run_pod("client", 1, {"app": _DENIED})
        server = bench.cluster.run_pod("server", 2, {"app": _SERVER})
        yield from labels("2 pods")
        bench.fill()
        size = f"{_ON_A_NODE} pods on the node and {_IN_THE_CLUSTER:,} in all"
        yield from labels(size)
        yield from additions(size)
