"""flowtap-pods under Podman, from a policy file, with no API to ask."""

import pytest

from flowtap.lab.kubernetes import cgroups, plan
from flowtap.lab.kubernetes.node import build_image, make_room_for_containers
from tests.harness.waiting import holds
from tests.kubernetes.shop import ADMIN, HTTP, SERVE, fetch, is_closed

pytestmark = pytest.mark.slow

ADDRESSES = {
    name: (f"10.89.0.{number}", f"fd00:89::{number}")
    for number, name in enumerate(("web", "db", "free"), 2)
}
POLICY = f"""
part("web")  part("db")
service(name, pod) :- part(name), kubernetes:pods(uid=pod, name=name)
execute[flowtap:isolate(name)] :- part(name)
may_connect("web", "db", "tcp", {HTTP})
"""
CNI = "--cni-bin-dir=/opt/cni/bin", "--cni-conf-dir=/etc/cni/net.d"


class Podman:
    def __init__(self, host, files):
        self.host = host
        cgroups.create(files, "podman")
        self._cgroup = cgroups.of_node(files, "podman")
        make_room_for_containers(host)
        self("load", "--input", build_image("busybox"))
        subnets = "--subnet=10.89.0.0/24", "--subnet=fd00:89::/64"
        self("network", "create", "--disable-dns", *subnets, "shop")

    def __call__(self, *words):
        settings = (
            "--runtime=runc",
            "--cgroup-manager=cgroupfs",
            "--network-backend=cni",
        )
        return self.host.check(["podman", *settings, "--events-backend=none", *words])

    def run(self, name, *options):
        four, six = ADDRESSES[name]
        self(
            *("run", "--detach", f"--name={name}", f"--hostname={name}", *options),
            *("--network=shop", f"--ip={four}", f"--ip6={six}"),
            *(
                f"--cgroup-parent={self._cgroup}",
                "--ulimit=nofile=1024",
                "--ulimit=nproc=1024",
            ),
            *(plan.BUSYBOX, "sh", "-c", SERVE),
        )

    def fetch(self, client, address, port):
        url = (
            f"http://[{address}]:{port}"
            if ":" in address
            else f"http://{address}:{port}"
        )
        return self(
            "exec", client, "sh", "-c", f"timeout 2 wget -qO- {url} || true"
        ).strip()


@pytest.fixture
def podman(shop):
    made = Podman(shop.machine("podman", 3), shop.cluster.lab.files)
    yield made
    made("rm", "--all", "--force", "--time=0")


def test_containers_are_isolated_and_given_back(podman, shop, tmp_path):
    host, log = podman.host, tmp_path / "daemon.log"
    conflist = ["cat", "/etc/cni/net.d/shop.conflist"]
    (tmp_path / "policy.dl").write_text(POLICY)
    run = ["flowtap-pods", "run", "--policy", tmp_path / "policy.dl", *CNI]
    with log.open("w") as output, host.popen(run, stderr=output) as daemon:
        try:
            assert holds(lambda: "flowtap" in host.check(conflist), 60), log.read_text()
            podman.run("db", f"--publish=8000:{HTTP}")
            podman.run("web")
            podman.run("free", f"--publish=8001:{HTTP}")
            assert "shop/web" in host.check(["flowtap-pods", "status"])
            assert not podman.fetch("web", ADDRESSES["db"][0], ADMIN)
            alerts = ["grep", str(ADMIN), "/var/log/flowtap-pods/alerts.log"]
            assert holds(lambda: host.run(alerts).stdout, 30)
        finally:
            daemon.terminate()

    own = plan.addresses(3)[0]
    for family in (0, 1):
        db, free = ADDRESSES["db"][family], ADDRESSES["free"][family]
        assert podman.fetch("web", db, HTTP) == "db"
        assert not podman.fetch("web", db, ADMIN)
        assert not podman.fetch("web", free, HTTP)
        assert not podman.fetch("free", db, HTTP)
        assert fetch(host, free) == "free" and is_closed(host, db)
    assert podman.fetch("web", own, 8000) == "db"
    assert not podman.fetch("free", own, 8000)
    outsider = shop.machine("outsider", 4)
    assert fetch(outsider, own, 8001) == "free" and is_closed(outsider, own, 8000)

    host.check(["flowtap-pods", "remove", *CNI])
    assert "flowtap" not in host.check(conflist)
    for address in ADDRESSES["db"]:
        assert holds(lambda a=address: podman.fetch("free", a, ADMIN) == "db", 20)
    podman("rm", "--all", "--force", "--time=0")
    assert holds(lambda: not host.check(["ip", "-o", "link"]).count("veth"), 20)
