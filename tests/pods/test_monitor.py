"""The real flowtap-monitor, as a pod, behind the stacks of real pods."""

import contextlib
import hashlib
import http.client
import os
import random
import socket
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from flowtap.lab.certificates import NAME, Identity
from flowtap.lab.errors import LabError
from flowtap.lab.monitor import Daemon
from flowtap.pod_sync import MEMBERS_SOCKET, STATE_DIRECTORY
from tests.harness import pod_traffic
from tests.harness.pod_nodes import Site
from tests.harness.pod_traffic import PATIENTLY
from tests.harness.waiting import holds
from tests.monitor.test_reload import meanwhile
from tests.monitor.test_suricata import REJECT

SLOW, ZEEK = pytest.mark.slow, pytest.mark.zeek
FRONT, FRONT6 = "198.18.9.9", "fd00:99::9"
UPLOAD = random.Random(0).randbytes(8 << 20)

SERVICES = 'service(app, pod) :- kubernetes:pod_labels(pod, "app", app)\n'
RULES = f"""{SERVICES}
may_connect("client", "web", "http", 80)
may_connect("client", "web", "udp", 7)
may_request("client", "web", "GET /public/**")
may_request("client", "web", "POST /upload")
"""


def protect(service, attributes=""):
    return f'execute[flowtap:protect("{service}", "gate", "{attributes}")]\n'


def tap(service, attributes=""):
    arguments = f'pod, "ids", "", "forward", "{attributes}"'
    return f'execute[flowtap:tap({arguments})] :- service("{service}", pod)\n'


class Web(ThreadingHTTPServer):
    """It notes each request's path, and answers with the digest of its body."""

    address_family = socket.AF_INET6

    def __init__(self, pod):
        with pod.network():
            super().__init__(("::", 80), Handler)
        self.paths = []
        Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def server_bind(self):
        self.socket.bind(self.server_address)  # Without a look-up of the name.


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.paths.append(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.send_header("Content-Length", "32")
        self.end_headers()
        self.wfile.write(hashlib.sha256(body).digest())

    do_POST = do_GET

    def log_message(self, *_):
        pass


class Container:
    """Lets the lab's `Daemon` run in a pod."""

    def __init__(self, pod):
        self.pod = pod

    def spawn(self, argv, log, env):
        inside = ["ip", "netns", "exec", self.pod.uid]
        return self.pod.node.spawn([*inside, *argv], log, env)


class Shop:
    """A client and a web server on the first node, and a service's address for that."""

    def __init__(self, site, policy):
        self.site, self.node, self.monitors = site, site.nodes[0], []
        site.set_policy(policy)
        site.start()
        self.client = self.node.pod("client", app="client")
        self.web = self.node.pod("web", app="web")
        self.server = Web(self.web)
        site.set_front(FRONT, "tcp", 8080, [(self.web.ip, 80)])
        site.set_front(FRONT6, "tcp", 8080, [(self.web.ip6, 80)])

    def monitor(self, name="gate", engine="none", node=-1, **options):
        pod = self.site.nodes[node].pod(name)
        daemon = Daemon(
            *(Container(pod), self.site.root / pod.uid, {}, engine),
            pods_socket=f"{STATE_DIRECTORY}/{MEMBERS_SOCKET}",
            mode="inline" if name == "gate" else "passive",
            **{"monitor": name, "interface": "flowtap0", "buffer_mb": 64, **options},
        )
        self.monitors.append(daemon)
        daemon.start()
        return daemon

    def await_state(self, state="ACTIVE", seconds=60):
        """That of the pods which the policy selects."""

        def states():
            found = {pod.status()["state"] for pod in (self.client, self.web)}
            return found - {"UNSELECTED"}

        assert holds(lambda: states() == {state}, seconds), self.node.status()

    def connect(self, target=None, seconds=PATIENTLY):
        port = 8080 if target in (FRONT, FRONT6) else 80
        link = http.client.HTTPConnection("web")
        link.sock = pod_traffic.connect(
            self.client, target or self.web.ip, port, seconds=seconds
        )
        return link

    def ask(self, path, target=None, body=None, seconds=PATIENTLY):
        """The status of a new connection's answer, or None if there is none."""
        with (
            contextlib.suppress(OSError),
            contextlib.closing(self.connect(target, seconds)) as link,
        ):
            return exchange(link, path, body)
        return None

    def is_enforced(self):
        return (self.ask("/public/a"), self.ask("/admin")) == (200, 403)

    def alerts(self, path):
        return [a for a in self.site.alerts() if a.get("request") == f"GET {path}"]

    def close(self):
        self.server.shutdown()
        self.server.server_close()
        for node in self.site.nodes:
            print(node.log.read_text())
        for daemon in self.monitors:
            daemon.kill()
            print(daemon.output.read_text())


def exchange(link, path, body=None):
    link.request("POST" if body else "GET", path, body)
    answer = link.getresponse()
    digest = answer.read()
    assert answer.status != 200 or digest == hashlib.sha256(body or b"").digest()
    return answer.status


@pytest.fixture
def open_shop():
    with contextlib.ExitStack() as undo:

        def open_(policy, nodes=1, **options):
            site = undo.enter_context(contextlib.closing(Site(nodes, **options)))
            return undo.enter_context(contextlib.closing(Shop(site, policy)))

        yield open_


def logged_requests(daemon, engine):
    """By path, the pod's uid and the addresses, from the log of the pods' namespace."""
    if engine == "zeek":
        return {
            r.get("uri"): (r["port_id"], r["id.orig_h"], r["id.resp_h"])
            for r in daemon.records("shop", "http")
        }
    return {
        r["http"].get("url"): (r["port_id"], r["src_ip"], r["dest_ip"])
        for r in daemon.records("shop", "eve")
        if r["event_type"] == "http"
    }


@pytest.mark.parametrize(
    "protected, nodes, engine, attributes",
    [
        pytest.param(["web"], 1, "none", "", id="quick"),
        pytest.param(["web"], 2, "none", "", marks=SLOW),
        pytest.param(["client"], 1, "none", "", marks=SLOW),
        pytest.param(["client", "web"], 1, "none", "offload = false", marks=SLOW),
        pytest.param(["client", "web"], 2, "none", "", marks=SLOW),
        pytest.param(["web"], 1, "suricata", "", marks=SLOW),
        pytest.param(["client"], 2, "suricata", "", marks=SLOW),
        pytest.param(["web"], 1, "zeek", "", marks=[SLOW, ZEEK]),
        pytest.param(["client"], 2, "zeek", "", marks=[SLOW, ZEEK]),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, list) else None,
)
def test_request_rules_hold(open_shop, protected, nodes, engine, attributes):
    shop = open_shop(RULES + "".join(protect(s, attributes) for s in protected), nodes)
    assert shop.ask("/public/early", seconds=0.3) is None
    daemon = shop.monitor(engine=engine)
    shop.await_state()
    judged, targets = getattr(shop, protected[0]), (shop.web.ip, shop.web.ip6)
    for number, target in enumerate((*targets, FRONT, FRONT6)):
        assert shop.ask(f"/public/{number}", target) == 200, target
        assert shop.ask(f"/admin/{number}", target) == 403, target
        assert shop.ask("/upload", target, UPLOAD) == 200, target
    assert shop.server.paths == [
        path for number in range(4) for path in (f"/public/{number}", "/upload")
    ]
    for number in range(4):
        (alert,) = holds(lambda n=number: shop.alerts(f"/admin/{n}"), PATIENTLY)
        assert (alert["pod"], alert["pod_uid"]) == (f"shop/{judged.name}", judged.uid)
        assert (alert["verdict"], alert["dst_ip"]) == ("blocked", targets[number % 2])
    daemon.stop()
    assert len(daemon.records("shop", "flowtap_alerts")) == 4
    if engine != "none":
        wanted = judged.uid, shop.client.ip, shop.web.ip
        assert logged_requests(daemon, engine)["/public/2"] == wanted


@SLOW
def test_requests_from_outside_are_judged_through_wireguard(open_shop):
    policy = RULES + 'service("client", "198.18.0.1")\n' + protect("web")
    shop = open_shop(policy, 2, across_nodes="wireguard")
    shop.monitor()
    shop.await_state()
    shop.client = shop.site.outside
    assert shop.is_enforced() and shop.ask("/upload", body=UPLOAD) == 200


@SLOW
def test_a_new_pod_is_soon_served(open_shop):
    shop = open_shop(RULES + protect("client"))
    daemon = shop.monitor()
    shop.await_state()
    for number in range(5):
        shop.client.delete()
        shop.client = shop.node.pod(f"client-{number}", app="client")
        began = time.monotonic()
        shop.await_state(seconds=3)
        print(f"active after {time.monotonic() - began:.2f} s")
        assert shop.ask(f"/admin/{number}") == 403
        (alert,) = holds(lambda n=number: shop.alerts(f"/admin/{n}"), PATIENTLY)
        assert alert["pod"] == f"shop/client-{number}"
    assert len({r["port_id"] for r in daemon.records("shop", "flowtap_alerts")}) == 5


@SLOW
def test_the_gate_ends_tls_with_the_key_of_the_namespace(open_shop, tmp_path):
    (home := tmp_path / "shop").mkdir()
    identity = Identity(home)
    policy = RULES.replace('"http"', '"https"') + 'tls_key("web", "file:shop")\n'
    shop = open_shop(policy + protect("web"))
    plain = shop.server.socket
    shop.server.socket = identity.server().wrap_socket(plain, server_side=True)
    shop.monitor(key_directory=tmp_path)
    shop.await_state()

    def ask(path, body=None):
        with contextlib.suppress(OSError), contextlib.closing(shop.connect()) as link:
            link.sock = identity.client().wrap_socket(link.sock, server_hostname=NAME)
            return exchange(link, path, body)

    assert holds(lambda: ask("/public/a") == 200, PATIENTLY)
    assert (ask("/admin"), ask("/upload", UPLOAD)) == (403, 200)


@SLOW
@pytest.mark.parametrize("protected", ["client", "web"])
def test_suricata_in_front_of_the_gate_rejects(open_shop, tmp_path, protected):
    shop = open_shop(RULES + protect(protected), 2)
    (signatures := tmp_path / "own.rules").write_text(REJECT)
    shop.monitor(engine="suricata", suricata_rules=[signatures])
    shop.await_state()
    assert shop.is_enforced() and shop.ask("/upload", FRONT, UPLOAD) == 200
    for target in (FRONT, shop.web.ip6):
        with pytest.raises(ConnectionResetError):
            exchange(shop.connect(target), "/public/worm")
    alert, *_ = holds(
        lambda: [a for a in shop.site.alerts() if a["rule"] == "signature 7"], 30
    )
    assert (alert["pod"], alert["verdict"]) == (f"shop/{protected}", "blocked")
    assert "/public/worm" not in shop.server.paths


@SLOW
@pytest.mark.parametrize("nodes", [1, 2])
def test_the_gate_passes_fragments_and_datagrams_sent_as_one(open_shop, nodes):
    shop = open_shop(RULES + protect("web", "offload = false"), nodes)
    shop.monitor()
    shop.await_state()
    pieces = [bytes([number]) * 1000 for number in range(20)]
    with contextlib.closing(pod_traffic.Echo(shop.web, 7)):
        for target in (shop.web.ip, shop.web.ip6):
            with pod_traffic.connect(shop.client, target, 7, socket.SOCK_DGRAM) as line:
                assert pod_traffic.echoes(line, 5000), target
                line.setsockopt(socket.SOL_UDP, 103, 1000)  # UDP_SEGMENT
                # The first meets the gate's Python, and the second its cache.
                for _ in range(2):
                    line.send(b"".join(pieces))
                    assert sorted(line.recv(65536) for _ in pieces) == pieces, target


@SLOW
@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize("engine", ["suricata", pytest.param("zeek", marks=ZEEK)])
def test_a_passive_monitor_logs_under_the_namespace(open_shop, engine, nodes):
    shop = open_shop(SERVICES + tap("client"), nodes)
    daemon = shop.monitor("ids", engine)
    shop.await_state()
    body = UPLOAD[:500_000]
    assert shop.ask("/direct") == shop.ask("/upload", FRONT, body) == 200
    wanted = shop.client.uid, shop.client.ip, shop.web.ip
    both = {"/direct": wanted, "/upload": wanted}
    assert holds(lambda: logged_requests(daemon, engine) == both, 30)
    daemon.stop()
    # The engine has had every byte of the frames that were still to be segmented.
    if engine == "zeek":
        sizes = [r["request_body_len"] for r in daemon.records("shop", "http")]
        assert not any(r["missed_bytes"] for r in daemon.records("shop", "conn"))
        assert len(body) in sizes
    else:
        flows = [r for r in daemon.records("shop", "eve") if r["event_type"] == "flow"]
        assert max(r["flow"]["bytes_toserver"] for r in flows) > len(body)
        assert not any(r.get("tcp", {}).get("ts_gap") for r in flows)


@SLOW
@pytest.mark.parametrize("order, sees_denied", [(1, True), (200, False)])
def test_a_copy_and_a_redirect_keep_their_order(open_shop, order, sees_denied):
    shop = open_shop(RULES + protect("client") + tap("client", f"order = {order}"), 2)
    shop.monitor(node=0)
    ids = shop.monitor("ids", "suricata")
    shop.await_state()
    assert shop.ask("/admin") == 403
    assert shop.ask("/public/a") == 200
    assert holds(lambda: "/public/a" in logged_requests(ids, "suricata"), 30)
    ids.stop()
    # Not by its path: a denied request is never acknowledged, so Suricata may skip it.
    statuses = {r.get("http", {}).get("status") for r in ids.records("shop", "eve")}
    assert (403 in statuses) == sees_denied
    assert shop.server.paths == ["/public/a"]


@SLOW
@pytest.mark.parametrize("mode, status", [("closed", None), ("open", 200)])
@pytest.mark.parametrize("nodes", [1, 2])
def test_the_failure_mode_decides_without_a_member(open_shop, nodes, mode, status):
    shop = open_shop(RULES + protect("web", f"failure_mode = {mode}"), nodes)
    daemon = shop.monitor()
    # One that is stopped says so, well before its silence would.
    for end, seconds in ((daemon.kill, 20), (daemon.stop, 2)):
        shop.await_state()
        assert shop.is_enforced()
        end()
        shop.await_state("DOWN", seconds)
        assert shop.ask("/unread", seconds=2) == status
        daemon.start()
    assert shop.server.paths.count("/unread") == (2 if status else 0)


@SLOW
@pytest.mark.parametrize("nodes", [1, 2])
def test_a_restart_of_the_nodes_daemons_drops_nothing(open_shop, nodes):
    shop = open_shop(RULES + protect("web"), nodes)
    daemon = shop.monitor()
    shop.await_state()
    lasting, gate = shop.connect(), daemon.gate_pid

    def both(number):
        # A lost SYN would be repeated only after 1 s.
        with contextlib.suppress(OSError):
            return exchange(lasting, "/public/a"), shop.ask("/public/b", seconds=0.9)

    with meanwhile(both) as answers:
        for node in shop.site.nodes:
            node.stop()
        assert shop.ask("/admin/meanwhile") == 403
        time.sleep(11)  # Longer than a member may be silent.
        shop.site.start()
        assert holds(lambda: shop.alerts("/admin/meanwhile"), 30)
        time.sleep(1)
    assert set(answers) == {(200, 200)} and daemon.gate_pid == gate
    shop.site.set_policy(RULES.replace("/public/**", "/admin") + protect("web"))
    assert holds(lambda: shop.ask("/admin") == 200, PATIENTLY)


@SLOW
def test_a_reload_lets_nothing_by_and_never_closes_the_pod(open_shop):
    shop = open_shop(RULES + protect("web", "failure_mode = open"))
    daemon = shop.monitor()
    shop.await_state()

    def look(number):
        return shop.web.status()["state"], shop.ask("/public/a"), shop.ask("/admin")

    with meanwhile(look) as seen:
        for _ in range(2):
            daemon.reload()
    assert {state for state, _, _ in seen} == {"ACTIVE"}
    assert "/admin" not in shop.server.paths
    # A connection that is open at the change of gates is reset.
    assert sum(answers != [200, 403] for _, *answers in seen) <= 2
    assert shop.is_enforced()


@SLOW
def test_a_member_starts_before_its_nodes_daemon_and_reloads_without_it(open_shop):
    shop = open_shop(RULES + protect("web"))
    daemon = shop.monitor()
    shop.await_state()
    shop.node.stop()
    daemon.reload()
    assert shop.is_enforced()
    daemon.stop()
    daemon.start()
    assert holds(shop.is_enforced, 30)
    daemon.stop()
    assert not daemon.host.pod.run(["ip", "link", "delete", "flowtap0"]).returncode
    daemon.start(wait=False)
    assert holds(lambda: "Waiting for flowtap-pods" in daemon.output.read_text())
    shop.node.start()
    assert holds(shop.is_enforced, 60)


@SLOW
def test_a_member_that_is_forgotten_or_loses_its_interface_joins_again(open_shop):
    shop = open_shop(RULES + protect("web"))
    daemon = shop.monitor()

    def forget():
        shop.node.stop()
        shop.node.path(f"{STATE_DIRECTORY}/members.json").unlink()
        shop.node.start()

    def unplug():
        assert not daemon.host.pod.run(["ip", "link", "delete", "flowtap0"]).returncode

    for mishap in (forget, unplug):
        shop.await_state()
        keeper, gate = daemon.pid, daemon.gate_pid
        mishap()
        assert holds(lambda old=gate: daemon.gate_pid not in (None, old), 60)
        shop.await_state()
        assert shop.is_enforced() and daemon.pid == keeper


@SLOW
def test_the_engine_cannot_see_the_nodes_socket(open_shop):
    daemon = open_shop(RULES).monitor()
    path = f"root{STATE_DIRECTORY}/{MEMBERS_SOCKET}"
    assert os.path.exists(f"/proc/{daemon.pid}/{path}")
    assert not os.path.exists(f"/proc/{daemon.gate_pid}/{path}")


@SLOW
def test_an_interface_that_is_taken_is_refused_and_left_alone(open_shop):
    shop = open_shop(RULES)
    with pytest.raises(LabError, match=r"error: cannot join the monitor.*eth0"):
        shop.monitor(interface="eth0")
    assert "PROMISC" not in shop.monitors[0].host.pod.run(["ip", "link"]).stdout
