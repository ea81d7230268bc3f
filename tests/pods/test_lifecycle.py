"""The real command with no cluster: pods and daemons come and go."""

import contextlib
import json
import re
import signal
import socket
import threading
from socket import SOCK_DGRAM as UDP

import pytest

from flowtap import bpf, namespaces
from flowtap.pods import stack
from flowtap.pods.errors import PodsError
from flowtap.pods.home import Home
from flowtap.pods.splice import Interface, splice
from tests.harness.pod_nodes import CniError, Pod
from tests.harness.pod_traffic import Echo, connect, echoes, is_blocked, reaches
from tests.harness.waiting import holds

POLICY = """
service(name, pod) :- kubernetes:pod_labels(pod, "app", name)
execute[flowtap:isolate("web")]  execute[flowtap:isolate("db")]
may_connect("web", "db", "tcp", 80)  may_connect("web", "db", "udp", 80)
"""


@pytest.fixture
def node(make_site):
    with contextlib.closing(make_site()) as site:
        site.set_policy(POLICY)
        site.nodes[0].start(standalone=True)
        yield site.nodes[0]


@pytest.fixture
def pair(node):
    web, db = node.pod("web", app="web"), node.pod("db", app="db")
    with contextlib.closing(Echo(db, 80)), contextlib.closing(Echo(db, 90)):
        yield web, db


def kernel_state(node):
    """The private namespace's devices, and the size of each map that has entries."""
    with namespaces.entered(node.path("/run/flowtap-pods/net")):
        with bpf.tc_program(1, 1) as program:
            held = {
                n: m.descriptor for n, m in program.maps.items() if n.endswith("_1")
            }
            with bpf.Object(stack.OBJECT, held) as loaded:
                sizes = {name: len(list(loaded.map(name).items())) for name in held}
        return socket.if_nameindex(), {name: n for name, n in sizes.items() if n}


def test_a_killed_daemon_s_rules_hold_and_its_restart_drops_nothing(node, pair):
    web, db = pair
    stop, lost = threading.Event(), []

    def programs():
        names = "$(ip -o link | cut -d: -f2)"
        show = f"for d in {names}; do tc filter show dev ${{d%@*}} ingress; done"
        shown = node.check(["nsenter", "--net=/run/flowtap-pods/net", "sh", "-c", show])
        return re.findall(r" id (\d+) ", shown)

    old = programs()

    def talk():
        while not stop.is_set():
            lost.append(not (echoes(line) and reaches(web, db.ip6, 80, UDP)))

    with connect(web, db.ip, 80, UDP) as line:
        (talking := threading.Thread(target=talk)).start()
        try:
            for number in (signal.SIGKILL, signal.SIGTERM):
                node.stop(number)
                assert reaches(web, db.ip, 80) and is_blocked(web, db.ip, 90)
                node.start(standalone=True)
        finally:
            stop.set()
            talking.join()
    assert len(lost) > 100 and not any(lost)
    # So an upgrade is no different.
    assert len(old) == len(programs()) == 8 and set(old).isdisjoint(programs())
    assert is_blocked(web, db.ip, 90) and db.status()["state"] == "ACTIVE"
    assert web.status()["counters"]["denied"] >= 3


def test_no_pod_starts_without_a_daemon_and_none_that_went_leaves_anything(node):
    node.pod("first").delete()
    assert holds(lambda: "pods_1" not in kernel_state(node)[1], 10)
    empty = kernel_state(node)
    web, db = node.pod("web", app="web"), node.pod("db", app="db")
    with contextlib.closing(Echo(db, 80)):
        assert reaches(web, db.ip, 80) and reaches(web, db.ip, 80, UDP, size=4000)
    web.call("CHECK")
    web.delete()
    node.stop()
    with pytest.raises(CniError, match="flowtap-pods does not answer"):
        node.pod("late", app="db")
    db.delete()
    node.start(standalone=True)
    assert holds(lambda: kernel_state(node) == empty, 20), kernel_state(node)
    assert "veth" not in node.check(["ip", "-o", "link"])


def test_a_mistake_in_the_policy_changes_nothing_even_across_a_restart(node, pair):
    web, db = pair
    for text, word in (("may_connect(", "policy.dl:1"), ("", "empty")):
        node.site.set_policy(text)
        assert holds(lambda w=word: w in "".join(node.status()["troubles"]), 10)
    node.stop()
    node.start(standalone=True)
    with node.pod("second", app="web") as second:
        assert reaches(second, db.ip, 80) and is_blocked(second, db.ip, 90)
    node.site.set_policy(POLICY + 'may_connect("web", "db", "tcp", 90)')
    assert holds(lambda: not is_blocked(web, db.ip, 90), 10)
    assert not node.status()["troubles"]


def test_a_new_pod_is_closed_until_it_has_its_rules(node, pair):
    _, db = pair
    node.site.set_policy(POLICY + 'error("stop")')
    assert holds(lambda: node.status()["troubles"], 10)
    new = Pod(node, "new", {}, {})
    (adding := threading.Thread(target=new.call, args=["ADD"])).start()
    assert holds(lambda: new.uid in str(node.status()["pods"]), 10)
    assert holds(lambda: "default" in new.run(["ip", "route"]).stdout, 10)
    with contextlib.closing(Echo(node, 80)):
        assert new.status()["state"] == "CLOSED" and is_blocked(new, node.gateway, 80)
        assert adding.is_alive()
        node.site.set_policy(POLICY)
        adding.join()
        assert reaches(new, node.gateway, 80) and is_blocked(new, db.ip, 80)


def test_a_pod_in_two_services_stays_closed_and_stops_no_other(node, pair):
    web, db = pair
    node.site.set_policy(
        POLICY + 'service(n, p) :- kubernetes:pod_labels(p, "also", n)'
    )
    with node.pod("both", app="web", also="db") as both:
        assert holds(lambda: both.status()["state"] == "CLOSED", 10)
        assert "is in both" in both.status()["details"][0]
        assert is_blocked(both, db.ip, 80) and reaches(web, db.ip, 80)


def test_audit_mode_blocks_nothing_and_tells_all(node, pair):
    web, db = pair
    node.stop()
    node.start("audit", standalone=True)
    stranger = node.pod("stranger")
    assert reaches(web, db.ip, 90) and reaches(stranger, db.ip6, 80)
    assert holds(lambda: len(node.site.alerts()) == 3, 10)
    told = {(a["pod"], a["verdict"], a["dst_port"]) for a in node.site.alerts()}
    assert told == {
        ("shop/web", "logged", 90),
        ("shop/db", "logged", 90),
        ("shop/db", "logged", 80),
    }
    path = node.site.root / "log/node1/links.json"
    links = holds(lambda: json.loads(path.read_text()), 20)
    seen = {
        (e["src_service"], e["dst_service"], e["dst_port"], e["answered"])
        for e in links
    }
    assert seen == {("web", "db", 90, True), ("", "db", 80, True)}


@pytest.mark.parametrize("kind", ["bridge", "ptp"])
def test_removal_gives_the_pods_back_as_their_cni_made_them(node, kind):
    def wiring(pod):
        shown = pod.run(["sh", "-c", "ip -br address; ip route; ip -6 route"]).stdout
        for own in (pod.ip, pod.ip6):
            shown = shown.replace(own, "OWN")
        return sorted(
            re.sub(r"@if\d+|fe80::\S+/|\s+", " ", line) for line in shown.splitlines()
        )

    node.plugins[0] = {**node.plugins[0], "type": kind}
    web, db = node.pod("web", app="web"), node.pod("db", app="db")
    del node.plugins[1]
    plain = wiring(node.pod("plain"))
    assert wiring(db) == plain
    db.call("CHECK")
    assert "stop it first" in node.run(["flowtap-pods", "remove"]).stderr
    with contextlib.closing(Echo(db, 80)), connect(web, db.ip6, 80) as line:
        assert is_blocked(node, db.ip, 80)
        node.stop()
        node.check(["flowtap-pods", "remove"])
        assert echoes(line) and reaches(node, db.ip, 80)
    assert wiring(db) == plain
    assert not node.path("/run/flowtap-pods").exists()
    db.plugins.pop()
    db.call("CHECK")


@pytest.mark.parametrize("direct", [True, False])
def test_the_cni_s_own_filters_hold_unless_it_is_known_to_have_none(node, direct):
    node.plugins[1] = {"type": "flowtap", "direct": direct}
    web, db = node.pod("web", app="web"), node.pod("db", app="db")
    node.configure(
        "echo 1 > /proc/sys/net/bridge/bridge-nf-call-iptables",
        "iptables -A FORWARD -p udp -j DROP",
    )
    with contextlib.closing(Echo(db, 80)):
        assert reaches(web, db.ip, 80) and is_blocked(node, db.ip, 80)
        assert reaches(web, db.ip, 80, UDP, 10 if direct else 0.2) == direct
    assert db.status()["is_direct"] == direct


def test_a_published_port_serves_the_machine_s_own_pods(node):
    mappings = [{"hostPort": 8000, "containerPort": 80, "protocol": "tcp"}]
    given = {"runtimeConfig": {"portMappings": mappings}}
    web = node.pod("web", app="web")
    node.plugins[1:] = [{"type": "portmap", **given}, node.plugins[1] | given]
    with contextlib.closing(Echo(node.pod("db", app="db"), 80)):
        assert reaches(web, node.ip, 8000) and reaches(web, node.gateway6, 8000)
        assert is_blocked(node.site.outside, node.ip, 8000)


def test_explain_says_what_holds_and_why(node, pair):
    web, db = pair
    assert is_blocked(web, db.ip, 90)
    assert holds(node.site.alerts, 10)
    said = node.check(["flowtap-pods", "explain", "shop/web"])
    for words in (
        "is ACTIVE",
        "may open tcp port 80 to db",
        f'kubernetes:pod_labels("{web.uid}", "app", "web")',
        "blocked connection x1: web to db tcp 90",
    ):
        assert words in said
    assert (
        "there is no pod 'nil'" in node.run(["flowtap-pods", "explain", "nil"]).stderr
    )
    assert "| shop/db " in node.check(["flowtap-pods", "status"])


def test_the_cni_can_still_undo_its_own_rules(node):
    node.plugins[0] = {**node.plugins[0], "ipMasq": True}
    with node.pod("web", app="web"):
        assert "CNI-" in node.check(["iptables-save", "-t", "nat"])
    assert "CNI-" not in node.check(["iptables-save", "-t", "nat"])


def test_a_daemon_that_starts_with_a_failing_policy_still_follows_its_pods(node, pair):
    web, db = pair
    saved = node.path("/run/flowtap-pods/verdict.json")
    assert holds(lambda: saved.exists() and db.ip in saved.read_text(), 20)
    node.stop()
    node.site.set_policy(POLICY + 'error("stop")')
    node.start(standalone=True)
    assert reaches(web, db.ip, 80) and is_blocked(web, db.ip, 90)
    before = kernel_state(node)[1]["books_1"]
    db.delete()
    assert holds(lambda: kernel_state(node)[1]["books_1"] == before - 2, 10)


def test_a_splice_that_fails_leaves_the_pod_as_it_was(make_site):
    def refuse(_):
        raise PodsError("no program")

    node = make_site().nodes[0]
    del node.plugins[1]
    pod, home = node.pod("plain"), Home(node.site.root)
    home.create()
    try:
        interface = Interface.read(str(node.path(pod.namespace)), "eth0")
        with pytest.raises(PodsError, match="no program"):
            splice(home, interface, 1400, refuse)
        assert home.devices() == {1}
    finally:
        home.destroy()
    with contextlib.closing(Echo(node.site.outside, 80)):
        assert reaches(pod, node.site.outside.ip, 80)
        assert reaches(pod, node.site.outside.ip6, 80)


def test_a_node_is_ready_only_while_its_plugin_is_chained(make_site):
    with contextlib.closing(make_site()) as site:
        site.set_policy(POLICY)
        (node,) = site.nodes
        chain = json.dumps({"name": "pods", "plugins": node.plugins[:1]})
        (configs := site.root / "net.d").mkdir()
        network = configs / "10-pods.conflist"
        network.write_text(chain)
        options = f"--cni-bin-dir={site.root}", f"--cni-conf-dir={configs}"
        node.start(standalone=True, options=options)

        network.write_text(json.dumps(node.plugins[0]))
        assert holds(lambda: node.status()["troubles"])
        refusal = node.run(["flowtap-pods", "status"])
        assert refusal.returncode and "cannot install the plugin" in refusal.stdout
        network.write_text(chain)
        node.wait()
