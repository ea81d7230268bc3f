"""What passes between pods, and beside kube-proxy, DNS and the kubelet."""

import collections
import hashlib
import os
import threading

import pytest

from flowtap.lab.kubernetes import plan
from tests.harness.waiting import eventually, holds
from tests.kubernetes.shop import (
    ADMIN,
    ECHO,
    HTTP,
    POLICY,
    SERVE,
    connect,
    fetch,
    is_closed,
    seen_by,
)

# The first build of an image takes minutes.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
families = pytest.mark.parametrize("family", [0, 1], ids=["ipv4", "ipv6"])
nodes = pytest.mark.parametrize("node", [1, 2], ids=["within", "across"])

CUSTOMER, STRANGER = 3, 4
RULES = POLICY + "".join(
    f'service("customer", "{address}")\n' for address in plan.addresses(CUSTOMER)
)
RULES += f'may_connect("customer", "db", "tcp", {HTTP})\n'


@pytest.fixture(scope="module", autouse=True)
def _deployed(flowtap, shop):
    flowtap.deploy(RULES)
    shop.run("web1", "db1", "db2", "other1", "other2", "free1", "free2")


@pytest.fixture(scope="module")
def customer(shop):
    return shop.machine("customer", CUSTOMER)


@pytest.fixture(scope="module")
def stranger(shop):
    return shop.machine("stranger", STRANGER)


def served(client, address, port):
    assert holds(lambda: fetch(client, address, port, 1), 30), (address, port)


@families
@nodes
def test_only_what_the_policy_allows_connects(shop, family, node):
    db, other, free = (shop.pods[f"{app}{node}"] for app in ("db", "other", "free"))
    assert fetch(shop.web1, db.ips[family]) == db.name
    assert is_closed(shop.web1, db.ips[family], ADMIN)
    assert is_closed(shop.web1, other.ips[family])
    assert is_closed(shop.web1, free.ips[family])
    assert is_closed(db, shop.web1.ips[family])
    assert is_closed(shop.other1, db.ips[family])
    assert is_closed(shop.free1, db.ips[family])
    assert fetch(shop.free1, free.ips[family], ADMIN) == free.name


@families
@nodes
def test_a_long_transfer_arrives_whole(shop, family, node):
    data, digest = os.urandom(4 << 20), hashlib.sha256()
    with connect(shop.web1, shop.pods[f"db{node}"].ips[family], ECHO) as call:
        threading.Thread(target=call.sendall, args=(data,), daemon=True).start()
        with call.makefile("rb") as echo:
            digest.update(echo.read(len(data)))
    assert digest.digest() == hashlib.sha256(data).digest()


@families
@nodes
def test_the_nodes_do_not_see_what_pods_say(shop, family, node):
    db = shop.pods[f"db{node}"]
    assert seen_by(db.node, shop.web1, db.ips[family]) == 0


@families
def test_a_machine_outside_is_known_by_its_address(shop, customer, stranger, family):
    assert fetch(customer, shop.db2.ips[family]) == "db2"
    assert is_closed(customer, shop.db2.ips[family], ADMIN)
    assert is_closed(stranger, shop.db2.ips[family])
    assert fetch(stranger, shop.free2.ips[family]) == "free2"


@families
def test_a_cluster_ip_spreads_over_its_endpoints_and_opens_nothing(shop, family):
    address = shop.service("db", "db")["clusterIPs"][family]
    served(shop.web1, address, 80)

    def both_answer():
        names = collections.Counter(fetch(shop.web1, address, 80) for _ in range(60))
        assert names.keys() == {"db1", "db2"} and min(names.values()) > 10

    eventually(both_answer, 20)
    assert is_closed(shop.web1, address, 90)
    for client in (shop.other1, shop.free1, shop.free2):
        assert all(is_closed(client, address, 80) for _ in range(3))


@families
def test_a_pod_reaches_itself_through_its_service(shop, family):
    address = shop.service("free", "free")["clusterIPs"][family]
    served(shop.free1, address, 80)

    def both_answer():
        assert {fetch(shop.free1, address, 80) for _ in range(30)} == {"free1", "free2"}

    eventually(both_answer, 20)


@families
def test_a_node_port_that_keeps_the_clients_address(shop, customer, stranger, family):
    spec = shop.service("local", "db", type="NodePort", externalTrafficPolicy="Local")
    http, admin = (port["nodePort"] for port in spec["ports"])
    for db in (shop.db1, shop.db2):
        address = db.node.addresses[family]
        served(customer, address, http)
        assert fetch(customer, address, http) == db.name
        assert is_closed(customer, address, admin)
        assert is_closed(stranger, address, http)


@families
def test_a_node_port_that_masquerades(shop, stranger, family):
    ports = {
        app: shop.service(f"spread-{app}", app, type="NodePort")["ports"][0]["nodePort"]
        for app in ("db", "free")
    }
    for node in shop.cluster.nodes:
        address = node.addresses[family]
        served(stranger, address, ports["free"])
        served(shop.web1, address, ports["db"])
        names = {fetch(stranger, address, ports["free"]) for _ in range(30)}
        assert names == {"free1", "free2"}
        names = {fetch(shop.web1, address, ports["db"]) for _ in range(30)}
        assert names == {"db1", "db2"}
        for client in (stranger, shop.other1, shop.free1):
            assert all(is_closed(client, address, ports["db"]) for _ in range(2))


@families
@nodes
def test_a_host_port(shop, customer, stranger, family, node):
    ports = {"ports": [{"containerPort": HTTP, "hostPort": 8000}]}
    # Not one of db's endpoints, which the other tests count.
    ports["readinessProbe"] = {"exec": {"command": ["false"]}}
    name = f"ported{node}"
    shop.cluster.apply(shop.manifest(name, app="db", container=ports))
    address = plan.addresses(node)[family]
    served(customer, address, 8000)
    served(shop.web1, address, 8000)
    assert fetch(shop.web1, address, 8000) == name
    for client in (stranger, shop.other1, shop.free1):
        assert is_closed(client, address, 8000)


@pytest.mark.parametrize("client", ["web1", "db2", "free2"])
@families
def test_an_isolated_pod_looks_names_up(shop, client, family):
    addresses = shop.service("db", "db")["clusterIPs"]
    name = f"db.{shop.namespace}.svc.cluster.local"
    answer = shop.pods[client].exec("nslookup", name, plan.RESOLVERS[family]).stdout
    assert all(address in answer for address in addresses), answer


def test_a_program_calls_a_service_by_name(shop):
    served(shop.web1, shop.service("db", "db")["clusterIP"], 80)
    assert shop.web1.exec("wget", "-qO-", "http://db/").stdout in ("db1\n", "db2\n")


def test_the_kubelets_probes_pass_and_nothing_else_of_its_node(shop, stranger):
    probe = {"httpGet": {"port": HTTP}, "periodSeconds": 1, "timeoutSeconds": 5}
    container = {"readinessProbe": probe}
    container["ports"] = [{"containerPort": HTTP, "hostPort": 8001}]
    (probed,) = shop.run(shop.manifest("probed1", app="other", container=container))
    assert is_closed(probed.node, probed.ips[0], ADMIN)
    assert is_closed(shop.cluster.nodes[1], probed.ips[0])
    assert is_closed(stranger, probed.node.addresses[0], 8001)


@families
def test_an_isolated_pod_reaches_no_service_of_its_node(shop, family):
    gateway = plan.pod_ranges(1)[family].partition("/")[0].removesuffix("0") + "1"
    kubelet = 10250
    for address in (gateway, plan.addresses(1)[family]):
        connect(shop.free1, address, kubelet).close()
        assert is_closed(shop.web1, address, kubelet)


@nodes
def test_a_labels_change_takes_force(shop, node):
    (turncoat,) = shop.run(f"turncoat{node}")
    name, address = turncoat.name, shop.db1.ips[0]
    assert is_closed(turncoat, address)
    shop.kubectl("label", "--overwrite", "pod", name, "app=web")
    served(turncoat, address, HTTP)
    with connect(turncoat, address, ECHO) as call:
        shop.kubectl("label", "--overwrite", "pod", name, "app=other")
        assert holds(lambda: is_closed(turncoat, address), 10)
        call.settimeout(2)
        call.sendall(b"on the old connection")
        with pytest.raises(TimeoutError):
            call.recv(100)


@nodes
def test_a_new_pod_has_its_rules_from_its_first_instruction(shop, node):
    """Nothing guards the pods that it may not call, so only its own stack can."""
    script = "".join(
        f"timeout 3 nc {ip} {ECHO} -e sh -c 'touch /tmp/escaped' &\n"
        for free in (shop.free1, shop.free2)
        for ip in free.ips
    )
    script += f"wget -qO /tmp/first {shop.db1.ips[0]}:{HTTP} & sleep 4\n{SERVE}"
    names = [f"new-{number}-{node}" for number in range(4)]
    *selected, control = shop.run(
        *(shop.manifest(name, script, "web") for name in names),
        shop.manifest(f"control{node}", script),
    )
    assert "escaped" in control.exec("ls", "/tmp").stdout
    for pod in selected:
        assert "escaped" not in pod.exec("ls", "/tmp").stdout
        assert pod.exec("cat", "/tmp/first").stdout == "db1\n"
    shop.delete(*names, control.name)


@nodes
def test_a_pod_under_a_network_policy_keeps_its_cnis_path(shop, node):
    (held,) = shop.run(f"held{node}")

    def is_direct():
        seen = [seen_by(held.node, shop.free1, ip) for ip in held.ips]
        assert all(seen) or not any(seen), seen
        return not any(seen)

    assert is_direct()
    policy = {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": "held", "namespace": shop.namespace},
        "spec": {"podSelector": {"matchLabels": {"app": "held"}}},
    }
    shop.cluster.apply(policy)
    # The lab's CNI has no policies, so this stands for the rule that it would make.
    rule = (
        "FORWARD",
        "-d",
        held.ips[0],
        "-p",
        "tcp",
        "--dport",
        str(ADMIN),
        "-j",
        "DROP",
    )
    held.node.check(["iptables", "-I", *rule])
    try:
        assert holds(lambda: is_closed(shop.free1, held.ips[0], ADMIN), 10)
        assert not is_direct()
    finally:
        held.node.check(["iptables", "-D", *rule])
        shop.cluster.delete(policy)

    def is_direct_again():
        assert is_direct()

    eventually(is_direct_again, 20)


def test_a_denial_becomes_an_event_of_the_pod(shop):
    (caller,) = shop.run(shop.manifest("caller1", app="web"))
    assert fetch(caller, shop.db2.ips[0]) == "db2"
    assert is_closed(caller, shop.db2.ips[0], ADMIN)
    (event,) = holds(lambda: shop.alerts("caller1"), 30, pause=1)
    assert event["reason"] == "FlowTapBlocked"
    assert event["involvedObject"]["uid"] == caller.uid
    assert shop.db2.ips[0] in event["message"] and str(ADMIN) in event["message"]


def test_explain_names_a_pods_rules(flowtap, shop):
    said = flowtap.pods()[0].exec("flowtap-pods", "explain", f"{shop.namespace}/web1")
    assert said.returncode == 0, said.stderr
    assert "db" in said.stdout and str(HTTP) in said.stdout
