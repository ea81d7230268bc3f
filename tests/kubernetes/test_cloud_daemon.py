"""``flowtap-pods cloud`` between the real APIs. The tests stand in for the nodes."""

import contextlib
import socket
import time

import pytest
import yaml

from flowtap.client.api import Client
from flowtap.lab.errors import LabError
from flowtap.lab.kubernetes import plan
from flowtap.lab.kubernetes.deployment import shipped
from flowtap.lab.layout import SCRIPTS
from flowtap.lab.options import Options
from flowtap.pod_sync import Alert, Announcement, Link, Resident
from ftc.cluster import inventory, notices
from ftc.cluster.api import Api
from tests.harness.waiting import eventually, holds
from tests.kubernetes.shop import connect

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

COMMAND = [SCRIPTS / "flowtap-pods", "cloud"]
SQL = 3306
POLICY = f"""
service("web", pod) :- kubernetes:pod_labels(pod, "app", "web")
service("ledger", port) :- flowtap:port_tags(port, "ledger")
execute[flowtap:isolate("ledger")]
may_connect("web", "ledger", "tcp", {SQL})
"""


@pytest.fixture(scope="module")
def options():
    return Options(nodes=2, features={"kubernetes"})


@pytest.fixture(scope="module")
def kubeconfig(cluster, tmp_path_factory):
    """Of the shipped account, so that all tests show its rights to suffice."""
    rights = [*shipped("rbac.yaml"), *shipped("cloud-rbac.yaml")]
    cluster.apply(*shipped("namespace.yaml"), *rights)
    login = yaml.safe_load(plan.kubeconfig(cluster.lab.files).read_text())
    token = cluster.kubectl("create", "token", "flowtap-cloud", "-n", "flowtap")
    login["users"][0]["user"] = {"token": token.strip()}
    path = tmp_path_factory.mktemp("cloud") / "kubeconfig"
    path.write_text(yaml.safe_dump(login))
    yield path
    cluster.delete(*rights, *shipped("namespace.yaml"))


@pytest.fixture(scope="module")
def client(cluster):
    return Client(cluster.lab.connect("demo"))


@pytest.fixture(scope="module")
def ledger(shop, client):
    vm = shop.machine("ledger", 3)
    neutron = client.connection.network
    neutron.set_tags(neutron.get_port(vm.port_id), ["ledger"])
    shop.run("web1", "free2")
    with vm.network():
        listener = socket.create_server(("", SQL), backlog=4096)
    with listener:
        yield vm
    shop.cluster.lab.connect().network.delete_port(vm.port_id)


class Daemon:
    def __init__(self, cluster, client, kubeconfig, directory):
        self.lab, self._client = cluster.lab, client
        self.policy, self._log = directory / "shop.dl", directory / "log"
        self._words = ["--policy", directory, "--kubeconfig", kubeconfig]
        self.policy.write_text(POLICY)
        self.process = None
        with self.lab.control.network():
            self.api = Api(plan.kubeconfig(self.lab.files))

    def start(self, *words):
        with self._log.open("a") as log:
            argv = [*COMMAND, *self._words, *words]
            self.process = self.lab.popen(argv, "demo", stderr=log)

    def stop(self):
        self.process.terminate()
        assert self.process.wait(30) == 0

    @property
    def log(self):
        return self._log.read_text()

    def says(self, words):
        assert holds(lambda: words in self.log), self.log

    def write(self, policy):
        draft = self.policy.with_suffix(".new")
        draft.write_text(policy)
        draft.rename(self.policy)

    def state(self):
        contracts = {(c.id, c.revision_number) for c in self._client.flowtaps()}
        return contracts, [(b.revision, b.sets) for b in self._client.address_books()]

    def has(self, address):
        books = self._client.address_books()
        return any(address in book.sets.get("web", ()) for book in books)

    def published(self):
        with self.lab.control.network():
            return next(iter(self.api.list(notices.cloud("flowtap"))[0].values()), {})

    def leave(self, make, *args):
        """Write a Lease as the first node would."""
        with self.lab.control.network():
            node = self.api.list(inventory.KINDS["nodes"])[0]["", "kube1"]
            self.api.apply(*make("flowtap", node, *args))


@pytest.fixture
def daemon(cluster, client, kubeconfig, tmp_path, shop, ledger):
    made = Daemon(cluster, client, kubeconfig, tmp_path)
    made.start()
    try:
        assert holds(lambda: not reaches(shop.free2, ledger)), made.log
        assert holds(lambda: reaches(shop.web1, ledger) and made.published()), made.log
        yield made
        assert "Traceback" not in made.log
    finally:
        made.process.kill()
        made.process.wait()
        made.api.close()
        print(made.log)
        for contract in client.flowtaps():
            client.delete_flowtap(contract)
        for book in client.address_books():
            client.delete_address_book(book)
        cluster.kubectl("delete", "leases,configmaps", "--all", "-n", "flowtap")
        assert holds(lambda: reaches(shop.free2, ledger))


def reaches(pod, vm, seconds=1):
    try:
        connect(pod, vm.ips[0], SQL, seconds).close()
    except OSError:
        return False
    return True


@contextlib.contextmanager
def away(lab, name):
    lab.service(name).stop()
    try:
        yield
    finally:
        lab.service(name).start()


def test_the_switch_follows_a_label(daemon, shop, ledger):
    for app, is_admitted in [("web", True), ("free", False)] * 3:
        shop.kubectl("label", "--overwrite", "pod/free2", f"app={app}")
        began = time.monotonic()
        assert holds(lambda: reaches(shop.free2, ledger, 0.1) == is_admitted, pause=0)  # noqa: B023
        print(f"app={app} was in force after {time.monotonic() - began:.2f} s")


def test_an_address_counts_once_its_own_node_has_announced_it(daemon, shop):
    manifest = shop.manifest("unborn1", app="web", container={"image": "absent"})
    manifest["spec"]["volumes"] = [{"name": "late", "configMap": {"name": "absent"}}]
    manifest["spec"]["containers"][0]["volumeMounts"] = [
        {"name": "late", "mountPath": "/a"}
    ]
    shop.cluster.apply(manifest)
    uid = shop.get("pod/unborn1")["metadata"]["uid"]
    residents = {uid: Resident(("10.244.1.200",), "")}
    daemon.leave(notices.of_announcement, Announcement(pods=residents))
    assert holds(lambda: daemon.has("10.244.1.200"))
    assert "podIP" not in shop.get("pod/unborn1")["status"]
    shop.delete("unborn1")
    assert holds(lambda: not daemon.has("10.244.1.200"))


def test_the_nodes_get_the_tables_that_the_policy_needs(
    daemon, cluster, client, ledger
):
    tags = "flowtap:port_tags"
    assert daemon.published()[tags] == {(ledger.port_id, "ledger")}
    assert "neutronv2:networks" not in daemon.published()
    neutron = client.connection.network
    neutron.set_tags(neutron.get_port(ledger.port_id), ["ledger", "more"])
    assert holds(lambda: len(daemon.published()[tags]) == 2)
    neutron.set_tags(neutron.get_port(ledger.port_id), ["ledger"])
    cluster.kubectl("delete", "configmap/flowtap-cloud", "-n", "flowtap")
    assert holds(lambda: len(daemon.published().get(tags, ())) == 1)

    # A node that still has the old policy needs the old tables.
    daemon.write("known(n) :- neutronv2:networks(id=n)")
    assert holds(lambda: {tags, "neutronv2:networks"} <= daemon.published().keys())
    assert holds(lambda: daemon.state() == (set(), []))
    before = cluster.get("configmap/flowtap-cloud", "-n", "flowtap")
    time.sleep(5)
    assert cluster.get("configmap/flowtap-cloud", "-n", "flowtap") == before


def test_no_fault_changes_what_is_in_force(daemon, shop, ledger):
    before = daemon.state()
    for text, said in [
        ("service(", "The last policy stays in force"),
        ("", "the policy is empty"),
        ('error("no")', "the policy derives errors"),
        (POLICY.replace('port, "ledger"', 'port, "legder"'), "keeps its isolation"),
    ]:
        daemon.write(text)
        daemon.says(said)
        assert daemon.state()[0] == before[0]
        assert reaches(shop.web1, ledger) and not reaches(shop.free2, ledger)
    daemon.write(POLICY)
    assert holds(lambda: daemon.state()[1][0][1] == before[1][0][1])

    before, tables = daemon.state(), daemon.published()
    with away(daemon.lab, "kube-apiserver"):
        daemon.says("cannot watch pods")
        assert daemon.state() == before
    with away(daemon.lab, "neutron-api"):
        daemon.says("Following the cloud must wait")
        assert daemon.published() == tables
        (new,) = shop.run("web2")
    assert holds(lambda: reaches(new, ledger))
    shop.delete("web2")
    assert holds(lambda: not daemon.has(new.ips[0]))

    before = daemon.state()
    daemon.stop()
    daemon.start()
    assert holds(lambda: daemon.log.count("Serving the project") == 2)
    time.sleep(5)
    assert daemon.state() == before


def test_audit_mode_blocks_nothing(daemon, shop, client, ledger):
    daemon.stop()
    daemon.start("--mode=audit")
    assert holds(lambda: reaches(shop.free2, ledger))
    assert [contract.rules["mode"] for contract in client.flowtaps()] == ["audit"]


def test_alerts_and_links_count_once_across_a_restart(daemon, shop, client, ledger):
    web, began = shop.web1, time.time() - 60
    title = f"{shop.namespace}/web1"
    seen = {"pod": title, "pod_uid": web.uid, "protocol": "tcp", "first_seen": began}
    seen |= {"src_ip": web.ips[0], "dst_ip": ledger.ips[0], "dst_port": SQL}
    seen |= {"src_service": "web", "dst_service": "ledger"}

    def tell(count, name="event", namespace=shop.namespace, **more):
        now = seen | {"count": count, "last_seen": began + count} | more
        alert = Alert(node="kube1", rule="connection", verdict="blocked", **now)
        with daemon.lab.control.network():
            item = notices.of_alert(name, alert).item
            item["involvedObject"]["namespace"] = namespace
            daemon.api.apply(f"/api/v1/namespaces/{namespace}/events", item)
        return Link(answered=True, **now)

    def stored(count):
        for found in client.alerts(pod=title), client.links(pod=title):
            assert [(each.count, each.pod_service) for each in found] == [
                (count, "web")
            ]

    tell(1, "forged", "default")
    malformed = tell(1, "malformed", dst_ip="nowhere")
    daemon.leave(notices.of_links, [malformed, tell(3)])
    eventually(lambda: stored(3))
    daemon.says("Dropping one of the alerts")
    daemon.process.kill()
    daemon.process.wait()
    daemon.leave(notices.of_links, [tell(5)])
    daemon.start()
    eventually(lambda: stored(5))
    with away(daemon.lab, "neutron-api"):
        daemon.leave(notices.of_links, [tell(6)])
        daemon.says("Forwarding alerts and links must wait")
    eventually(lambda: stored(6))
    for table in ("flowtap_alerts", "flowtap_links"):
        daemon.lab.sql(f"DELETE FROM {table} WHERE pod = %s", [title])


@pytest.mark.parametrize(
    "words",
    [
        "get secrets -n flowtap",
        "create configmap flowtap-policy -n flowtap",
        "patch configmap kube-root-ca.crt -n flowtap --patch {}",
        "delete leases node.kube1 -n flowtap",
        "delete pods coredns -n kube-system",
    ],
)
def test_its_account_may_do_no_more(cluster, kubeconfig, words):
    with pytest.raises(LabError, match="orbidden"):
        cluster.kubectl(f"--kubeconfig={kubeconfig}", *words.split())


def test_a_wrong_login_is_named(cluster, kubeconfig, tmp_path):
    (tmp_path / "shop.dl").write_text(POLICY)
    words = "--policy", tmp_path, "--kubeconfig", kubeconfig, "--os-cloud", "absent"
    done = cluster.lab.run([*COMMAND, *words], "demo", timeout=60)
    assert done.returncode and "absent was not found" in done.stderr
    assert "Traceback" not in done.stderr
