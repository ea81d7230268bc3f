"""One policy for pods and VMs, on nodes that are VMs of the same project."""

import contextlib
import socket

import pytest

from flowtap.client.api import Client
from flowtap.lab.options import Options
from tests.harness.waiting import eventually, holds
from tests.kubernetes.shop import ADMIN, HTTP, connect, fetch, is_closed

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]
families = pytest.mark.parametrize("family", [0, 1], ids=["ipv4", "ipv6"])

SQL = 3306
POLICY = f"""
part("web")  part("db")  part("ledger")
service(app, pod) :- part(app), kubernetes:pod_labels(pod, "app", app)
service(app, port) :- part(app), flowtap:port_tags(port, app)
execute[flowtap:isolate(app)] :- part(app)
may_connect("web", "ledger", "tcp", {SQL})
may_connect("web", "db", "tcp", {HTTP})
may_connect("ledger", "db", "tcp", {HTTP})
"""


@pytest.fixture(scope="module")
def options():
    return Options(nodes=2, features={"kubernetes"})


@pytest.fixture(scope="module")
def vms(shop):
    """The ledger, and a VM that the policy does not name. Both listen at two ports."""
    made = shop.machine("ledger", 3), shop.machine("plain", 4)
    neutron = shop.cluster.lab.connect("demo").network
    neutron.set_tags(neutron.get_port(made[0].port_id), ["ledger"])
    shop.run("web1", "db2", "free1")
    with contextlib.ExitStack() as listeners:
        for vm in made:
            for port in (SQL, ADMIN):
                with vm.network():
                    listener = socket.create_server(
                        ("", port), family=socket.AF_INET6, dualstack_ipv6=True
                    )
                listeners.enter_context(listener)
        yield made


@pytest.fixture(scope="module")
def deployed(flowtap, shop, vms):
    flowtap.deploy(POLICY)
    assert holds(lambda: not reaches(shop.free1, vms[0].ips[0], SQL)), flowtap.logs(
        "flowtap-cloud"
    )
    return flowtap


def reaches(client, address, port):
    try:
        connect(client, address, port, 2).close()
    except OSError:
        return False
    return True


@families
def test_without_flowtap_a_vm_sees_a_pods_own_address(shop, vms, family):
    address, domain = vms[1].ips[family], (socket.AF_INET, socket.AF_INET6)[family]
    with vms[1].network():
        listener = socket.create_server((address, 0), family=domain)
    with listener, connect(shop.web1, address, listener.getsockname()[1]):
        call, peer = listener.accept()
        call.close()
    assert peer[0] == shop.web1.ips[family]


@families
def test_each_end_enforces_for_itself(deployed, shop, vms, family):
    ledger, plain = vms

    def the_allowed_pass():
        assert reaches(shop.web1, ledger.ips[family], SQL)
        assert fetch(ledger, shop.db2.ips[family], seconds=2) == "db2"
        assert fetch(shop.web1, shop.db2.ips[family], seconds=2) == "db2"
        assert reaches(shop.free1, plain.ips[family], SQL)

    eventually(the_allowed_pass)
    assert not reaches(shop.web1, ledger.ips[family], ADMIN)
    # The switch alone stops the next two, and the pods' stacks the last two.
    assert not reaches(shop.free1, ledger.ips[family], SQL)
    assert is_closed(ledger, shop.free1.ips[family])
    assert not reaches(shop.web1, plain.ips[family], SQL)
    assert is_closed(plain, shop.db2.ips[family])


def test_the_switch_follows_a_new_pod_and_its_label(deployed, shop, vms):
    (new,) = shop.run("web2")
    assert holds(lambda: reaches(new, vms[0].ips[0], SQL))
    shop.kubectl("label", "--overwrite", "pod/web2", "app=free")
    assert holds(lambda: reaches(new, vms[1].ips[0], SQL))
    assert holds(lambda: not reaches(new, vms[0].ips[0], SQL))


def test_a_pods_alerts_and_links_reach_neutron(deployed, shop):
    client, title = Client(shop.cluster.lab.connect("demo")), f"{shop.namespace}/web1"

    def both_are_told():
        assert fetch(shop.web1, shop.db2.ips[0]) == "db2"
        assert is_closed(shop.web1, shop.db2.ips[0], ADMIN)
        alerts = {(a.pod, a.dst_ip, a.dst_port) for a in client.alerts()}
        links = {(link.pod, link.dst_ip, link.dst_port) for link in client.links()}
        assert (title, shop.db2.ips[0], ADMIN) in alerts
        assert (title, shop.db2.ips[0], HTTP) in links

    eventually(both_are_told, pause=2)
