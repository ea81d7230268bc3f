"""Copies and redirects, to members that are packet sockets."""

import contextlib
import socket
import threading
import time
import types
from socket import SOCK_DGRAM as UDP

import msgspec
import pytest
from scapy.layers.l2 import ARP, Dot1Q, Ether

from flowtap import pod_sync
from flowtap.lab.host import Host
from flowtap.model.monitor import Mode
from tests.harness.pod_traffic import Echo, connect, echoes, is_blocked, reaches
from tests.harness.waiting import holds, quiet

SERVICES = 'service(name, pod) :- kubernetes:pod_labels(pod, "app", name)\n'
SOL_PACKET, PACKET_AUXDATA, PACKET_VNET_HDR, OFFLOADS = 263, 8, 15, 10


def tap(monitor, flow, action, attributes="", app="web"):
    row = f'pod, "{monitor}", "{flow}", "{action}", "{attributes}"'
    return f'execute[flowtap:tap({row})] :- service("{app}", pod)\n'


class Member(Host):
    """Notes each frame with its tag. An inline one hands it back, unless it is bad."""

    def __init__(self, node, monitor, mode):
        super().__init__(node.site.files, f"{monitor}-{node.name}")
        self.boot()
        self.node, self.monitor, self.mode = node, monitor, mode
        self.frames, self.assignments, self.is_running = [], [], True
        with open(f"/proc/{self.pid}/ns/net", "rb") as namespace:
            self.call(pod_sync.Join(monitor, mode, "tap0"), namespace.fileno())
        self.line = self.socket(socket.AF_PACKET, socket.SOCK_RAW)
        for option in (PACKET_AUXDATA, PACKET_VNET_HDR):
            self.line.setsockopt(SOL_PACKET, option, 1)
        self.line.setsockopt(socket.SOL_SOCKET, 33, 16 << 20)
        self.line.bind(("tap0", 3))
        for job in (self.listen, self.poll):
            threading.Thread(target=job, daemon=True).start()

    def call(self, call, *descriptors):
        with socket.socket(socket.AF_UNIX) as link, link.makefile("rb") as replies:
            link.connect(str(self.node.path("/run/flowtap-pods/members/socket")))
            socket.send_fds(link, [msgspec.json.encode(call) + b"\n"], descriptors)
            return msgspec.json.decode(replies.readline(), type=pod_sync.Answer)

    def poll(self):
        while self.exists():
            with contextlib.suppress(Exception):
                given = self.call(pod_sync.Poll(self.monitor, None)).assignments or []
                report = {"running": self.is_running, "loaded": given}
                self.call(pod_sync.Report(self.monitor, report))
                self.assignments = given
            time.sleep(0.05)

    def listen(self):
        while True:
            try:
                data, notes, _, (_, _, kind, *_) = self.line.recvmsg(1 << 17, 64)
            except OSError:
                return
            tci = int.from_bytes(notes[0][2][16:18], "little")
            if kind == socket.PACKET_OUTGOING or not tci:
                continue
            offloads, frame = bytearray(data[:OFFLOADS]), data[OFFLOADS:]
            frame = frame[:12] + b"\x81\x00" + tci.to_bytes(2) + frame[12:]
            self.frames.append(frame)
            if self.mode is Mode.INLINE and b"bad" not in frame:
                # The checksum starts later by the tag's length.
                offloads[6] += 4 * (offloads[0] & 1)
                with contextlib.suppress(OSError):
                    self.line.send(offloads + frame)

    def ways(self, text):
        """The direction bit of each frame with the text."""
        return [Ether(frame)[Dot1Q].prio for frame in self.frames if text in frame]


@pytest.fixture(scope="module")
def shop(make_site):
    site = make_site(2)
    site.set_policy(SERVICES)
    site.start()
    one, two = site.nodes
    made = types.SimpleNamespace(
        site=site,
        web=one.pod("web", app="web"),
        db=one.pod("db", app="db"),
        ids=Member(one, "ids", Mode.PASSIVE),
        far_ids=Member(two, "far-ids", Mode.PASSIVE),
        waf=Member(one, "waf", Mode.INLINE),
        spare=Member(two, "waf", Mode.INLINE),
        far_waf=Member(two, "far-waf", Mode.INLINE),
    )
    servers = [Echo(pod, port) for pod in (made.web, made.db) for port in (80, 90)]

    def enforce(*rows, state="ACTIVE"):
        site.set_policy(SERVICES + "".join(rows))
        site.settle()
        # Or the spare could be the first to have the pod's tag.
        if any('"waf"' in row for row in rows):
            assert holds(lambda: one.status()["members"][1]["pods"], 10)
        assert holds(lambda: made.web.status()["state"] == state, 10), made.web.status()

    made.enforce = enforce
    yield made
    for server in servers:
        server.close()


def says(client, target, port, text, seconds=10, own_port=0):
    with connect(client, target, port, UDP, seconds, own_port) as line:
        line.send(text)
        with contextlib.suppress(TimeoutError):
            return line.recv(1 << 16) == text
    return False


@pytest.mark.parametrize("name", ["ids", "far-ids"])
def test_a_copy_has_just_its_flow_with_the_replies(shop, name):
    ids, web, db = getattr(shop, name.replace("-", "_")), shop.web, shop.db
    shop.enforce(tap(name, "udp; tp_dst = 80", "forward", "direction = egress"))
    assert says(web, db.ip, 80, b"by four") and says(web, db.ip6, 80, b"by six")
    assert says(web, db.ip, 90, b"other port") and says(db, web.ip, 80, b"other way")
    assert says(web, db.ip, 80, b"in pieces" * 400)
    assert holds(lambda: ids.ways(b"in pieces") == [0] * 3 + [1] * 3, 10)
    assert ids.ways(b"by four") == ids.ways(b"by six") == [0, 1]
    assert not ids.ways(b"other")
    (given,) = ids.assignments
    assert (given["port_id"], given["project_id"]) == (web.uid, "shop")
    assert Ether(ids.frames[-1])[Dot1Q].vlan == given["vlan_id"]


def test_a_copy_of_everything_has_arp_too(shop):
    shop.enforce(tap("ids", "", "forward"))
    shop.web.run(["arping", "-c1", "-Ieth0", shop.db.ip], check=True)
    quiet()
    asked = [Ether(frame) for frame in shop.ids.frames]
    assert [(p.prio, p.op) for p in asked if ARP in p][-2:] == [(0, 1), (1, 2)]


def test_a_client_gains_nothing_by_an_excluded_source_port(shop):
    shop.enforce(tap("ids", "udp", "forward", "exclude = 'udp; tp_src = 90'"))
    assert says(shop.web, shop.db.ip, 90, b"a real server")
    with shop.web.node.pod("client", app="web") as client:
        assert holds(lambda: client.status()["state"] == "ACTIVE", 10)
        assert says(client, shop.db.ip, 80, b"borrowed", own_port=90)
    assert holds(lambda: shop.ids.ways(b"borrowed") == [0, 1], 10)
    assert shop.ids.ways(b"a real server") == [0]


def test_a_filter_that_a_stack_cannot_tell_takes_more_and_says_so(shop):
    shop.enforce(
        tap("ids", "udp; dl_dst = 02:00:00:00:00:01", "forward"), state="ERROR"
    )
    assert holds(lambda: len(shop.web.status()["details"]) == 1, 10)
    assert "cannot match dl_dst" in shop.web.status()["details"][0]
    assert says(shop.web, shop.db.ip, 80, b"any mac")
    assert holds(lambda: shop.ids.ways(b"any mac"), 10)


def test_a_chain_goes_by_order_and_back_in_reverse(shop):
    web, db = shop.web, shop.db
    shop.site.set_front("198.19.200.1", "tcp", 8, [(db.ip, 80)])
    shop.enforce(
        tap("ids", "", "forward", "order = 1"),
        tap("waf", "tp_dst = 80", "redirect", "order = 2"),
        tap("far-waf", "tp_dst = 80", "redirect", "order = 3"),
        tap("far-ids", "", "forward", "order = 4"),
    )
    assert says(web, db.ip, 80, b"honest") and says(web, db.ip, 90, b"bad but unread")
    assert not says(web, db.ip, 80, b"bad going out", 0.2)
    assert not says(db, web.ip6, 80, b"bad coming in", 0.2)
    members = shop.ids, shop.waf, shop.far_waf, shop.far_ids
    assert [each.ways(b"honest") for each in members] == [[0, 1]] * 4
    assert [each.ways(b"unread") for each in members] == [[0, 1], [], [], [0, 1]]
    assert [each.ways(b"going out") for each in members] == [[0], [0], [], []]
    assert [each.ways(b"coming in") for each in members] == [[], [], [1], [1]]
    for target in (("198.19.200.1", 8), (db.ip6, 80)):
        assert reaches(web, *target, size=200_000)


def test_a_protected_pod_sends_its_monitor_only_what_is_read(shop):
    web, db = shop.web, shop.db
    shop.enforce(
        'execute[flowtap:protect("web", "waf")] may_request("web", "db", "GET /")',
        'may_connect("web", "db", "http", 80) may_connect("web", "db", "tcp", 90)',
    )
    for port in (80, 90):
        with connect(web, db.ip, port) as line:
            line.send(b"to port %d" % port)
            assert line.recv(100)
    assert is_blocked(web, db.ip, 80, UDP)
    assert shop.waf.ways(b"to port 80") == [0, 1] and not shop.waf.ways(b"to port 90")
    ((rules,),) = (each["rules"] for each in shop.waf.assignments)
    assert rules["services"]["db"] == [db.ip, db.ip6]


@pytest.mark.parametrize("failure_mode", ["closed", "open"])
def test_another_node_s_member_takes_over_and_then_the_failure_mode(shop, failure_mode):
    web, db = shop.web, shop.db
    shop.enforce(
        tap("waf", "tp_dst = 80", "redirect", f"failure_mode = {failure_mode}")
    )
    try:
        with connect(web, db.ip, 80) as line:
            shop.waf.is_running = False
            before = len(shop.spare.frames)
            assert holds(lambda: echoes(line) and len(shop.spare.frames) > before, 10)
        shop.spare.is_running = False
        assert holds(lambda: web.status()["state"] == "DOWN", 10)
        assert says(web, db.ip, 90, b"not redirected")
        assert says(web, db.ip, 80, b"anybody?", 0.5) == (failure_mode == "open")
    finally:
        shop.waf.is_running = shop.spare.is_running = True
