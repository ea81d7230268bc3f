"""Pods that serve, services in front of them, and clients that judge by the answers."""

import contextlib
import errno
import socket
import threading
import time
import uuid

from flowtap.lab.kubernetes import pod
from flowtap.lab.options import Options

ALONE = Options(features={"kubernetes"}, without={"openstack"})

#: Every pod tells its name at the first two, and echoes at the third.
HTTP, ADMIN, ECHO = 8080, 9090, 7000
SERVE = f"""
hostname >/tmp/index.html
httpd -h /tmp -p {ADMIN}
nc -ll -p {ECHO} -e cat &
exec httpd -f -h /tmp -p {HTTP}
"""
#: What a forbidden connection is given. An allowed one is given far longer.
BRIEFLY = 1.0

POLICY = f"""
part("web")  part("db")  part("other")
service(app, pod) :- part(app), kubernetes:pod_labels(pod, "app", app)
execute[flowtap:isolate(app)] :- part(app)
may_connect("web", "db", "tcp", {HTTP})
may_connect("web", "db", "tcp", {ECHO})
may_connect("web", "db", "udp", "{ECHO}-{ECHO + 9}")
"""


def connect(host, address, port, seconds=20):
    sock = host.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    try:
        sock.settimeout(seconds)
        sock.connect((address, port))
    except OSError:
        sock.close()
        raise
    return sock


def _attempt(host, address, port, seconds):
    try:
        return connect(host, address, port, seconds)
    except TimeoutError:
        return None
    except OSError as error:
        # A neighbour that may not be found, or a service that has no endpoint yet.
        if error.errno in (errno.EHOSTUNREACH, errno.ECONNREFUSED):
            return None
        raise


def fetch(host, address, port=HTTP, seconds=20):
    """The name of the pod that answers, or None if there is no connection."""
    if not (sock := _attempt(host, address, port, seconds)):
        return None
    with sock, sock.makefile() as answer:
        sock.settimeout(20)
        sock.sendall(b"GET / HTTP/1.0\r\n\r\n")
        return answer.read().partition("\n\n")[2].strip()


def is_closed(host, address, port=HTTP):
    if sock := _attempt(host, address, port, BRIEFLY):
        sock.close()
    return not sock


def seen_by(node, client, address, port=ECHO):
    """How often the node's own namespace sees a marker that goes there and back."""
    marker = uuid.uuid4().bytes
    everything = socket.htons(3)
    with (
        connect(client, address, port) as call,
        node.socket(socket.AF_PACKET, socket.SOCK_RAW, everything) as tap,
    ):
        tap.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
        call.sendall(marker)
        assert call.recv(100) == marker
        tap.setblocking(False)
        seen = 0
        with contextlib.suppress(BlockingIOError):
            while True:
                seen += marker in tap.recv(1 << 16)
        return seen


class Stream(threading.Thread):
    """Numbered datagrams, each of which must be echoed. Nothing is sent again."""

    def __init__(self, client, server, address, port=ECHO):
        super().__init__()
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._near = client.socket(family, socket.SOCK_DGRAM)
        self._far = server.socket(family, socket.SOCK_DGRAM)
        self._far.bind(("", port))
        self._near.connect((address, port))
        self._is_over = threading.Event()
        self.sent, self.lost = 0, []

    def run(self):
        for sock in (self._near, self._far):
            sock.settimeout(3)
        while not self._is_over.wait(0.005):
            self.sent += 1
            try:
                self._near.send(b"%d" % self.sent)
                self._far.sendto(*self._far.recvfrom(100))
                self._near.recv(100)
            except OSError as error:
                self.lost.append((self.sent, time.strftime("%X"), error))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self._is_over.set()
        self.join()
        self._near.close()
        self._far.close()


@contextlib.contextmanager
def unbroken(*pairs):
    """Between each client and server, over both families, no packet may be lost."""
    with contextlib.ExitStack() as stack:
        ways = [(c, s, ip) for c, s in pairs for ip in s.ips]
        calls = [stack.enter_context(connect(c, ip, ECHO)) for c, _, ip in ways]
        streams = [
            stack.enter_context(Stream(*way, ECHO + number))
            for number, way in enumerate(ways)
        ]
        yield
        for call in calls:
            call.sendall(b"still here")
            assert call.recv(100) == b"still here"
    assert [stream.lost for stream in streams] == [[]] * len(streams)
    assert all(stream.sent > 20 for stream in streams)


class Shop:
    """A namespace of its own. A pod named web2 has the label app=web, on node 2."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.namespace = f"shop-{uuid.uuid4().hex[:6]}"
        self.pods = {}
        self._machines = []
        cluster.create_namespace(self.namespace)

    def __getattr__(self, name):
        try:
            return self.pods[name]
        except KeyError:
            raise AttributeError(name) from None

    def manifest(self, name, script=SERVE, app=None, **more):
        labels = {"app": app or name[:-1]}
        command = "sh", "-c", script
        return pod.manifest(
            name, int(name[-1]), labels, command, self.namespace, **more
        )

    def run(self, *pods):
        """Each is a name or a manifest. It returns when they listen."""
        manifests = (self.manifest(p) if isinstance(p, str) else p for p in pods)
        made = self.cluster.run_pods(*manifests)
        for each in made:
            self.pods[each.name] = each
            each.check(
                [
                    *("timeout", "60", "sh", "-c"),
                    "until [ $(ss -Hlt | wc -l) -ge 3 ]; do sleep 0.1; done",
                ]
            )
        return made

    def kubectl(self, *words):
        return self.cluster.kubectl(f"--namespace={self.namespace}", *words)

    def get(self, *words):
        return self.cluster.get(f"--namespace={self.namespace}", *words)

    def delete(self, *names):
        self.kubectl("delete", "pods", *names)

    def service(self, name, app, **spec):
        """Its port 80 leads to HTTP, and 90 to ADMIN. This returns its whole spec."""
        ports = [
            {"name": "http", "port": 80, "targetPort": HTTP},
            {"name": "admin", "port": 90, "targetPort": ADMIN},
        ]
        spec |= {"ipFamilyPolicy": "RequireDualStack", "selector": {"app": app}}
        self.cluster.apply(
            {
                "apiVersion": "v1",
                "kind": "Service",
                "metadata": {"name": name, "namespace": self.namespace},
                "spec": {"ports": ports, **spec},
            }
        )
        return self.get(f"service/{name}")["spec"]

    def alerts(self, name):
        """The Events that FlowTap has written about a pod."""
        chosen = f"--field-selector=involvedObject.name={name},source=flowtap-pods"
        return self.get("events", chosen)

    def machine(self, name, number):
        self._machines.append(self.cluster.add_machine(name, number))
        return self._machines[-1]

    def close(self):
        self.cluster.kubectl("delete", "namespace", self.namespace)
        for machine in self._machines:
            getattr(machine, "delete", machine.destroy)()
