"""Real Suricata under the real daemon, judged by what servers receive.

Two projects each have a VM and a peer, with the same addresses and real TCP stacks.
The test plays the switch: it tags their frames, and obeys the tag that comes back.
"""

import contextlib
import selectors
import socket
import struct
import threading

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP, fragment
from scapy.layers.inet6 import ICMPv6ND_NS, IPv6
from scapy.layers.l2 import ARP, GRE, Dot1Q, Ether

from flowtap.lab import host
from tests.harness.court import request
from tests.harness.daemon import Bench, assignment, mac_of
from tests.harness.waiting import holds, quiet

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
        request("http", "GET", '/é "a|b".$(c)'),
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

    def connect(self, address, port):
        with self.network():
            link = socket.create_connection((address, port), timeout=30)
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

    def alert(self, project, **wanted):
        def found():
            for alert in self.bench.neutron.alerts:
                if alert.items() >= {"port_id": f"port-of-{project}", **wanted}.items():
                    return alert
            return None

        assert holds(found, 60), self.bench.neutron.alerts
        return found()


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    operators = tmp_path_factory.mktemp("operator") / "own.rules"
    operators.write_text(
        'drop http any any -> any $HTTP_PORTS (http.uri; content:"worm"; sid:1;)'
    )
    with contextlib.closing(Bench()) as bench, contextlib.closing(Cloud(bench)) as made:
        made.daemon = bench.start("suricata", "inline", suricata_rules=[operators])
        yield made


@pytest.fixture
def cloud(running):
    running.assign()
    running.bench.neutron.alerts.clear()
    for machine in (*running.vms.values(), *running.peers.values()):
        machine.received.clear()
        machine.accepted.clear()
    return running


def message(line, *headers):
    return "\r\n".join([f"{line} HTTP/1.1", "Host: a", *headers, "", ""]).encode()


def ask(link, data):
    """True if it is answered, and False if the connection is reset."""
    try:
        link.sendall(data)
        return link.recv(len(OK)) == OK
    except ConnectionError:
        return False


def test_each_project_has_its_own_connection_rules(cloud):
    allowed = {"red": [(PEER, 81), (PEER6, 81)], "blue": [(PEER, 82), (PEER6, 82)]}
    for project, machine in cloud.vms.items():
        for target in (*allowed["red"], *allowed["blue"], (STRANGER, 81)):
            if target in allowed[project]:
                assert ask(machine.connect(*target), b"anything\r\n\r\n")
            else:
                with pytest.raises(ConnectionRefusedError):
                    machine.connect(*target)
        with pytest.raises(ConnectionRefusedError):
            cloud.peers[project].connect(OWN, 81)
        assert cloud.peers[project].accepted == [allowed[project][0][1]] * 2
        assert machine.accepted == []
    alert = cloud.alert("red", dst_ip=PEER, dst_port=82)
    assert (alert["rule"], alert["verdict"]) == ("connection", "blocked")
    assert (alert["src_service"], alert["dst_service"]) == ("shop", HOSTILE)
    assert cloud.alert("blue", dst_ip=OWN)["dst_service"] == "other"
    assert cloud.bench.neutron.reports[-1]["capabilities"] == ["connection", "http"]


def test_listed_requests_pass(cloud):
    link = cloud.vms["red"].connect(PEER, 80)
    body = "x" * 2_000_000
    for data in (
        message("GET /dvds/7?a=../b"),
        message("GET /dvds/a%20b"),
        message("PURGE /public"),
        message("GET /public/" + "a" * 4000),
        message("GET /%c3%A9%20%22a%7Cb%22.$(c)"),
        message("POST /bill", f"Content-Length: {len(body)}") + body.encode(),
    ):
        assert ask(link, data), data[:40]
    assert not ask(link, message("GET /admin"))
    assert b"admin" not in cloud.peers["red"].received
    assert cloud.alert("red", rule="request")["request"] == "GET /admin"
    inward = cloud.peers["red"].connect(OWN, 80)
    assert ask(inward, message("POST /rent"))
    assert not ask(inward, message("POST /bill"))


@pytest.mark.parametrize(
    "data",
    [
        *map(message, ("PUT /dvds/7", "GET /dvds/7/a", "GET /dvds/", "GET /publicity")),
        *(
            message(f"GET /public/{rest}")
            for rest in (
                *("../a", "%2e%2E/a", "..%2fa", "%252e%252e/a", "..;/a", "..\\a", "/a"),
                "a?_method=PUT",
            )
        ),
        message("GET /%C3%A9%20%22a"),
        message("GET http://a/public"),
        message("get /public"),
        message("GET /public HTTP/1.1 /admin"),
        message("GET /public", "X-HTTP-Method-Override: PUT"),
        message("GET /public", "Upgrade: h2c"),
        message("POST /bill", "Content-Length: 5", "Transfer-Encoding: chunked"),
        message("POST /bill", "Content-Length: 0", "Content-Length: 5"),
        message("POST /bill", "Transfer-Encoding: xchunked"),
        message("POST /bill", "Content-Length : 5"),
        message("GET /public") + message("GET /admin"),
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03" + bytes(506),
        b"SSH-2.0-OpenSSH_9.2\r\n",
        b"nothing that is known " * 20,
    ],
    ids=lambda data: ascii(data[:70]),
)
def test_other_requests_are_reset_and_never_arrive(cloud, data):
    assert not ask(cloud.vms["red"].connect(PEER, 80), data)
    assert cloud.peers["red"].received == b""


@pytest.mark.parametrize(
    "pieces",
    [
        [b"GET /ad", b"min HTTP/1.1\r", b"\n", b"\r\n"],
        [b"G", b"ET /admin HTTP/1.0\r\n\r\n"],
        [b" ", b"GET /a\r\n\r\n"],
        [b"X /a\r\n\r\n"],
        [message("GET /public/worm")],
    ],
    ids=ascii,
)
def test_pieces_and_the_operators_signatures_are_no_way_through(cloud, pieces):
    with cloud.vms["red"].connect(PEER, 80) as link, contextlib.suppress(OSError):
        for piece in pieces:
            link.sendall(piece)
            quiet()
    quiet()
    assert b"\r\n\r\n" not in cloud.peers["red"].received


def test_an_honest_request_may_come_in_pieces(cloud):
    link = cloud.vms["red"].connect(PEER, 80)
    link.sendall(b"GE")
    quiet()
    assert ask(link, message("GET /public")[2:])


def test_new_rules_keep_the_connections_that_they_allow(cloud):
    machine = cloud.vms["red"]
    kept, lost = machine.connect(PEER, 80), machine.connect(PEER, 81)
    upload, other = machine.connect(PEER, 80), cloud.vms["blue"].connect(PEER, 82)
    assert ask(kept, message("POST /bill")) and ask(lost, b"\r\n\r\n")
    assert ask(upload, message("POST /bill", "Content-Length: 4"))
    narrower = {
        "connections": [{"direction": "out", "protocol": "tcp", "port": 80}],
        "requests": [request("http", "POST", path) for path in ("/new", "/bill")],
    }
    cloud.assign(red=[RED | narrower])
    assert ask(upload, b"\r\n\r\n")
    assert ask(kept, message("POST /new")) and ask(other, b"\r\n\r\n")
    assert not ask(lost, b"late\r\n\r\n")
    assert not ask(kept, message("GET /public"))
    cloud.assign(red=[], blue=[])
    assert ask(upload, message("GET /admin")) and ask(other, b"\r\n\r\n")
    assert b"late" not in cloud.peers["red"].received


def test_an_audit_reports_and_all_sets_of_rules_must_allow(cloud):
    cloud.assign(red=[RED | {"mode": "audit"}], blue=[RED, BLUE])
    for port in (80, 82):
        assert ask(cloud.vms["red"].connect(PEER, port), message("GET /admin"))
        with pytest.raises(ConnectionRefusedError):
            cloud.vms["blue"].connect(PEER, port)
    cloud.alert("red", rule="request", verdict="logged", request="GET /admin")
    assert cloud.alert("red", rule="connection", verdict="logged")["count"] == 1


def framed(packet, to_vm=False, tag=GREEN):
    head = Ether(src=mac_of("green"), dst=mac_of("far"))
    return bytes(head / Dot1Q(vlan=tag, prio=int(to_vm)) / packet)


def passes(cloud, *frames):
    """Those that come back. The ARP behind them shows that they have been seen."""
    cloud.returned.clear()
    last = framed(ARP(psrc=OWN, pdst="10.0.0.99", hwsrc=mac_of("green")))
    cloud.bench.wire.send([*frames, last])
    assert holds(lambda: last in cloud.returned)
    quiet()
    return [frame for frame in frames if frame in cloud.returned]


OUT, IN = IP(src=OWN, dst=PEER), IP(src=PEER, dst=OWN)


def test_housekeeping_passes_and_nothing_else(cloud):
    error = ICMP(type=3, code=4) / OUT / TCP()
    good = [
        framed(IP(src="0.0.0.0", dst="255.255.255.255") / UDP(sport=68, dport=67)),
        framed(IN / UDP(sport=67, dport=68), to_vm=True),
        framed(IPv6(src="fe80::1", dst="ff02::1:ff00:2") / ICMPv6ND_NS(tgt=PEER6)),
        framed(OUT / UDP(sport=4000, dport=53)),
        framed(IN / UDP(sport=53, dport=4000), to_vm=True),
        framed(IN / ICMP(), to_vm=True),
        framed(OUT / ICMP(type=0)),
        framed(IN / error, to_vm=True),
    ]
    pieces = fragment(OUT / UDP(sport=4001, dport=53) / bytes(100), 64)
    answer = b"\0\1\x81\x80\0\1\0\0\0\0\0\0\1a\0\0\1\0\1"
    bad = [
        framed(OUT / UDP(sport=4002, dport=53), tag=4000),
        framed(IP(src=OWN, dst=STRANGER) / UDP(sport=4000, dport=53)),
        framed(IP(src=STRANGER, dst=PEER) / UDP(sport=4000, dport=53)),
        framed(OUT / UDP(sport=53, dport=4003) / answer),
        framed(IN / UDP(sport=4004, dport=4005), to_vm=True),
        framed(OUT / UDP(sport=4005, dport=4004)),
        framed(IP(src=OWN, dst=STRANGER) / ICMP()),
        framed(OUT / error),
        framed(OUT / GRE() / OUT / UDP(dport=53)),
        framed(IP(src=OWN, dst=PEER, proto=253) / b"data"),
        framed(Dot1Q(vlan=9) / OUT / UDP(sport=4006, dport=53)),
        framed(pieces[1]),
        framed(OUT / TCP(sport=4007, dport=81, chksum=1)),
        framed(OUT / TCP(sport=4008, dport=82, dataofs=4)),
        # The VM forges a connection to itself, and then turns it round.
        framed(IN / TCP(sport=3306, dport=80)),
        framed(OUT / TCP(sport=80, dport=3307, flags="SA")),
        framed(OUT / TCP(sport=80, dport=3307)),
        # Its start was not seen.
        *(
            framed(OUT / TCP(sport=4009, dport=81, flags="A", seq=n) / b"a")
            for n in (1, 2)
        ),
    ]
    passed = passes(cloud, *good, *bad)
    assert [Ether(one).summary() for one in good if one not in passed] == []
    assert [Ether(one).summary() for one in bad if one in passed] == []
    cloud.alert("green", rule="unseen", src_port=4009)


def test_the_server_of_an_older_connection_is_not_taken_for_its_client(cloud):
    reply = framed(OUT / TCP(sport=80, dport=4020, flags="PA") / b"a")
    assert not passes(cloud, reply, reply, framed(OUT / TCP(sport=4021, dport=82)))
    cloud.alert("green", rule="connection", src_port=4021)
    cloud.alert("green", rule="unseen", dst_port=4020)
    alerts = cloud.bench.neutron.alerts
    assert {one["rule"] for one in alerts if one["dst_port"] == 4020} == {"unseen"}


def test_no_flags_let_a_segment_of_a_forbidden_connection_pass(cloud):
    segments = [
        framed(IN / TCP(sport=5000 + flags, dport=3306, flags=flags) / b"a", to_vm=True)
        for flags in range(64)
    ]
    assert [Ether(one).summary() for one in passes(cloud, *segments)] == []
    for scan in (0x00, 0x01, 0x02, 0x29):
        cloud.alert("green", rule="connection", src_port=5000 + scan)


@pytest.mark.parametrize("flags", ["R", "RA"])
def test_a_forbidden_reset_is_not_answered(cloud, flags):
    """Or the members at a connection's two ends would answer each other for ever."""
    port = 4010 + len(flags)
    resets = [
        framed(IN / TCP(sport=port, dport=3306, flags=flags), to_vm=True),
        framed(OUT / TCP(sport=3306, dport=port, flags=flags)),
    ]
    passes(cloud, *resets * 2)
    back = map(Ether, cloud.returned)
    assert [frame.summary() for frame in back if TCP in frame] == []


def test_rules_that_it_cannot_enforce_close_the_port_and_no_other(cloud):
    mysql = RED | {
        "speaks": [{"direction": "out", "protocol": "mysql"}],
        "requests": [],
    }
    red, *others = cloud.bench.neutron.state["assignments"]
    cloud.bench.assign(red | {"rules": [mysql], "digest": "more"}, *others)
    assert holds(lambda: "they need mysql" in cloud.daemon.output.read_text())
    assert holds(lambda: len(cloud.daemon.status["report"]["loaded"]) == 2)
    (refused,) = holds(lambda: cloud.daemon.status["report"]["refused"])
    assert (refused["port_id"], refused["digest"]) == (red["port_id"], "more")
    assert ask(cloud.vms["blue"].connect(PEER, 82), b"\r\n\r\n")

    def is_closed():
        with cloud.vms["red"].network(), socket.socket() as link:
            link.settimeout(2)
            return link.connect_ex((PEER, 81)) != 0

    assert holds(is_closed, 20)


@pytest.mark.slow
def test_a_restarted_engine_passes_nothing_before_it_has_the_rules(cloud):
    old = cloud.vms["red"].connect(PEER, 81)
    starts = cloud.daemon.status["engine_starts"]
    cloud.returned.clear()
    cloud.daemon.kill_engine()

    def is_back():
        forbidden, allowed = (framed(OUT / UDP(dport=port)) for port in (54, 53))
        cloud.bench.wire.send([forbidden, allowed])
        assert forbidden not in cloud.returned
        return (
            cloud.daemon.status["engine_starts"] > starts and allowed in cloud.returned
        )

    assert holds(is_back, pause=0.01)
    cloud.assign()
    assert not ask(old, b"\r\n\r\n")
    assert ask(cloud.vms["red"].connect(PEER, 81), b"\r\n\r\n")
