"""Build a lab's cluster, and run pods in it."""

import json
import shutil
from typing import Any, Protocol

from flowtap.lab import certificates, processes
from flowtap.lab.daemon import Service, start_all
from flowtap.lab.errors import LabError
from flowtap.lab.fabric import MANAGEMENT
from flowtap.lab.host import Host, check
from flowtap.lab.kubernetes import dns, network, plan, pod, services
from flowtap.lab.kubernetes.node import KubeNode, build_image
from flowtap.lab.kubernetes.pod import Manifest, Pod

_PACKAGED = ("containerd", "ctr", "runc", "podman", "iptables", "wireguard-go")


class Cloud(network.Cloud, Protocol):
    """What the cluster needs of its `Lab`."""

    def service(self, name: str) -> Service: ...


def check_machine() -> None:
    def absent(*names: str) -> list[str]:
        return [n for n in names if not shutil.which(n, path=plan.search_path())]

    if missing := absent(*_PACKAGED, str(plan.CNI_PLUGINS / "bridge")):
        raise LabError(
            f"missing {', '.join(missing)}; "
            "run 'sudo tools/bootstrap containerd mmdebstrap podman runc'"
        )
    if missing := absent(*plan.PROGRAMS):
        raise LabError(
            f"missing {', '.join(missing)}; run 'sudo tools/unpack-kubernetes'"
        )
    if not (plan.CHECKOUT / "tools" / "build-image").exists():
        raise LabError(
            "Kubernetes needs a lab that is installed from a checkout, editable"
        )


class Cluster:
    """A handle on the cluster of a lab. All state is in the lab, none in the handle."""

    def __init__(self, lab: Cloud) -> None:
        if "kubernetes" not in lab.options.features:
            raise LabError("this lab has no cluster; bring it up with kubernetes")
        self.lab = lab
        self.nodes = [KubeNode(lab.files, number) for number in plan.NUMBERS]
        self._control = Host(lab.files, "control", plan.variables(lab.files))

    def build(self) -> None:
        """The control plane must be running."""
        network.create(self.lab)
        for node in self.nodes:
            network.add_machine(self.lab, node.name, node.number)
            address = plan.management_address(node.number)
            self.lab.attach(node, MANAGEMENT, f"{address}/24", device="eth1")
            self._control.configure(f"ip route add {node.addresses[0]} via {address}")
            node.prepare()
        self.apply(*map(_registration, self.nodes))
        role = "--clusterrole=system:kubelet-api-admin", f"--user={certificates.NAME}"
        self.kubectl("create", "clusterrolebinding", "api-server-to-kubelets", *role)
        names = (name for name, kind in services.KINDS.items() if kind.machine)
        start_all(map(self.lab.service, names), lambda service: None)
        self.load_image("busybox")
        processes.wait_for("the controllers", lambda: self.get("serviceaccounts"))
        self.apply(*dns.manifests())
        self.pod("coredns", "kube-system")
        self.kubectl("wait", "--for=condition=Ready", "nodes", "--all", _patience())

    def kubectl(self, *words: str, input: str = "") -> str:
        """Run it as the administrator. It must succeed."""
        return check(
            self._control.command(["kubectl", *words]),
            f"kubectl {' '.join(words)}",
            env=self._control.environment(),
            input=input,
        )

    def get(self, *words: str) -> Any:
        """As ``kubectl get``: one object, or the items of a list."""
        found = json.loads(self.kubectl("get", "--output=json", *words))
        return found.get("items", found)

    def apply(self, *manifests: Manifest) -> None:
        self.kubectl("apply", "--filename=-", input=_listed(manifests))

    def delete(self, *manifests: Manifest) -> None:
        """It returns when they have gone, with the pods that they own."""
        words = "--ignore-not-found", "--cascade=foreground", _patience()
        self.kubectl("delete", "--filename=-", *words, input=_listed(manifests))

    def create_namespace(self, name: str) -> None:
        """It returns when pods can be made there."""
        self.kubectl("create", "namespace", name)
        processes.wait_for(
            f"the default account of {name}",
            lambda: self.get("serviceaccounts", "-n", name),
        )

    def load_image(self, name: str) -> None:
        """Build ``pods``, ``monitor`` or ``busybox``, and give it to every node."""
        archive = build_image(name)
        for node in self.nodes:
            node.load(archive)

    def run_pod(self, name: str, node: int, *args: Any, **kwargs: Any) -> Pod:
        """It takes the arguments of `pod.manifest`."""
        return self.run_pods(pod.manifest(name, node, *args, **kwargs))[0]

    def run_pods(self, *manifests: Manifest) -> list[Pod]:
        self.apply(*manifests)
        names = (each["metadata"] for each in manifests)
        return [self.pod(each["name"], each["namespace"]) for each in names]

    def pod(self, name: str, namespace: str = "default") -> Pod:
        """It waits until the pod is ready."""
        which = f"pod/{name}", f"--namespace={namespace}"
        try:
            found = self.kubectl(
                "wait", "--for=condition=Ready", "--output=json", _patience(), *which
            )
        except LabError as error:
            events = self.kubectl("events", "--for", *which)
            raise LabError(f"{error}\n{events}") from None
        return Pod(self.lab.files, json.loads(found))

    def add_machine(self, name: str, number: int = 3) -> Host:
        """A machine beside the nodes, with routes to the pods. With OpenStack, a VM.

        Its addresses are ``plan.addresses(number)``, and its port has its name.
        """
        if not max(plan.NUMBERS) < number < 245:
            raise LabError(f"a machine's number is from 3 to 244, not {number}")
        if Host(self.lab.files, plan.machine(name)).exists():
            raise LabError(f"machine {name} exists; choose another name")
        return network.add_machine(self.lab, name, number)


def _patience() -> str:
    return f"--timeout={processes.patience()}s"


def _listed(manifests: tuple[Manifest, ...]) -> str:
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})


def _registration(node: KubeNode) -> Manifest:
    """Made before its kubelet starts, so that its pod ranges are the planned ones."""
    ranges = plan.pod_ranges(node.number)
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": node.name},
        "spec": {"podCIDR": ranges[0], "podCIDRs": ranges},
    }
