"""FlowTap and its peers, each on nodes of its own that the real CNI plugins wire."""

import contextlib
from typing import NamedTuple

from tests.bench.pods.loads import PORT
from tests.harness import pod_traffic
from tests.harness.pod_nodes import Site
from tests.harness.waiting import holds

FRONT = "198.20.0.1"
_PODS = "198.19.0.0/16"
_CLOSED = PORT + 1
# Rules are dealt to these, since a service has at most 4,096.
_PAIRS = ("client", "server"), ("a", "b"), ("c", "d")
_OVERLAY_MTU = 1450


class Way(NamedTuple):
    client: object
    server: object
    address: str


def _idle_rules(count):
    """The load's own rule makes one more. No two ports join into a range."""
    return [(*_PAIRS[n % len(_PAIRS)], 10_000 + 2 * n) for n in range(count - 1)]


def _feed(node, text, *argv):
    done = node.run(argv, input=text)
    assert not done.returncode, done.stderr


def _filter_bridged(host, is_on):
    """The setting is each namespace's own."""
    tables = ("iptables", "ip6tables", "arptables")
    host.check(
        ["sysctl", *(f"net.bridge.bridge-nf-call-{t}={is_on:d}" for t in tables)]
    )


class Network:
    """The client is on the first node, and the server on the last."""

    def __init__(self, stack, nodes=1, across_nodes="vxlan"):
        self.site = stack.enter_context(contextlib.closing(Site(nodes, across_nodes)))
        self.nodes = self.site.nodes
        for host in (self.site.outside, *self.nodes):
            _filter_bridged(host, False)

    def _populate(self):
        self.client = self.nodes[0].pod("client", app="client")
        self.server = self.nodes[-1].pod("server", app="server")
        for pod in (self.client, self.server):
            # Or new connections would run out of ports.
            assert not pod.run(
                ["sysctl", "net.ipv4.tcp_max_tw_buckets=1000"]
            ).returncode
        self._expect(self.client, self.server, PORT)

    def _expect(self, client, server, port, is_open=True):
        with server.socket() as listener:
            listener.bind(("", port))
            listener.listen()

            def connects():
                with (
                    contextlib.suppress(OSError),
                    pod_traffic.connect(client, server.ip, port, seconds=0.3),
                ):
                    return True

            assert holds(connects) if is_open else not connects(), (port, is_open)

    def way(self, address=None):
        return Way(self.client, self.server, address or self.server.ip)

    def bridge(self, **options):
        for node in self.nodes:
            node.plugins = [node.plugins[0] | options]
        self._populate()
        return self

    def cable(self):
        """A veth pair from one pod to the other, which no network of veths can beat."""
        ends = self.client, self.server
        self.nodes[0].configure(
            "ip link set cni0 down",
            f"ip -n {ends[0].uid} link add cable type veth peer cable"
            f" netns {ends[1].uid}",
            *(
                f"ip -n {own.uid} address add {own.ip} peer {far.ip} dev cable;"
                f" ip -n {own.uid} link set cable up"
                for own, far in (ends, ends[::-1])
            ),
        )
        return self

    def overlay(self):
        """As flannel's VXLAN back end: routes and fixed neighbours, and no learning."""
        for node, other in (self.nodes, self.nodes[::-1]):
            own, far = (n.ranges[0].partition("/")[0] for n in (node, other))
            mac, far_mac = (f"02:00:00:00:00:0{n.name[-1]}" for n in (node, other))
            node.configure(
                f"ip link add overlay address {mac} type vxlan id 1 dstport 8472"
                f" local {node.ip} dev uplink nolearning",
                f"ip address add {own}/32 dev overlay",
                "ip link set overlay up",
                f"ip neighbour add {far} lladdr {far_mac} dev overlay",
                f"bridge fdb add {far_mac} dev overlay dst {other.ip}",
                f"ip route replace {other.ranges[0]} via {far} dev overlay onlink",
            )
        return self.bridge(mtu=_OVERLAY_MTU)

    def iptables(self, rules=1):
        """It keeps no state, and the rule that matches is last."""
        lines = [
            f"-A FORWARD -s {self.client.ip} -p tcp --dport {port} -j ACCEPT"
            for *_, port in _idle_rules(rules)
        ]
        last = f"-A FORWARD -s {_PODS} -d {_PODS} -j ACCEPT"
        for node in self.nodes:
            _filter_bridged(node, True)
            node.check(["iptables", "-P", "FORWARD", "DROP"])
        self._expect(self.client, self.server, PORT, is_open=False)
        for node in self.nodes:
            text = "\n".join(["*filter", *lines, last, "COMMIT\n"])
            _feed(node, text, "iptables-restore", "--noflush")
        self._expect(self.client, self.server, PORT)
        return self

    def nftables(self):
        ends = f"{self.client.ip} . {self.server.ip}"
        table = f"""table ip pods {{
            set allowed {{ type ipv4_addr . ipv4_addr . inet_proto . inet_service
                elements = {{ {ends} . tcp . {PORT}, {ends} . udp . {PORT} }} }}
            chain forward {{ type filter hook forward priority 0; policy drop;
                ct state established,related accept
                ip saddr . ip daddr . ip protocol . th dport @allowed accept; }}
        }}\n"""
        for node in self.nodes:
            _filter_bridged(node, True)
            _feed(node, table, "nft", "-f", "-")
        self._expect(self.client, self.server, _CLOSED, is_open=False)
        return self

    def proxy(self):
        """The chains that kube-proxy writes for a service with one endpoint."""
        lines = ["*nat", *(f":{c} -" for c in ("SERVICES", "TCP", "UDP", "MARK-MASQ"))]
        lines += ["-A PREROUTING -j SERVICES", "-A MARK-MASQ -j MARK --or-mark 0x4000"]
        lines += ["-A POSTROUTING -m mark --mark 0x4000/0x4000 -j MASQUERADE"]
        for kind in ("TCP", "UDP"):
            lines += [
                f"-A SERVICES -d {FRONT} -p {kind} --dport {PORT} -j {kind}",
                f"-A {kind} -s {self.server.ip} -j MARK-MASQ",
                f"-A {kind} -p {kind} -j DNAT --to-destination {self.server.ip}:{PORT}",
            ]
        _feed(self.nodes[0], "\n".join([*lines, "COMMIT\n"]), "iptables-restore")
        return self

    def flowtap(self, rules=1, protocols=("tcp", "udp")):
        """Both pods are isolated. The nodes forward nothing, so all must be direct."""
        idle = _idle_rules(rules)
        names = sorted({"client", "server", *(n for rule in idle for n in rule[:2])})
        lines = [
            *(f'part("{name}")' for name in names),
            'service(name, pod) :- part(name), kubernetes:pod_labels(pod, "app", name)',
            "execute[flowtap:isolate(name)] :- part(name)",
            *(f'may_connect("client", "server", "{p}", {PORT})' for p in protocols),
        ]
        self.site.set_policy("\n".join(lines))
        self.site.start()
        for node in self.nodes:
            _filter_bridged(node, True)
            node.check(["iptables", "-P", "FORWARD", "DROP"])
        self._populate()
        pods = {"client": self.client, "server": self.server}
        pods |= {n: self.nodes[0].pod(n, app=n) for n in names if n not in pods}
        lines += [f'may_connect("{a}", "{b}", "tcp", {port})' for a, b, port in idle]
        self.site.set_policy("\n".join(lines))
        for client, server, port in idle[-len(_PAIRS) :]:
            self._expect(pods[client], pods[server], port)
        self._expect(self.client, self.server, _CLOSED, is_open=False)
        return self

    def front(self):
        for protocol in ("tcp", "udp"):
            self.site.set_front(FRONT, protocol, PORT, [(self.server.ip, PORT)])
        echo = pod_traffic.Echo(self.server, PORT)
        with contextlib.closing(echo):
            assert holds(
                lambda: pod_traffic.reaches(self.client, FRONT, PORT, seconds=1)
            )
        return self
