"""One policy for pods and VMs, on nodes that are VMs of the same project."""

import contextlib
import dataclasses
import datetime
import socket

import pytest
from scapy.data import ETH_P_ALL
from scapy.layers.inet import IP, TCP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether

from flowtap.client.api import Client
from flowtap.dashboard.graph import model, rows
from flowtap.lab.layout import SCRIPTS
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
    for vm in made:
        shop.cluster.lab.connect().network.delete_port(vm.port_id)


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


def tap_at(host):
    tap = host.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_ALL))
    tap.bind(("eth0", ETH_P_ALL))
    tap.setblocking(False)
    return tap


def syns(tap):
    with contextlib.suppress(BlockingIOError):
        while True:
            frame = Ether(tap.recv(1 << 16))
            if TCP in frame and frame[TCP].flags == "S":
                header = frame[IPv6 if IPv6 in frame else IP]
                yield header.src, header.dst, frame[TCP].dport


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
    web, free, db = shop.web1, shop.free1, shop.db2
    # The places that a SYN gets to. A node's is its VM's side of the switch.
    for client, server, port, way, passed in [
        (web, ledger, SQL, [web.node, ledger], 2),
        (ledger, db, HTTP, [db.node, db], 2),
        # The isolated pod's stack stops these before they leave its node.
        (web, ledger, ADMIN, [web.node, ledger], 0),
        (web, plain, SQL, [web.node, plain], 0),
        # The policy does not select this pod, so only the switch can stop these.
        (free, ledger, SQL, [free.node, ledger], 1),
        (ledger, free, HTTP, [free.node, free], 0),
        # Nor does it select this VM, so the switch lets it by.
        (plain, db, HTTP, [db.node, db], 1),
    ]:
        ends = client.ips[family], server.ips[family], port
        with contextlib.ExitStack() as stack:
            taps = [stack.enter_context(tap_at(host)) for host in way]
            assert reaches(client, *ends[1:]) == (passed == len(way)), ends
            seen = [ends in syns(tap) for tap in taps]
        assert seen == [place < passed for place in range(len(way))], ends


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
    words = f"flowtap alert list --pod {title} -f value -c Source -c Destination -c Pod"
    listed = shop.cluster.lab.run([SCRIPTS / "openstack", *words.split()], "demo")
    assert f"web db:{ADMIN} {title}" in listed.stdout.splitlines()


def test_the_graph_has_one_arrow_for_what_both_ends_saw(deployed, shop, vms):
    connection = shop.cluster.lab.connect("demo")
    since = datetime.datetime.now(datetime.UTC) - datetime.timedelta(hours=1)

    def both_have_told():
        assert reaches(shop.web1, vms[0].ips[0], SQL)
        found = rows.fetch(
            connection, connection.current_project_id, since, has_servers=False
        )
        ends = shop.web1.ips[0], vms[0].ips[0], SQL
        links = [
            link
            for link in found.links
            if (link["src_ip"], link["dst_ip"], link["dst_port"]) == ends
        ]
        assert {link["pod_service"] for link in links} == {"web", ""}
        return model.build(dataclasses.replace(found, links=links, alerts=()))

    graph = eventually(both_have_told, pause=2)
    seen = [arrow for arrow in graph.arrows if arrow.kind is model.Kind.SEEN]
    assert [(a.client.name, a.server.name) for a in seen] == [("web", "ledger")]
