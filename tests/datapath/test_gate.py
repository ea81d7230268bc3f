"""Connections that the gate reads, behind each firewall driver's connection tracking.

A firewall sees only what the gate hands back, and drops what is outside its windows.
"""

import concurrent.futures
import contextlib
import http.client
import random
import socket
import threading
import time
import types
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from flowtap.lab import guest, monitor
from flowtap.lab.certificates import NAME, Identity
from flowtap.lab.options import FIREWALLS, Options
from flowtap.model.filter.fields import RARP
from flowtap_agent.compile.features import guard
from tests.harness import isolation, traffic
from tests.harness.monitors import Monitor
from tests.harness.tenant import OPEN_TCP, Tenant
from tests.harness.waiting import SLOWNESS, holds, quiet
from tests.monitor.traffic import only_pages

SLOW = pytest.mark.slow
# Several windows long, and without a period that would hide a shifted byte.
BULK = random.Random(1).randbytes(1_000_000)
# A download of so many is longer than the server's and the client's buffers together.
COPIES = 3
BUFFER_BYTES = 200_000
SECONDS = 30 * SLOWNESS


class Server(ThreadingHTTPServer):
    address_family = socket.AF_INET6

    def __init__(self, vm, identity):
        with vm.network():
            super().__init__(("::", OPEN_TCP), Echo)
        self._tls = identity.server()
        self.methods = []
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def server_bind(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, BUFFER_BYTES)
        self.socket.bind(self.server_address)  # Without a look-up of the name.

    def finish_request(self, connection, peer):
        if connection.recv(1, socket.MSG_PEEK) == b"\x16":
            connection = self._tls.wrap_socket(connection, server_side=True)
        with connection:
            super().finish_request(connection, peer)

    def handle_error(self, *_):
        """A denial resets the server too."""

    def close(self):
        self.shutdown()
        self.server_close()


class Echo(BaseHTTPRequestHandler):
    """Answers with the request's body, or else with as many BULKs as the path says."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.methods.append(self.command)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = body or BULK * int(self.path[1:])
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass


class Link(http.client.HTTPConnection):
    """One connection, which is never made again."""

    auto_open = False

    def __init__(self, client, address):
        super().__init__(address, OPEN_TCP, SECONDS)
        with client.vm.network():
            self.sock = socket.socket(
                socket.AF_INET6 if ":" in address else socket.AF_INET
            )
        # First, or it would offer a window that it then drops data from.
        self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER_BYTES)
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.sock.settimeout(SECONDS)
        self.sock.connect((address, OPEN_TCP))

    def ask(self, method, path="/0", body=None):
        self.request(method, path, body)
        return self.getresponse()

    def assert_carries(self):
        for body in (b"small", BULK, b"small again"):
            intact = self.ask("POST", body=body).read() == body
            assert intact, f"{len(body)} bytes came back changed"

    def assert_is_read(self):
        refusal = self.ask("DELETE")
        assert refusal.status == 403 and b"FlowTap" in refusal.read()


@pytest.fixture(scope="module")
def lab_with(lab, make_lab):
    """A lab, and a node of it that has the driver. The shared lab if it will do."""
    labs = [lab]

    def find(firewall):
        for each in labs:
            for node in each.options.numbers:
                if each.options.firewall_of(node) == firewall:
                    return each, node
        labs.append(make_lab(Options(firewall=",".join(FIREWALLS))))
        return find(firewall)

    return find


@pytest.fixture(
    scope="module",
    params=[
        FIREWALLS[0],
        *(pytest.param(one, marks=[SLOW, pytest.mark.ovs]) for one in FIREWALLS[1:]),
    ],
)
def _street(request, lab_with, tmp_path_factory):
    """Secured VMs: two that share the node's tracking, and one on another node."""
    lab, node = lab_with(request.param)
    other, secured = node % lab.options.nodes + 1, {"secured": True}
    with contextlib.ExitStack() as undo:

        def closing(thing):
            return undo.enter_context(contextlib.closing(thing))

        provider, tenant = closing(Tenant(lab, "admin")), closing(Tenant(lab))
        (member,) = provider.vms(member=(provider.network(ipv6=False), node))
        net = tenant.network()
        home, near, far = tenant.vms(
            home=(net, node, secured),
            near=(net, node, secured),
            far=(net, other, secured),
        )
        keys = tmp_path_factory.mktemp("keys")
        (keys / tenant.project_id).mkdir()
        identity = Identity(keys / tenant.project_id)
        servers = {
            each: closing(Server(each.vm, identity)) for each in (home, near, far)
        }
        # Recording each frame would take longer than all the rest.
        for each in (member, *servers):
            each.close()
        shared = closing(Monitor(provider, shared=True))
        daemon = monitor.start(
            lab,
            member.vm,
            shared.monitor_id,
            "none",
            key_directory=keys,
            inspector=("waf",),
        )
        undo.callback(daemon.remove)
        shared.members["daemon"] = daemon.member_id
        yield types.SimpleNamespace(
            tenant=tenant,
            shared=shared,
            daemon=daemon,
            servers=servers,
            identity=identity,
            home=home,
            near=near,
            far=far,
        )


@pytest.fixture
def street(_street):
    if not _street.daemon.pid:
        _street.daemon.start()
    _street.shared.wait("daemon", health="UP")
    for server in _street.servers.values():
        server.methods.clear()
    said = len(_street.daemon.output.read_text())
    yield _street
    print(_street.daemon.output.read_text()[said:])
    _street.tenant.withdraw()


def protect(street, *guests, **terms):
    rules = only_pages("in", "out", port=OPEN_TCP)
    terms = {"action": "redirect", "rules": rules, **terms}
    return street.tenant.taps([(each, street.shared, terms) for each in guests])


@contextlib.contextmanager
def links(street, client, *servers):
    """To each server, by IPv4 and by IPv6."""
    with contextlib.ExitStack() as undo:
        yield [
            undo.enter_context(contextlib.closing(Link(client, address)))
            for server in servers
            for address in (server.ip, server.ip6)
        ]


@contextlib.contextmanager
def all_links(street):
    """Of the VM at home: as a client and a server, within its node and beyond."""
    with (
        links(street, street.home, street.near, street.far) as outward,
        links(street, street.near, street.home) as from_near,
        links(street, street.far, street.home) as from_far,
    ):
        yield [*outward, *from_near, *from_far]


def protected(street, ends):
    return [street.home] if ends == "one" else street.servers


def assert_downloads(answer, hurry=None):
    """Until ``hurry`` is set it reads slowly, and not to the end."""
    data = b""
    while hurry and not hurry.wait(0.05):
        data += answer.read(10_000 * (len(data) < len(BULK)))
    intact = data + answer.read() == BULK * COPIES
    assert intact, "the download came changed"


@pytest.mark.parametrize("ends", ["one", "both"])
@pytest.mark.cross_section
def test_requests_and_bulk_pass_both_ways(street, ends):
    protect(street, *protected(street, ends))
    with all_links(street) as made:
        for link in made:
            link.assert_carries()
            link.assert_is_read()
    assert {m for each in street.servers.values() for m in each.methods} == {"POST"}


@pytest.mark.parametrize("ends", ["one", "both"])
@pytest.mark.cross_section
def test_tls_is_ended_though_each_leg_has_its_own_bytes(street, ends):
    rules = only_pages("in", "out", port=OPEN_TCP)
    rules["speaks"] = [port | {"keys": ["file:shop"]} for port in rules["speaks"]]
    protect(street, *protected(street, ends), rules=rules)
    with all_links(street) as made:
        for link in made:
            link.sock = street.identity.client().wrap_socket(
                link.sock, False, server_hostname=NAME
            )
            link.assert_carries()
            link.assert_is_read()


def test_a_members_inspectors_are_offered_and_obeyed(street):
    rules = only_pages("in", "out", port=OPEN_TCP)
    protect(street, street.home, rules=rules | {"inspectors": ["waf"]})
    with links(street, street.far, street.home) as (link, _):
        assert link.ask("GET", "/1").read() == BULK
        assert b"waf: rule" in link.ask("GET", "/0?file=../../etc/passwd").read()
    wanted = {"port_id": street.home.port_id, "rule": "inspector"}
    assert holds(lambda: list(street.tenant.client.alerts(**wanted)), pause=0.5)


@pytest.mark.cross_section
def test_with_offload_a_dead_monitor_stops_only_what_it_reads(street):
    home, far, unread = street.home, street.far, isolation.ASKED_TCP
    pages = only_pages("in", "out", port=OPEN_TCP)
    pages["connections"] = [
        *(isolation.rule(way, "friends", "tcp", OPEN_TCP) for way in ("in", "out")),
        isolation.rule("out", "friends", "tcp", unread),
    ]
    terms = {"action": "redirect", "offload": True}
    friends = isolation.addresses(far)
    with contextlib.closing(isolation.Policy(street.tenant, friends=friends)) as policy:
        contract = street.tenant.tap(
            home, street.shared, owner=policy.owner, rules=pages, **terms
        )
        with links(street, home, far) as outward, links(street, far, home) as inward:
            for link in (*outward, *inward):
                link.assert_carries()
                link.assert_is_read()
        assert not isolation.resolves(home, street.near.ip)
        policy.amend(friends=[*friends, *isolation.addresses(street.near)])
        street.tenant.wait(contract)
        with links(street, street.near, home) as inward:
            for link in inward:
                link.assert_carries()

        with isolation.connection(home, far, unread) as older:
            street.daemon.kill()
            street.tenant.wait(contract, "DOWN", "Frames are dropped")
            assert isolation.carries(*older) and isolation.carries(*older[::-1])
        traffic.transfer(home, far, far.ip6, port=unread)
        with far.vm.socket() as client, pytest.raises(TimeoutError):
            client.settimeout(SLOWNESS)
            client.connect((home.ip, OPEN_TCP))


def test_a_client_can_use_its_port_again_and_close_first(street):
    protect(street, *street.servers)
    for _ in range(3):
        with street.home.vm.socket() as link:
            link.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            link.settimeout(SECONDS)
            link.bind(("", 20000))
            link.connect((street.near.ip, OPEN_TCP))
            link.sendall(b"GET /1 HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
            assert link.makefile("rb").read().endswith(BULK)
        quiet()
    with Link(street.home, street.near.ip).sock as link:
        link.sendall(b"GET /1 HTTP/1.1\r\nHost: a\r\n\r\n")
        link.shutdown(socket.SHUT_WR)
        assert link.makefile("rb").read().endswith(BULK)


@SLOW
@pytest.mark.parametrize("ends", ["one", "both"])
def test_a_connection_goes_on_after_a_long_silence(street, ends):
    protect(street, *protected(street, ends))
    with all_links(street) as idle, all_links(street) as stalled:
        for link in idle:
            assert link.ask("GET").read() == b""
        answers = [link.ask("GET", f"/{COPIES}") for link in stalled]
        time.sleep(guard.SECONDS + 8)
        # At once, since a sender that lost data may wait as long again to repeat it.
        with concurrent.futures.ThreadPoolExecutor(len(answers)) as pool:
            list(pool.map(assert_downloads, answers))
        for link in idle:
            link.assert_carries()
            link.assert_is_read()


@pytest.mark.parametrize("fault", ["member killed", "contracts removed"])
@pytest.mark.parametrize("ends", [pytest.param("one", marks=SLOW), "both"])
def test_a_connection_survives_failing_open(street, ends, fault):
    contracts = protect(street, *protected(street, ends), failure_mode="open")
    with (
        all_links(street) as idle,
        all_links(street) as busy,
        concurrent.futures.ThreadPoolExecutor(len(busy)) as pool,
    ):
        for link in idle:
            assert link.ask("POST", body=b"before").read() == b"before"
        is_open = threading.Event()
        downloads = [
            pool.submit(assert_downloads, link.ask("GET", f"/{COPIES}"), is_open)
            for link in busy
        ]
        try:
            if fault == "contracts removed":
                street.tenant.withdraw()
            else:
                street.daemon.kill()
                for contract in contracts:
                    street.tenant.wait(contract, "DOWN", "Frames pass uninspected")
        finally:
            is_open.set()
        for download in downloads:
            download.result()
        for link in (*idle, *busy):
            assert link.ask("DELETE", body=BULK[:50_000]).read() == BULK[:50_000]


@pytest.mark.ovs
def test_a_migrations_announcement_passes_without_an_alert(street):
    """OVN's port security drops it, with or without a contract."""
    protect(street, street.home, street.near)
    seq = max((alert.seq for alert in street.tenant.client.alerts()), default=0)
    with street.near.vm.socket(socket.AF_PACKET, socket.SOCK_RAW) as listener:
        listener.bind(("eth0", RARP))
        listener.settimeout(SECONDS)
        guest.announce(street.home.vm, street.home.mac)
        assert listener.recv(100)[6:12].hex(":") == street.home.mac
    # Alerts keep their order, so this one comes after any for the announcement.
    with contextlib.closing(Link(street.home, street.near.ip)) as link:
        link.assert_is_read()

    def rules():
        return {alert.rule for alert in street.tenant.client.alerts(since_seq=seq)}

    assert holds(lambda: "request" in rules()) and rules() == {"request"}
