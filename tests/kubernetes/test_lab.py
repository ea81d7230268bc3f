"""The lab's cluster works without FlowTap, and leaves the machine as it was."""

import contextlib
import os
import re
import stat
import uuid
from pathlib import Path

import psutil
import pytest

from flowtap.lab.errors import LabError
from flowtap.lab.kubernetes import plan
from flowtap.lab.kubernetes.cluster import Cluster
from flowtap.lab.lab import Lab
from flowtap.lab.options import Options
from tests.harness.waiting import eventually
from tests.kubernetes.shop import ALONE, Shop, fetch
from tests.lab.cloud import cli

pytestmark = [pytest.mark.slow, pytest.mark.lab]

OTHERS = re.compile("flowtap-(lab|engine|gate)")


def settings():
    found = {}
    modules = Path("/sys/module").glob("*/parameters/*")
    for path in (*Path("/proc/sys").rglob("*"), *modules):
        with contextlib.suppress(OSError):
            if path.is_file() and path.stat().st_mode & stat.S_IWUSR:
                found[str(path)] = path.read_bytes()
    found.pop("/proc/sys/kernel/ns_last_pid", None)
    return found


def traces(lab):
    """Mounts, cgroups, devices and files, less those of other labs and monitors."""
    mounts = Path("/proc/self/mounts").read_text().splitlines()
    places = "/etc/cni /etc/cni/net.d /opt /run /var/lib /var/log /usr/libexec"
    places += " /sys/class/net /sys/fs/cgroup"
    directories = *map(Path, places.split()), *Path("/sys/fs/cgroup").glob("*/")
    names = {*mounts, *(str(path) for d in directories for path in d.glob("*"))}
    return {n for n in names if lab.name in n or not OTHERS.search(n)}


def test_the_machine_is_as_before():
    lab = Lab(f"test-{uuid.uuid4().hex[:8]}")
    before = settings(), traces(lab)
    assert "/proc/sys/vm/overcommit_memory" in before[0]
    lab.up(ALONE)
    try:
        pods = Shop(Cluster(lab)).run("web1", "web2")
        inside = [psutil.Process(pod.pid) for pod in pods]
        shims = [process.parent() for process in inside]
        inside += [*shims, *(each for s in shims for each in s.children(True))]
        assert settings() == before[0]
        assert any("/sys/fs/cgroup" in name for name in traces(lab) - before[1])
        assert not {name for name in traces(lab) - before[1] if lab.name not in name}
    finally:
        lab.down()
    assert (settings(), traces(lab)) == before
    assert not psutil.wait_procs(inside, timeout=10)[1]


def test_pods_services_and_names_work_across_nodes(shop):
    web, near, far = shop.run("web1", "db1", "db2")
    service = shop.service("db", "db", type="NodePort")
    outsider = shop.machine("outsider", 3)
    port = service["ports"][0]["nodePort"]

    def all_answer():
        for family, address in enumerate(service["clusterIPs"]):
            assert fetch(web, far.ips[family]) == "db2"
            assert fetch(outsider, near.ips[family]) == "db1"
            assert fetch(web, address, 80, 1)
            names = {fetch(web, address, 80) for _ in range(30)}
            assert names == {"db1", "db2"}
            assert fetch(outsider, far.node.addresses[family], port) in names

    eventually(all_answer)
    assert web.exec("wget", "-qO-", "http://db/").stdout in ("db1\n", "db2\n")


def test_the_scheduler_places_a_pod(shop):
    manifest = shop.manifest("placed1")
    del manifest["spec"]["nodeName"]
    (placed,) = shop.run(manifest)
    assert placed.exec("hostname").stdout == "placed1\n"


def test_the_commands_reach_the_cluster(cluster):
    name = cluster.lab.name
    status = cli(name, "status").stdout
    assert "kube2-kubelet" in status and "mariadb" not in status
    assert os.fspath(plan.kubeconfig(cluster.lab.files)) in status
    nodes = cli(name, "run", "--", "kubectl", "get", "nodes", "-o", "name")
    assert nodes.stdout.split() == ["node/kube1", "node/kube2"]
    assert cli(name, "node", "exec", "kube2", "--", "hostname").stdout == "kube2\n"
    assert "without openstack" in cli(name, "node", "exec", "1", "--", "true").stderr


def test_an_account_may_do_only_what_rbac_grants(cluster):
    account = "--as=system:serviceaccount:default:default"
    with pytest.raises(LabError, match="Forbidden"):
        cluster.get("pods", account)


@pytest.mark.parametrize("features", [set(), {"kubernetes", "dhcp"}])
def test_a_lab_without_openstack_is_only_kubernetes(features):
    with pytest.raises(LabError, match="no other feature"):
        Options(features=features, without={"openstack"})
