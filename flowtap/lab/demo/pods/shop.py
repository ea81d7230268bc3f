"""The story's pods, their policy, and what the honest ones do."""

import contextlib
import json
import socket
from collections.abc import Iterator
from typing import Any

from flowtap.lab import processes
from flowtap.lab.kubernetes import pod
from flowtap.lab.kubernetes.cluster import Cluster
from flowtap.lab.kubernetes.pod import Pod

NAMESPACE = "shop"
HTTP, ECHO, ORDERS = 8080, 7000, 7001
#: For what should come.
PATIENTLY = 20
POLICY = f"""\
part("web")  part("cache")  part("db")  part("guest")  part("guest-cache")
service(app, pod) :- part(app), kubernetes:pod_labels(pod, "app", app)
execute[flowtap:isolate(app)] :- part(app)
may_connect("web", "cache", "tcp", {HTTP})
may_connect("web", "cache", "tcp", {ECHO})
may_connect("web", "cache", "udp", {ORDERS})
may_connect("web", "db", "tcp", {HTTP})
may_connect("guest", "guest-cache", "tcp", {HTTP})
"""
_SERVE = f"""
echo "this is $0" >/tmp/index.html
nc -ll -p {ECHO} -e cat &
exec httpd -f -h /tmp -p {HTTP}
"""
_EVERY_PROTOCOL = 3


def _manifest(name: str, node: int = 1, **spec: Any) -> pod.Manifest:
    command = "sh", "-c", _SERVE, name
    return pod.manifest(name, node, {"app": name}, command, NAMESPACE, **spec)


class Shop:
    """Intruders hold ``guest``, and ``agent``, which is on its node's network."""

    def __init__(self, cluster: Cluster) -> None:
        cluster.create_namespace(NAMESPACE)
        self.pods = cluster.run_pods(
            *map(_manifest, ("web", "cache", "guest", "guest-cache")),
            _manifest("db", 2),
            _manifest("agent", hostNetwork=True),
        )
        self.web, self.cache, self.guest, self.guest_cache, self.db = self.pods[:-1]
        self.agent = self.pods[-1]
        self.resolver = cluster.pod("coredns", "kube-system")
        self.gateway: str = _ip(self.guest, "route", "show", "default")["gateway"]
        processes.wait_for("the pods' servers", self.works)

    def works(self) -> bool:
        """Whether all that the policy allows is served."""
        pairs = (self.web, self.cache), (self.web, self.db)
        return all(
            fetch(client, server.ips[0]) == page(server)
            for client, server in (*pairs, (self.guest, self.guest_cache))
        )


def page(server: Pod) -> str:
    return f"this is {server.name}"


def connect(client: Pod, address: str, port: int, seconds: float) -> socket.socket:
    with contextlib.ExitStack() as undo:
        line = undo.enter_context(client.socket())
        line.settimeout(seconds)
        line.connect((address, port))
        undo.pop_all()
    return line


def fetch(
    client: Pod, address: str, token: str = "", seconds: float = PATIENTLY
) -> str | None:
    with contextlib.suppress(OSError), connect(client, address, HTTP, seconds) as line:
        line.settimeout(PATIENTLY)
        line.sendall(f"GET / HTTP/1.0\r\nCookie: {token}\r\n\r\n".encode())
        with line.makefile() as answer:
            return answer.read().partition("\n\n")[2].strip()
    return None


def _ip(host: Pod, *words: str) -> Any:
    return json.loads(host.check(["ip", "-json", *words]))[0]


def _octets(text: str) -> bytes:
    return bytes.fromhex(text.replace(":", ""))


def mac(host: Pod) -> bytes:
    return _octets(_ip(host, "link", "show", "eth0")["address"])


def believed_mac(host: Pod, address: str) -> bytes:
    return _octets(_ip(host, "neighbour", "show", address)["lladdr"])


def veth(host: Pod) -> str:
    """The name of its device in its node's namespace."""
    index = _ip(host, "link", "show", "eth0")["link_index"]
    with host.node.network():
        return socket.if_indextoname(index)


@contextlib.contextmanager
def wire(host: Pod, device: str = "eth0") -> Iterator[socket.socket]:
    """As tcpdump opens a device. A pod may do that with the default CAP_NET_RAW."""
    with host.socket(socket.AF_PACKET, socket.SOCK_RAW) as line:
        line.bind((device, _EVERY_PROTOCOL))
        yield line


def frames(line: socket.socket, silence: float = 0) -> Iterator[bytes]:
    line.settimeout(silence)
    with contextlib.suppress(TimeoutError, BlockingIOError):
        while True:
            yield line.recv(1 << 16)
