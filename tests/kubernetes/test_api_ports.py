"""ftc with both a cloud and a cluster, judged by what Neutron stores."""

import contextlib
import json

import openstack.exceptions
import pytest

from ftc.cli import main
from tests.harness.cluster import pod
from tests.harness.tenant import Tenant
from tests.kubernetes.api_server import ApiServer
from tests.unit.ftc.samples import POLICIES

pytestmark = pytest.mark.slow

PODS = "/api/v1/namespaces/shop/pods"
POLICY = POLICIES / "pods.dl"


@pytest.fixture
def server(tmp_path):
    made = ApiServer(tmp_path)
    try:
        made.up()
        made.create("/api/v1/namespaces", {"metadata": {"name": "shop"}})
        yield made
    finally:
        made.down()


@pytest.fixture
def tenant(lab):
    with contextlib.closing(Tenant(lab)) as made:
        yield made


def test_a_ports_contract_has_the_addresses_of_pods(
    tenant, server, tmp_path, monkeypatch, capsys
):
    # The lab's shell cannot reach this loopback, so ftc runs here, on the lab's login.
    monkeypatch.setattr("ftc.cloud.session.connect", lambda _: tenant.connection)

    def ftc(*argv, status=0):
        ended = main([*map(str, argv), "--os-username", "demo"])
        out, err = capsys.readouterr()
        assert ended == status, out + err
        return out

    def clients():
        (contract,) = tenant.client.flowtaps(owner="pods")
        assert contract.src_port_id == port.id
        return contract.rules["services"]["api"]

    port = tenant.port(tenant.network())
    tenant.api.set_tags(port, ["database"])
    server.create(PODS, pod("api-1", "10.244.1.2", labels={"app": "api"}))
    cluster = "--kubeconfig", server.admin
    plan = ftc("plan", POLICY, *cluster, status=2)
    assert f"+ isolate {port.id}" in plan and "* isolate shop/api-1" in plan
    ftc("snapshot", *cluster, "-o", tmp_path / "facts.json")
    assert ftc("plan", POLICY, "--facts", tmp_path / "facts.json", status=2) == plan
    assert "kubernetes:pods" not in json.loads(ftc("snapshot"))

    ftc("apply", POLICY, *cluster)
    assert clients() == ["10.244.1.2"]
    server.create(PODS, pod("api-2", "10.244.2.2", labels={"app": "api"}))
    ftc("apply", POLICY, *cluster)
    assert clients() == ["10.244.1.2", "10.244.2.2"]

    # The database has moved into a pod, so the policy reads nothing of Neutron's.
    moved = tmp_path / "moved.dl"
    moved.write_text(
        'service("api", p) :- kubernetes:pod_labels(p, "app", "api")\n'
        'execute[flowtap:isolate("api")]\n'
    )
    ftc("apply", moved, "--name", "pods", *cluster)
    assert not list(tenant.client.flowtaps(owner="pods"))


def test_neutron_refuses_to_store_a_policy_that_names_pods(tenant):
    with pytest.raises(openstack.exceptions.HttpException, match="flowtap-pods cloud"):
        tenant.client.create_policy(name="pods", text=POLICY.read_text())
