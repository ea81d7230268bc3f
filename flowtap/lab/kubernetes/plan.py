"""Where things are in the lab's cluster: its names, addresses and files."""

from pathlib import Path

from flowtap.lab import layout
from flowtap.lab.host import environment

NUMBERS = (1, 2)
#: In the project demo.
NETWORK = "kubernetes"
API_URL = f"https://{layout.CONTROL_ADDRESS}:6443"
# Each of these is IPv4's and then IPv6's.
NODE_RANGES = ("10.240.0.0/24", "fd00:240::/64")
GATEWAYS = ("10.240.0.1", "fd00:240::1")
CLUSTER_RANGES = ("10.244.0.0/16", "fd00:244::/48")
SERVICE_RANGES = ("10.96.0.0/16", "fd00:96::/112")
RESOLVERS = ("10.96.0.10", "fd00:96::10")

CHECKOUT = Path(__file__).parents[3]
BUSYBOX = "localhost/flowtap-busybox:latest"
CNI_PLUGINS = Path("/usr/lib/cni")
CONTAINERD_SOCKET = "/run/containerd/containerd.sock"
PROGRAMS = (
    *("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"),
    *("kubelet", "kube-proxy", "kubectl", "coredns"),
)


def node_name(number: int) -> str:
    return f"kube{number}"


def machine(name: str) -> str:
    """The name of its `Host`, which is the same with OpenStack and without."""
    return f"vm-{name}"


def addresses(number: int) -> tuple[str, str]:
    """Of a node, or of another machine on their network."""
    return f"10.240.0.{10 + number}", f"fd00:240::{10 + number}"


def management_address(number: int) -> str:
    return f"198.18.0.{240 + number}"


def pod_ranges(number: int) -> tuple[str, str]:
    return f"10.244.{number}.0/24", f"fd00:244:0:{number}::/64"


def home(files: layout.Layout) -> Path:
    return files.root / "kubernetes"


def kubeconfig(files: layout.Layout, user: str = "admin") -> Path:
    return home(files) / f"{user}.kubeconfig"


def search_path() -> str:
    """It ends with where tools/unpack-kubernetes puts the programs."""
    return f"{environment()['PATH']}:{layout.CACHE / 'kubernetes' / 'bin'}"


def variables(files: layout.Layout) -> dict[str, str]:
    """With these, kubectl is the cluster's administrator."""
    return {
        "PATH": search_path(),
        "KUBECONFIG": str(kubeconfig(files)),
        "KUBECACHEDIR": str(home(files) / "cache"),
    }
