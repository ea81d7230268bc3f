"""Installing, restarting, changing and removing FlowTap under running pods."""

import json
import time

import pytest

from tests.harness.waiting import eventually, holds
from tests.kubernetes.shop import (
    ADMIN,
    POLICY,
    fetch,
    is_closed,
    seen_by,
    unbroken,
)

# The first build of an image takes minutes.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


def state_of(node):
    """What FlowTap could leave on a node."""
    links = json.loads(node.check(["ip", "-j", "link"]))
    listing = "find /opt/cni /etc/cni /run/flowtap-pods /run/wireguard -mindepth 1"
    return {
        "devices": {link["ifname"] for link in links},
        "files": set(node.run(listing.split()).stdout.split()),
        "cni": json.loads(node.path("/etc/cni/net.d/10-lab.conflist").read_text()),
        "mounts": node.run(["grep", "/run/flowtap-pods", "/proc/mounts"]).stdout,
        "ports": node.check(["ss", "-Hlun"]),
    }


def stack_devices(node):
    private = "--net=/run/flowtap-pods/net"
    links = json.loads(node.check(["nsenter", private, "ip", "-j", "link"]))
    return {link["ifname"] for link in links}


@pytest.fixture(scope="module")
def before(shop):
    """These pods are older than FlowTap."""
    shop.run("web1", "db1", "db2", "free1")
    return [state_of(node) for node in shop.cluster.nodes]


@pytest.fixture
def deployed(flowtap, shop, before):
    flowtap.deploy(POLICY)
    eventually(lambda: enforces(shop), 60)
    return flowtap


def enforces(shop):
    for db in (shop.db1, shop.db2):
        for address in db.ips:
            assert fetch(shop.web1, address, seconds=5) == db.name
        assert is_closed(shop.web1, db.ips[0], ADMIN)
        assert is_closed(shop.free1, db.ips[1])


def is_open(shop):
    for db in (shop.db1, shop.db2):
        for address in db.ips:
            assert fetch(shop.web1, address, ADMIN, 5) == db.name
            assert fetch(shop.free1, address, seconds=5) == db.name


def streams(shop):
    return unbroken((shop.web1, shop.db1), (shop.web1, shop.db2))


def test_the_manifests_work_as_shipped_and_take_over_running_pods(
    flowtap, shop, before
):
    flowtap.deploy()
    eventually(lambda: is_open(shop), 30)
    flowtap.set_policy(POLICY)
    eventually(lambda: enforces(shop), 30)
    assert seen_by(shop.db1.node, shop.web1, shop.db1.ips[0]) == 0


def test_a_rolling_restart_drops_nothing(deployed, shop):
    old = {pod.uid for pod in deployed.pods()}
    with streams(shop):
        deployed.restart()
        time.sleep(3)
    assert not old & {pod.uid for pod in deployed.pods()}
    enforces(shop)


def test_rules_hold_without_a_daemon_and_a_new_pod_waits(deployed, shop):
    late = shop.manifest("late1", app="web")
    with streams(shop):
        shop.cluster.kubectl(
            "delete", "-n", "flowtap", "ds", "--all", "--cascade=foreground"
        )
        enforces(shop)
        shop.cluster.apply(late)
        time.sleep(5)
        assert shop.get("pod/late1")["status"]["phase"] == "Pending"
        deployed.deploy(POLICY)
    (pod,) = shop.run(late)
    assert fetch(pod, shop.db2.ips[0]) == "db2"
    assert is_closed(pod, shop.free1.ips[0])
    shop.delete("late1")


def test_rules_hold_through_an_outage_of_the_api_server(deployed, shop):
    api = shop.cluster.lab.service("kube-apiserver")
    with streams(shop):
        api.kill()
        try:
            enforces(shop)
            time.sleep(10)
            enforces(shop)
        finally:
            api.start()
        time.sleep(5)
    shop.kubectl("label", "--overwrite", "pod/free1", "app=web")
    try:
        assert holds(lambda: fetch(shop.free1, shop.db2.ips[0], seconds=1), 60)
    finally:
        shop.kubectl("label", "--overwrite", "pod/free1", "app=free")


def test_a_policy_that_does_not_compile_leaves_the_last_in_force(deployed, shop):
    with streams(shop):
        deployed.set_policy("may_connect(")
        assert holds(lambda: "policy.dl:1" in deployed.logs(), 30, pause=1)
        enforces(shop)
        deployed.set_policy(POLICY)


def test_a_deleted_pod_leaves_nothing(deployed, shop):
    def state():
        return [(state_of(node), stack_devices(node)) for node in shop.cluster.nodes]

    first = state()
    shop.run("web2", "other1")
    assert all(now[1] > old[1] for now, old in zip(state(), first, strict=True))
    shop.delete("web2", "other1")

    def is_as_at_first():
        assert state() == first

    eventually(is_as_at_first, 30)


def test_audit_mode_tells_and_blocks_nothing(deployed, shop):
    deployed.deploy(POLICY, "--mode=audit")
    eventually(lambda: is_open(shop), 30)
    (caller,) = shop.run(shop.manifest("caller1", app="web"))
    assert fetch(caller, shop.db2.ips[0], ADMIN) == "db2"
    (event,) = holds(lambda: shop.alerts("caller1"), 30, pause=1)
    assert event["reason"] == "FlowTapLogged"
    assert str(ADMIN) in event["message"]
    shop.delete("caller1")


def test_plain_vxlan_can_take_the_place_of_wireguard(deployed, shop):
    deployed.deploy(POLICY, "--across-nodes=vxlan")
    eventually(lambda: enforces(shop), 30)
    assert seen_by(shop.db2.node, shop.web1, shop.db2.ips[0]) > 0


def test_removal_leaves_nothing_and_pods_keep_working(deployed, shop, before):
    (young,) = shop.run("web2")
    deployed.remove()
    eventually(lambda: is_open(shop), 30)
    for address in shop.db1.ips:
        assert fetch(young, address, ADMIN) == "db1"
    assert seen_by(shop.db1.node, shop.web1, shop.db1.ips[0]) > 0
    (new,) = shop.run("other2")
    assert fetch(new, shop.db1.ips[0]) == "db1"
    shop.delete("web2", "other2")

    def is_as_before():
        assert [state_of(node) for node in shop.cluster.nodes] == before

    eventually(is_as_before, 30)
    kinds = "namespaces,clusterroles,clusterrolebindings,validatingadmissionpolicies"
    assert "flowtap" not in shop.cluster.kubectl("get", kinds)
