"""Real TCP stacks around an inline member, which is judged by what servers receive.

Two projects each have a VM and a peer, with the same addresses. The test plays the
switch: it tags their frames, and obeys the tag that comes back.
"""

import contextlib
import selectors
import socket
import struct
import threading

from flowtap.lab import host
from tests.harness.court import request
from tests.harness.daemon import Bench, assignment, mac_of
from tests.harness.waiting import holds

TAGS = {"red": 5, "blue": 6}
# It has no machines, so what comes back with its tag is kept for the test to see.
GREEN = 7
OWN, PEER, STRANGER = "10.0.0.1", "10.0.0.2", "10.0.0.3"
OWN6, PEER6 = "fd00::1", "fd00::2"
HOSTILE = '"; sid:1;)|(.*$'
RED = {
    "version": 1,
    "service": "shop",
    "services": {HOSTILE: [PEER, PEER6], "lan": ["10.0.0.0/24"]},
    "resolvers": [PEER],
    "connections": [
        {"direction": "out", "peer": HOSTILE, "protocol": "tcp", "port": [80, 81]},
        {"direction": "in", "protocol": "tcp", "port": 80},
        {"direction": "in", "peer": "lan", "protocol": "icmp"},
    ],
    "speaks": [
        {"direction": way, "port": 80, "protocol": "http"} for way in ("in", "out")
    ],
    "requests": [
        request("http", "GET", "/dvds/{id}", peer=HOSTILE),
        request("http", "POST", "/bill"),
        request("http", "*", "/public/**"),
        request("http", "POST", "/rent", "in"),
    ],
}
BLUE = {
    "version": 1,
    "service": "other",
    "connections": [{"direction": "out", "protocol": "tcp", "port": 82}],
}
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"


class Machine(host.Host):
    """It answers whatever ends in an empty line, and keeps all that it receives."""

    def serve(self, selector):
        self.received = bytearray()
        self.accepted = []
        with self.network():
            for port in (80, 81, 82):
                listener = socket.create_server(
                    ("", port), family=socket.AF_INET6, dualstack_ipv6=True
                )
                selector.register(listener, selectors.EVENT_READ, self._accept)
        self._selector = selector

    def _accept(self, listener):
        connection, _ = listener.accept()
        self.accepted.append(listener.getsockname()[1])
        self._selector.register(connection, selectors.EVENT_READ, self._read)

    def _read(self, connection):
        with contextlib.suppress(OSError):
            if data := connection.recv(65536):
                self.received += data
                connection.sendall(OK * data.count(b"\r\n\r\n"))
                return
        self._selector.unregister(connection)
        connection.close()

    def connect(self, address, port, source=None):
        with self.network():
            link = socket.create_connection((address, port), 30, source)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return link


class Cloud:
    def __init__(self, bench):
        self.bench, self.returned = bench, []
        self.vms, self.peers, self._exits = {}, {}, {}
        self._selector, self._stop = selectors.DefaultSelector(), threading.Event()
        switch = host.Host(bench.files, "edge")
        switch.boot()
        for project, tag in TAGS.items():
            self.vms[project] = self._plug(switch, project, tag, to_vm=False)
            self.peers[project] = self._plug(switch, project, tag, to_vm=True)
        self._selector.register(bench.wire._socket, selectors.EVENT_READ, self._back)
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def _plug(self, switch, project, tag, to_vm):
        name = f"{project}{int(to_vm)}"
        machine = Machine(self.bench.files, name)
        machine.boot()
        switch.configure(
            f"ip link add name {name} up type veth peer name eth0 netns {machine.pid}"
        )
        v4, v6 = ([PEER, STRANGER], PEER6) if to_vm else ([OWN], OWN6)
        mac = mac_of("far" if to_vm else project)
        machine.configure(f"ip link set dev eth0 address {mac} up")
        for address in (*(f"{one}/24" for one in v4), f"{v6}/64 nodad"):
            machine.configure(f"ip address add dev eth0 {address}")
        machine.check(["ethtool", "-K", "eth0", "tx", "off"])
        machine.serve(self._selector)
        port = self._exits[tag, not to_vm] = switch.socket(
            socket.AF_PACKET, socket.SOCK_RAW
        )
        port.bind((name, 3))
        header = struct.pack("!HH", 0x8100, tag | to_vm << 13)

        def forward(_):
            frame = port.recv(65536)
            self.bench.wire.send([frame[:12] + header + frame[12:]])

        self._selector.register(port, selectors.EVENT_READ, forward)
        return machine

    def _back(self, _):
        for frame in self.bench.wire.received():
            control = int.from_bytes(frame[14:16])
            if port := self._exits.get((control & 0xFFF, bool(control & 0x2000))):
                port.send(frame[:12] + frame[16:])
            else:
                self.returned.append(frame)

    def _run(self):
        while not self._stop.is_set():
            for key, _ in self._selector.select(0.05):
                key.data(key.fileobj)

    def close(self):
        self._stop.set()
        self._thread.join()

    def assign(self, red=(RED,), blue=(BLUE,), green=(RED,)):
        wanted = [
            assignment(tag, project, rules)
            | {"ip_addresses": [OWN, OWN6], "digest": repr(rules)}
            for (project, tag), rules in zip(
                [*TAGS.items(), ("green", GREEN)], (red, blue, green), strict=True
            )
        ]
        self.bench.assign(*wanted)
        self.bench.settle(self.daemon)

    def afresh(self):
        self.assign()
        self.bench.neutron.alerts.clear()
        for machine in (*self.vms.values(), *self.peers.values()):
            machine.received.clear()
            machine.accepted.clear()
        return self

    def alert(self, project, **wanted):
        def found():
            for alert in self.bench.neutron.alerts:
                if alert.items() >= {"port_id": f"port-of-{project}", **wanted}.items():
                    return alert
            return None

        assert holds(found, 60), self.bench.neutron.alerts
        return found()


@contextlib.contextmanager
def running(engine, **options):
    with contextlib.closing(Bench()) as bench, contextlib.closing(Cloud(bench)) as made:
        made.daemon = bench.start(engine, "inline", **options)
        yield made


def message(line, *headers):
    return "\r\n".join([f"{line} HTTP/1.1", "Host: a", *headers, "", ""]).encode()


def ask(link, data):
    """True if it is answered, and False if it is refused or reset."""
    try:
        link.sendall(data)
        return link.recv(len(OK)) == OK
    except ConnectionError:
        return False
