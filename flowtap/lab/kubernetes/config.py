"""Write the keys and the settings of the cluster's daemons."""

import json
import secrets
from pathlib import Path
from typing import Any

from flowtap.lab import layout
from flowtap.lab.certificates import Identity
from flowtap.lab.kubernetes import cgroups, plan

#: By the name of its kubeconfig, each user's name and group.
_USERS = {
    "admin": ("admin", "system:masters"),
    "kube-proxy": ("system:kube-proxy", "lab"),
    "kube-scheduler": ("system:kube-scheduler", "lab"),
    "kube-controller-manager": ("system:kube-controller-manager", "lab"),
    **{
        name: (f"system:node:{name}", "system:nodes")
        for name in map(plan.node_name, plan.NUMBERS)
    },
}

_CONTAINERD = f"""\
version = 2
# The first would make a directory in /opt, and the second load a module.
disabled_plugins = [
  "io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"
]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{plan.BUSYBOX}"
disable_apparmor = true
restrict_oom_score_adj = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/opt/cni/bin"
conf_dir = "/etc/cni/net.d"
"""


def authority(files: layout.Layout) -> Path:
    """The API server makes it as it first starts."""
    return plan.home(files) / "apiserver.crt"


def key(files: layout.Layout) -> Path:
    """It signs service accounts' tokens, and proves the API server to the kubelets."""
    return plan.home(files) / "signer.pem"


def tokens(files: layout.Layout) -> Path:
    return plan.home(files) / "tokens.csv"


def write_all(files: layout.Layout) -> None:
    home = plan.home(files)
    home.mkdir(mode=0o700)
    Identity(home).path.rename(key(files))
    with tokens(files).open("w") as table:
        for name, (user, group) in _USERS.items():
            token = secrets.token_hex()
            print(token, user, name, group, sep=",", file=table)
            plan.kubeconfig(files, name).write_text(json.dumps(_login(files, token)))
    for number in plan.NUMBERS:
        name = plan.node_name(number)
        files.config(f"{name}-containerd").write_text(_CONTAINERD)
        files.config(f"{name}-kubelet").write_text(json.dumps(_kubelet(files, name)))
        files.config(f"{name}-proxy").write_text(json.dumps(_proxy(files)))


def _login(files: layout.Layout, token: str) -> dict[str, Any]:
    cluster = {"server": plan.API_URL, "certificate-authority": str(authority(files))}
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "lab", "user": {"token": token}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        "current-context": "lab",
    }


def _kubelet(files: layout.Layout, name: str) -> dict[str, Any]:
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": str(key(files))}},
        "containerRuntimeEndpoint": f"unix://{plan.CONTAINERD_SOCKET}",
        "cgroupRoot": cgroups.of_node(files, name),
        "enforceNodeAllocatable": [],
        # It fails, rather than write a sysctl that has no stand-in.
        "protectKernelDefaults": True,
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "clusterDNS": plan.RESOLVERS[:1],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "podLogsDir": str(files.root / "log" / f"{name}-pods"),
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        # No registry has the images, so none may be collected.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "1Mi"},
        # A mounted ConfigMap follows its changes this often.
        "syncFrequency": "3s",
    }


def _proxy(files: layout.Layout) -> dict[str, Any]:
    return {
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": str(plan.kubeconfig(files, "kube-proxy"))},
        "mode": "iptables",
        "clusterCIDR": ",".join(plan.CLUSTER_RANGES),
        "oomScoreAdj": 0,
        # The size of that table is the whole machine's.
        "conntrack": {"maxPerCore": 0},
    }


def network_list(number: int, mtu: int) -> dict[str, Any]:
    """A node's CNI configuration."""
    bridge = {
        "type": "bridge",
        "bridge": "cni0",
        "mtu": mtu,
        "isDefaultGateway": True,
        "hairpinMode": True,
        "ipam": {
            "type": "host-local",
            "ranges": [[{"subnet": cidr}] for cidr in plan.pod_ranges(number)],
        },
    }
    ports = {"type": "portmap", "capabilities": {"portMappings": True}}
    return {"cniVersion": "1.0.0", "name": "lab", "plugins": [bridge, ports]}
