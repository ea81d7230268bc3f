"""Nodes with pods that the real CNI plugins have wired, and a daemon on each.

site = Site(nodes=2)                   # site.close() ends it all
site.set_policy(text); site.start()
web = site.nodes[0].pod("web", app="web")
"""

import contextlib
import json
import shutil
import signal
import socket
import subprocess
import sys
import uuid
from pathlib import Path

from flowtap import files, namespaces
from flowtap.lab import host, layout
from flowtap.lab.host import Host
from flowtap.pods import control
from flowtap.pods.cni import plugin
from flowtap.pods.errors import PodsError
from tests.harness.waiting import holds

PLUGINS = Path("/usr/lib/cni")
ROOT = Path(__file__).parents[2]


class CniError(Exception):
    pass


class Site:
    """The nodes are on one link, and route to each other's pods."""

    def __init__(self, nodes=1, across_nodes="vxlan", underlay=4):
        self.files = layout.Layout(layout.ROOT / f"pods-{uuid.uuid4().hex[:8]}")
        self.root, self.across_nodes, self.underlay = (
            self.files.root,
            across_nodes,
            underlay,
        )
        for name in ("pids", "log", "cluster"):
            (self.root / name).mkdir(parents=True)
        host.pin_membership(self.files)
        self.pods, self.fronts, self.mark = {}, {}, ""
        #: It is on the nodes' link, and is no part of the cluster.
        self.outside = Host(self.files, "outside")
        self.outside.boot()
        self.outside.ip, self.outside.ip6 = "198.18.0.1", "fd00:18::1"
        self.outside.configure(
            "ip link add segment type bridge",
            "ip link set segment up",
            f"ip address add {self.outside.ip}/24 dev segment",
            f"ip address add {self.outside.ip6}/64 dev segment nodad",
        )
        self.nodes = [Node(self, number) for number in range(1, nodes + 1)]
        for one in (self.outside, *self.nodes):
            for other in self.nodes:
                if one is not other:
                    one.configure(
                        f"ip route add {other.ranges[0]} via {other.ip}",
                        f"ip route add {other.ranges[1]} via {other.ip6}",
                    )
        self.publish()

    def close(self):
        if not self.root.exists():
            return
        host.kill_membership(self.files)
        shutil.rmtree(self.root)
        with contextlib.suppress(OSError):
            layout.ROOT.rmdir()

    def publish(self):
        cluster = {
            "pods": {pod.uid: pod.facts for pod in self.pods.values()},
            "fronts": list(self.fronts.items()),
            "mark": self.mark,
            "hosts": [
                a for n in self.nodes for a in (n.ip, n.ip6, n.gateway, n.gateway6)
            ],
        }
        files.save(self.root / "cluster" / "cluster.json", cluster)

    def set_policy(self, text):
        files.replace(self.root / "policy.dl", text)

    def set_front(self, address, protocol, port, endpoints, sticky=False):
        """What a Kubernetes service would give. No endpoint removes it."""
        self.fronts[address, socket.getprotobyname(protocol), port] = endpoints, sticky
        self.publish()

    def start(self, **options):
        for node in self.nodes:
            node.start(wait=False, **options)
        for node in self.nodes:
            node.wait()

    def settle(self):
        """Until every daemon has followed all that was changed before."""
        for _ in self.nodes:  # What one node then announces, the others must follow.
            self.mark = uuid.uuid4().hex
            self.publish()
            for node in self.nodes:
                seen = self.root / "cluster" / f".{node.name}.seen"
                wanted = [self.mark, (self.root / "policy.dl").read_text()]
                assert holds(lambda s=seen, w=wanted: files.load(s) == w, pause=0.01)

    def alerts(self):
        logs = self.root.glob("log/*/alerts.log")
        return [
            json.loads(line) for log in logs for line in log.read_text().splitlines()
        ]


class Node(Host):
    def __init__(self, site, number):
        self.site, self.name, self.daemon = site, f"node{number}", None
        super().__init__(site.files, self.name)
        self.ip, self.ip6 = f"198.18.0.{10 + number}", f"fd00:18::{10 + number}"
        self.ranges = f"198.19.{number}.0/24", f"fd00:19:{number}::/64"
        self.gateway, self.gateway6 = f"198.19.{number}.1", f"fd00:19:{number}::1"
        self.log = site.files.log(self.name)
        self.boot()
        site.outside.configure(
            f"ip link add {self.name} type veth peer uplink netns {self.pid}",
            f"ip link set {self.name} master segment up",
        )
        self.configure(
            "cd /proc/sys/net; echo 0 > ipv6/conf/default/accept_dad",
            "echo 0 > ipv6/conf/default/addr_gen_mode",
            "echo 1 > ipv4/ip_forward; echo 1 > ipv6/conf/all/forwarding",
            "cd ipv6/conf/uplink; echo 0 > accept_dad; echo 0 > addr_gen_mode",
            "ip link set uplink up",
            f"ip address add {self.ip}/24 dev uplink",
            f"ip address add {self.ip6}/64 dev uplink nodad",
            f"ip route add default via {site.outside.ip}",
            f"ip route add default via {site.outside.ip6}",
        )
        ipam = {
            "type": "host-local",
            "dataDir": "/run/ipam",
            "ranges": [[{"subnet": each}] for each in self.ranges],
            "routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}],
        }
        #: The chain that new pods get.
        self.plugins = [
            {"type": "bridge", "bridge": "cni0", "isGateway": True, "ipam": ipam},
            {"type": "flowtap", "direct": True},
        ]

    def path(self, name):
        return Path(f"/proc/{self.pid}/root{name}")

    def start(self, mode="enforce", standalone=False, wait=True, options=()):
        """``standalone`` runs the real command, with no cluster and these options."""
        site = self.site
        given = {"root": str(site.root), "node": self.name, "mode": mode}
        given["address"] = self.ip if site.underlay == 4 else self.ip6
        given["across_nodes"] = site.across_nodes
        argv = [sys.executable, "-m", "tests.harness.pod_daemon", json.dumps(given)]
        if standalone:
            argv = ["flowtap-pods", "run", f"--policy={site.root / 'policy.dl'}"]
            argv += [
                f"--mode={mode}",
                f"--log-directory={site.root / 'log' / self.name}",
                *options,
            ]
        elif site.across_nodes == "wireguard":
            self._offer_wireguard()
        with self.log.open("a") as log:
            self.daemon = self.popen(argv, cwd=ROOT, stdout=log, stderr=log)
        if wait:
            self.wait()

    def _offer_wireguard(self):
        line = self.path("/run/wireguard/flowtap-wg.sock")
        trial = ["unshare", "-n", "ip", "link", "add", "trial", "type", "wireguard"]
        if not line.exists() and self.run(trial).returncode:
            self.spawn(["wireguard-go", "-f", "flowtap-wg"], self.log, {})
            assert holds(line.exists)

    def wait(self):
        def is_ready():
            assert self.daemon.poll() is None, self.log.read_text()
            with contextlib.suppress(PodsError):
                return self.status()["is_ready"]

        assert holds(is_ready), self.log.read_text()

    def stop(self, number=signal.SIGKILL):
        self.daemon.send_signal(number)
        self.daemon.wait()

    def status(self):
        return control.ask(self.path("/run/flowtap-pods/control"), {"type": "query"})

    def pod(self, name, facts=None, **labels):
        """``facts`` has more fields of `flowtap.pods.world.Pod`."""
        pod = Pod(self, name, labels, facts or {})
        try:
            pod.call("ADD")
        except CniError:
            pod.delete()
            raise
        return pod


class Pod:
    def __init__(self, node, name, labels, facts):
        self.node, self.name, self.uid = node, name, str(uuid.uuid4())
        self.plugins, self.result = list(node.plugins), None
        self.facts = {"uid": self.uid, "namespace": "shop", "name": name}
        self.facts |= {"node": node.name, "labels": labels, **facts}
        self.namespace = f"/run/netns/{self.uid}"
        node.configure(f"ip netns add {self.uid}", f"ip -n {self.uid} link set lo up")
        node.site.pods[self.uid] = self
        node.site.publish()

    def call(self, command):
        """Runs the chain, as a runtime does."""
        told = f"K8S_POD_UID={self.uid};K8S_POD_NAMESPACE=shop;K8S_POD_NAME={self.name}"
        variables = {"COMMAND": command, "CONTAINERID": self.uid, "IFNAME": "eth0"}
        variables |= {"NETNS": self.namespace, "PATH": str(PLUGINS)}
        variables["ARGS"] = f"IgnoreUnknown=1;{told}"
        env = host.environment() | {f"CNI_{k}": v for k, v in variables.items()}
        labels = [{"key": k, "value": v} for k, v in self.facts["labels"].items()]
        for config in self.plugins[:: -1 if command == "DEL" else 1]:
            kind = config["type"]
            argv = [sys.executable, "-IS", plugin.__file__]
            config = {"cniVersion": "1.0.0", "name": "pods", **config}
            config |= {"args": {"cni": {"labels": labels}}}
            if self.result:
                config["prevResult"] = self.result
            done = subprocess.run(
                self.node.command(argv if kind == "flowtap" else [PLUGINS / kind]),
                input=json.dumps(config),
                env=env,
                capture_output=True,
                text=True,
            )
            if done.returncode:
                raise CniError(done.stdout or done.stderr)
            if command == "ADD":
                self.result = json.loads(done.stdout)
        if command == "ADD":
            found = [each["address"].split("/")[0] for each in self.result["ips"]]
            self.ip, self.ip6 = [*found, None][:2]
            *_, outer, own = self.result["interfaces"]
            self.mac, self.host_device = own["mac"], outer["name"]

    def delete(self):
        self.call("DEL")
        self.node.check(["ip", "netns", "delete", self.uid])
        del self.node.site.pods[self.uid]
        self.node.site.publish()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.delete()

    def update(self, **facts):
        self.facts |= facts
        self.node.site.publish()

    def status(self):
        return next(p for p in self.node.status()["pods"] if p["uid"] == self.uid)

    def network(self):
        return namespaces.entered(self.node.path(self.namespace))

    def socket(self, family=socket.AF_INET, type=socket.SOCK_STREAM, proto=0):
        with self.network():
            return socket.socket(family, type, proto)

    def command(self, argv):
        return self.node.command(["ip", "netns", "exec", self.uid, *argv])

    def run(self, argv, **kwargs):
        return self.node.run(["ip", "netns", "exec", self.uid, *argv], **kwargs)

    def popen(self, argv, **kwargs):
        return self.node.popen(["ip", "netns", "exec", self.uid, *argv], **kwargs)
