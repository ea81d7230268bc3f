"""A machine that runs containers: its private files, its routes and its images."""

import json
from pathlib import Path

from flowtap.lab import layout, processes
from flowtap.lab.host import Host, check
from flowtap.lab.kubernetes import cgroups, config, plan

_WIREGUARD = "flowtap-wg"

#: The kubelet insists on these values, which are the whole machine's.
_STAND_INS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}

# The host's own /sys hides the machine's cgroups. What a runtime writes elsewhere goes
# to memory, and ends with the host's mount namespace.
_PRIVATE_FILES = """
umount -n /sys
mkdir /run/cgroup
mount -n --rbind /sys/fs/cgroup /run/cgroup
mount -n -t sysfs sysfs /sys
mount -n --move /run/cgroup /sys/fs/cgroup
for directory in /var/lib /var/log /dev/shm; do mount -n -t tmpfs tmpfs $directory; done
for name in etc opt; do
    layer=/var/lib/layers/$name
    mkdir -p $layer/upper $layer/work
    mount -n -t overlay -o lowerdir=/$name,upperdir=$layer/upper,workdir=$layer/work \\
        overlay /$name
done
rm -rf /etc/cni /etc/resolv.conf /opt/cni
mkdir -p /etc/cni/net.d /opt/cni/bin
touch /etc/resolv.conf
"""


def build_image(name: str) -> Path:
    """The archive of ``pods``, ``monitor`` or ``busybox``, as the source now is."""
    return Path(check([plan.CHECKOUT / "tools" / "build-image", name]).strip())


def make_room_for_containers(host: Host) -> None:
    """Keep a container runtime on this host from changing the machine's files."""
    plugins = f"ln -s {plan.CNI_PLUGINS}/* /opt/cni/bin"
    host.configure(_PRIVATE_FILES, plugins, "mount -n --make-rshared /")


class KubeNode(Host):
    """Its eth0 is on the nodes' network, and its eth1 leads to the lab's APIs."""

    def __init__(self, files: layout.Layout, number: int) -> None:
        self.number = number
        self.name = plan.node_name(number)
        self.addresses = plan.addresses(number)
        super().__init__(files, plan.machine(self.name))

    def prepare(self) -> None:
        cgroups.create(self._files, self.name)
        make_room_for_containers(self)
        self.configure(
            f"echo {self.name} > /proc/sys/kernel/hostname",
            *(
                f"file=$(mktemp -p /run); echo {value} > $file;"
                f" mount -n --bind $file /proc/sys/{name}"
                for name, value in _STAND_INS.items()
            ),
            "cd /proc/sys/net",
            "echo 1 | tee ipv4/ip_forward ipv6/conf/all/forwarding",
            "echo 0 | tee ipv6/conf/default/addr_gen_mode ipv6/conf/default/accept_dad",
            "iptables -t nat -A POSTROUTING -o eth1 -j MASQUERADE",
        )
        mtu = int(self.check(["cat", "/sys/class/net/eth0/mtu"]))
        self.path("/etc/cni/net.d/10-lab.conflist").write_text(
            json.dumps(config.network_list(self.number, mtu), indent=2)
        )

    def path(self, name: str) -> Path:
        """Where other processes of the machine find a file of this node."""
        return Path(f"/proc/{self.pid}/root{name}")

    def load(self, archive: Path) -> None:
        self.check(["ctr", "--namespace=k8s.io", "images", "import", archive])

    def offer_wireguard(self) -> None:
        """Where the kernel has none, make the device that flowtap-pods then adopts."""
        socket = self.path(f"/run/wireguard/{_WIREGUARD}.sock")
        trial = "ip link add trial type wireguard"
        if (
            socket.exists()
            or not self.run(["unshare", "-n", *trial.split()]).returncode
        ):
            return
        log = self._files.log(f"{self.name}-wireguard")
        self.spawn(["wireguard-go", "--foreground", _WIREGUARD], log, {})
        processes.wait_for(f"wireguard-go; see {log}", socket.exists)
