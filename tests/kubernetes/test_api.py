"""A node's source and ftc against a real API server, with the shipped rights."""

import base64
import gzip
import json
import subprocess
import sys
import time

import pytest

from flowtap.pod_sync import Announcement, Resident
from flowtap.pods.errors import PodsError
from flowtap.pods.kubernetes.outbox import LINKS_SECONDS
from flowtap.pods.kubernetes.source import Kubernetes
from flowtap.pods.world import Arrival, Backs, Front
from ftc.cluster import inventory, notices
from ftc.cluster.api import Api, ClusterError
from ftc.facts import snapshot
from ftc.language import schema
from ftc.scope import Scope
from tests.harness.cluster import alert, container, link, node, pod
from tests.harness.waiting import eventually, holds
from tests.kubernetes.api_server import ApiServer, free_port

pytestmark = pytest.mark.slow

NODES = "/api/v1/nodes"
PODS = "/api/v1/namespaces/shop/pods"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/flowtap/leases"
MAPS = "/api/v1/namespaces/flowtap/configmaps"
LABELS = "kubernetes:pod_labels"
POLICY = """
service(app, pod) :- kubernetes:pod_labels(pod, "app", app)
execute[flowtap:isolate(name)] :- service(name, _)
may_connect("web", "db", "tcp", 80)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    made = ApiServer(tmp_path_factory.mktemp("api"))
    try:
        made.up()
        made.create("/api/v1/namespaces", {"metadata": {"name": "shop"}})
        for n in 1, 2:
            made.create(
                NODES, node(f"n{n}", f"10.0.0.{n}", networks=[f"10.{n}.0.0/24"])
            )
        yield made
    finally:
        made.down()


class Daemon:
    def __init__(self, kubeconfig, name):
        self.changes = 0
        self.source = Kubernetes(kubeconfig, name, "flowtap", self._changed)

    def _changed(self):
        self.changes += 1

    def world(self, arrivals=(), tables=(LABELS,)):
        return self.source.world(arrivals, tables)

    def pods(self):
        return {each.name: each for each in self.world().pods.values()}


@pytest.fixture
def start(server):
    made = []

    def one(name="n1", wait=True, **user):
        user = user or {"token": server.token("Node", name)}
        made.append(Daemon(server.kubeconfig(name, **user), name))
        assert not wait or holds(made[-1].world), made[-1].source.problems
        return made[-1]

    yield one
    for each in made:
        each.source.close()
    for path in PODS, "/api/v1/namespaces/shop/events", LEASES:
        server.call("DELETE", path, {"gracePeriodSeconds": 0})


def lists(server, resource, since):
    found = server.requests()[since:]
    return [
        each["requestURI"]
        for each in found
        if (each["verb"], each["objectRef"]["resource"]) == ("list", resource)
    ]


def test_a_node_follows_pods_services_and_policies(server, start):
    daemon = start()
    main = container(
        ports=[{"name": "web", "containerPort": 8080}],
        readinessProbe={"httpGet": {"port": "web"}},
    )
    item = pod("web", "10.1.0.2", "fd00:1::2", labels={"app": "web"}, containers=[main])
    item["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
    # Python takes this for the end of a line.
    item["metadata"]["annotations"] = {"note": "a\x85b"}
    uid = server.create(PODS, item)["metadata"]["uid"]
    spec = {"selector": {"app": "web"}, "ipFamilyPolicy": "RequireDualStack"}
    spec |= {"type": "NodePort", "ports": [{"port": 80, "targetPort": "web"}]}
    services = "/api/v1/namespaces/shop/services"
    spec = server.create(services, {"metadata": {"name": "web"}, "spec": spec})["spec"]
    four, six = Backs((("10.1.0.2", 8080),)), Backs((("fd00:1::2", 8080),))
    expected = {
        Front(spec["clusterIPs"][0], 6, 80): four,
        Front(spec["clusterIPs"][1], 6, 80): six,
        **{Front(f"10.0.0.{n}", 6, spec["ports"][0]["nodePort"]): four for n in (1, 2)},
    }
    assert holds(lambda: daemon.world().fronts == expected), daemon.world().fronts
    assert daemon.world().pods[uid].probes == (8080,)
    assert daemon.world().facts[LABELS] == {(uid, "app", "web")}

    policies = "/apis/networking.k8s.io/v1/namespaces/shop/networkpolicies"
    selector = {"podSelector": {"matchLabels": {"locked": "yes"}}}
    server.create(policies, {"metadata": {"name": "p"}, "spec": selector})
    server.call("PATCH", f"{PODS}/web", {"metadata": {"labels": {"locked": "yes"}}})
    assert holds(lambda: daemon.pods()["web"].held_by == "the NetworkPolicy shop/p")
    server.call(
        "PATCH", f"{PODS}/web/status", {"status": {"phase": "Failed", "conditions": []}}
    )
    assert holds(lambda: not (daemon.pods() or daemon.world().fronts))
    server.call("DELETE", f"{services}/web")
    assert not daemon.source.problems


def test_a_static_pod_is_known_by_its_arrivals_uid(server, start):
    daemon = start()
    arrivals = [Arrival("f00d", "shop", "static-n1", ("10.1.0.5",))]
    assert not daemon.world(arrivals).pods
    mirror = {"annotations": {"kubernetes.io/config.mirror": "f00d"}}
    server.create(PODS, pod("static-n1", about=mirror))
    assert holds(lambda: daemon.world(arrivals).pods)["f00d"].addresses == ("10.1.0.5",)


def test_heartbeats_wake_nothing(server, start):
    server.create(PODS, pod("web", "10.1.0.2", phase="Pending"))
    daemon = start()
    time.sleep(2)
    before, facts = daemon.changes, daemon.world().facts
    beat = {
        "type": "Ready",
        "status": "True",
        "lastHeartbeatTime": "2027-01-01T00:00:00Z",
    }
    server.call("PATCH", f"{NODES}/n2/status", {"status": {"conditions": [beat]}})
    server.call("PATCH", f"{PODS}/web/status", {"status": {"phase": "Running"}})
    server.call("PATCH", f"{PODS}/web", {"metadata": {"annotations": {"a": "b"}}})
    daemon.source.announce(Announcement("10.0.0.1"))
    daemon.source.report([], [link()])
    assert holds(lambda: len(server.call("GET", LEASES)["items"]) == 2)
    time.sleep(1)
    assert daemon.changes == before and daemon.world().facts is facts
    server.call("PATCH", f"{PODS}/web", {"metadata": {"labels": {"a": "b"}}})
    assert holds(lambda: daemon.changes == before + 1)


def test_a_listing_comes_in_pages(server, start):
    for n in range(520):
        server.call("POST", PODS, pod(f"p{n}"))
    since = len(server.requests())
    assert len(start().pods()) == 520
    first, second = lists(server, "pods", since)
    assert "limit=500" in first and "continue=" in second


def test_what_changed_while_the_server_was_away_is_found(server, start):
    for name in "kept", "deleted":
        server.create(PODS, pod(name))
    daemon, since = start(), len(server.requests())
    server.stop()
    assert holds(lambda: "cannot watch pods at" in str(daemon.source.problems))
    daemon.source.announce(Announcement("10.0.0.1"))
    daemon.source.report([alert()], [])
    assert daemon.pods().keys() == {"kept", "deleted"}
    # On another port, so that the node's version is too old when the server is back.
    server.start(free_port())
    server.call("DELETE", f"{PODS}/deleted", {"gracePeriodSeconds": 0})
    server.create(PODS, pod("new"))
    server.stop()
    server.start(server.port)
    assert holds(lambda: daemon.pods().keys() == {"kept", "new"})
    assert lists(server, "pods", since)
    assert holds(lambda: not daemon.source.problems), daemon.source.problems
    admin = Api(server.admin)
    assert holds(lambda: admin.list(notices.announcements("flowtap"))[0])
    assert holds(lambda: admin.list(notices.alerts())[0])
    server.create(PODS, pod("later"))
    assert holds(lambda: "later" in daemon.pods())


def test_a_bookmark_moves_a_quiet_watch_on(server, start, monkeypatch):
    monkeypatch.setattr("ftc.cluster.api._WATCH_SECONDS", [6])
    api, kind = Api(server.admin), notices.announcements("flowtap")
    version = api.list(kind)[1]
    other = server.create(LEASES, {"metadata": {"name": "unrelated"}})["metadata"]
    # The server may leave one out.
    *_, last = holds(lambda: list(api.watch(kind, version, lambda: None)))
    assert last.key is None and int(last.version) >= int(other["resourceVersion"])


def test_nodes_hear_each_other_and_a_lease_goes_with_its_node(server, start, caplog):
    server.create(NODES, node("n3", "10.0.0.3"))
    uid = server.create(PODS, pod("far", node="n3"))["metadata"]["uid"]
    one, three = start(), start("n3")
    said = Announcement("10.0.0.3", "key", {uid: Resident(("10.3.0.2",), "net")})
    three.source.announce(said)
    assert holds(lambda: one.world().nodes == {"n3": said})
    assert one.pods()["far"].addresses == ("10.3.0.2",)

    damage = {"metadata": {"annotations": {notices.ANNOTATION: "{"}}}
    server.call("PATCH", f"{LEASES}/node.n3", damage)
    assert holds(lambda: "Ignoring node.n3" in caplog.text)
    assert holds(lambda: one.world().nodes == {"n3": said})

    crowd = {f"{n:036}": Resident(("10.3.0.2",), "net") for n in range(5000)}
    with pytest.raises(PodsError, match="5,000 pods"):
        three.source.announce(Announcement(pods=crowd))
    server.call("DELETE", f"{NODES}/n3")
    assert holds(lambda: not server.call("GET", LEASES)["items"])
    assert not one.world().nodes and "has no node n3" in three.source.problems[0]


def test_alerts_become_events_and_links_a_lease(server, start):
    daemon, admin = start(), Api(server.admin)
    odd = {"request": "GET /caf\xe9\x85\ud800", "src_service": "w\U0001f600\x7f\x85"}
    lost = alert(pod="deleted/web", pod_uid="u2")
    daemon.source.report([lost, alert(**odd)], [link()])
    assert holds(lambda: notices.read_links(admin, "flowtap") == [link()])
    began = time.monotonic()
    for port in range(200):
        daemon.source.report([alert(src_port=port, **odd)], [link(count=port)])

    def counts():
        return [each.count for each in admin.list(notices.alerts())[0].values()]

    assert holds(lambda: counts() == [201], 30), daemon.source.problems
    (event,) = server.call("GET", "/api/v1/namespaces/shop/events")["items"]
    assert (event["count"], event["involvedObject"]["name"]) == (201, "web")
    assert "to 10.1.0.3 port 22: GET /caf\xe9" in event["message"]
    (stored,) = admin.list(notices.alerts())[0].values()
    assert stored.src_service == odd["src_service"]
    writes = [
        r for r in server.requests() if event["metadata"]["name"] in r["requestURI"]
    ]
    assert len(writes) <= 2
    assert holds(lambda: notices.read_links(admin, "flowtap") == [link(count=199)])
    assert time.monotonic() - began > LINKS_SECONDS - 2 and not daemon.source.problems


def test_the_clouds_tables_are_merged_while_they_are_published(server, start):
    daemon, tables = start(), [schema.PORT_TAGS]
    rows = {schema.PORT_TAGS: [("p1", "db")], "nova:tags": [("s1", "x")]}
    text = snapshot.dumps(snapshot.Snapshot(rows, Scope("shop")))
    data = {notices.CLOUD_KEY: base64.b64encode(gzip.compress(text.encode())).decode()}
    server.create(MAPS, {"metadata": {"name": notices.CLOUD_MAP}, "binaryData": data})
    found = holds(lambda: daemon.world(tables=tables).facts.get(schema.PORT_TAGS))
    assert found == {("p1", "db")} and "nova:tags" not in daemon.world().facts
    damage = {"binaryData": {notices.CLOUD_KEY: "AAAA"}}
    server.call("PATCH", f"{MAPS}/{notices.CLOUD_MAP}", damage)
    assert holds(lambda: schema.PORT_TAGS not in daemon.world(tables=tables).facts)
    server.call("DELETE", f"{MAPS}/{notices.CLOUD_MAP}")


def test_a_node_writes_only_what_is_its_own(server, start):
    apis = {
        name: Api(server.kubeconfig("writer", token=token))
        for name, token in (
            *((name, server.token("Node", name)) for name in ("n1", "n2")),
            ("unbound", server.token()),
        )
    }
    other = apis["n1"].list(inventory.KINDS["nodes"])[0]["", "n2"]
    lease = notices.of_announcement("flowtap", other, Announcement())
    event = notices.of_alert("e", alert(node="n2"))
    for notice in lease, event:
        apis["n2"].apply(*notice)
    published = {"apiVersion": "v1", "kind": "ConfigMap"}
    published["metadata"] = {"name": notices.CLOUD_MAP}
    for writer, notice, cause in (
        ("n1", lease, "only its own Leases"),
        ("n1", notices.of_links("flowtap", other, []), "only its own Leases"),
        ("n1", notices.of_alert("f", alert(node="n2")), "only its own Events"),
        ("n1", notices.of_alert("e", alert(node="n1")), "only its own Events"),
        ("unbound", lease, "bound to a pod or to a node"),
        ("n1", (MAPS, published), 'cannot patch resource "configmaps"'),
    ):
        with pytest.raises(ClusterError, match=cause):
            apis[writer].apply(*notice)
    for path in MAPS, "/api/v1/secrets":
        with pytest.raises(ClusterError, match="is forbidden"):
            apis["n1"].list(inventory.whole(path, dict))


def test_a_lack_of_rights_is_named_and_gives_no_world(start):
    daemon = start(wait=False, token="nobody")
    assert holds(lambda: len(daemon.source.problems) == 11)
    assert "refuses to list pods" in daemon.source.problems[0]
    assert "rbac.yaml" in daemon.source.problems[0]
    assert daemon.world() is None and not daemon.changes


def test_a_token_that_is_replaced_is_read_again(server, start, tmp_path):
    own, file = "/api/v1/namespaces/flowtap/pods", tmp_path / "token"
    for name in "old", "new":
        about = {"namespace": "flowtap"}
        item = pod(
            name, about=about, hostNetwork=True, serviceAccountName="flowtap-pods"
        )
        server.call("POST", own, item)
    file.write_text(server.token("Pod", "old"))
    daemon = start(tokenFile=str(file))
    server.call("DELETE", f"{own}/old", {"gracePeriodSeconds": 0})

    def is_refused():
        daemon.source.announce(Announcement(key=str(time.time())))
        return "has expired" in str(daemon.source.problems)

    assert holds(is_refused, pause=0.5)
    file.write_text(server.token("Pod", "new"))
    daemon.source.announce(Announcement(key="last"))
    assert holds(lambda: "last" in str(server.call("GET", LEASES)["items"]))


def test_ftc_works_with_no_openstack(server, start, tmp_path):
    uid = server.create(PODS, pod("w", "10.1.0.2", labels={"app": "web"}))["metadata"][
        "uid"
    ]
    server.create(PODS, pod("d", "10.1.0.3", labels={"app": "db"}))
    start().source.report([], [link(pod_uid=uid)])
    assert holds(lambda: server.call("GET", LEASES)["items"])
    (tmp_path / "p.dl").write_text(POLICY)

    def ftc(line):
        command = "import sys, ftc.cli; sys.exit(ftc.cli.main())"
        done = subprocess.run(
            [sys.executable, "-c", command, *line.split()],
            env={"KUBECONFIG": str(server.admin)},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            check=False,
        )
        assert not done.returncode, done.stderr
        return done.stdout

    plan = ftc("plan p.dl")
    assert "* isolate shop/w\n" in plan and ftc("apply p.dl") == plan
    ftc(f"snapshot --kubeconfig {server.admin} -o facts.json")
    assert ftc("plan p.dl --facts facts.json") == plan
    rows = json.loads(ftc("eval p.dl --query kubernetes:nodes -f json"))
    assert rows == [["n1"], ["n2"]]
    assert f"Pod shop/w ({uid}) is selected" in ftc("explain p.dl --pod shop/w")
    suggested = ftc("suggest --policy p.dl --svg graph.svg")
    assert 'may_connect("web", "db", "tcp", 5432)' in suggested
    assert 'data-client="web"' in (tmp_path / "graph.svg").read_text()


def test_a_policy_for_the_whole_cluster_keeps_every_pod_on_its_cni(server, start):
    group, plural = "policy.networking.k8s.io", "adminnetworkpolicies"
    server.create(PODS, pod("under-admin"))
    daemon = start()
    assert not daemon.pods()["under-admin"].held_by and not daemon.source.problems
    version = {"name": "v1alpha1", "served": True, "storage": True}
    version["schema"] = {"openAPIV3Schema": {"type": "object"}}
    about = {"name": f"{plural}.{group}"}
    about["annotations"] = {"api-approved.kubernetes.io": "unapproved, a test"}
    spec = {"group": group, "scope": "Cluster", "versions": [version]}
    spec["names"] = {"plural": plural, "kind": "AdminNetworkPolicy"}
    definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    server.create(definitions, {"metadata": about, "spec": spec})
    policy = {"apiVersion": f"{group}/v1alpha1", "kind": "AdminNetworkPolicy"}
    policy["metadata"] = {"name": "deny"}
    eventually(lambda: server.create(f"/apis/{group}/v1alpha1/{plural}", policy), 20)
    wanted = "the cluster's network policy deny"
    assert holds(lambda: daemon.pods()["under-admin"].held_by == wanted, 40)
