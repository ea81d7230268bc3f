"""FlowTap in the lab's cluster, from the manifests and recipes that it ships."""

import functools
import json
import uuid
from typing import Any

import yaml

from flowtap.lab import layout, processes
from flowtap.lab.errors import LabError
from flowtap.lab.kubernetes import plan
from flowtap.lab.kubernetes.cluster import Cluster
from flowtap.lab.kubernetes.pod import Manifest, Pod

MANIFESTS = plan.CHECKOUT / "etc" / "kubernetes"
NAMESPACE = "flowtap"
DAEMONS, CLOUD = "flowtap-pods", "flowtap-cloud"
_POLICY = "/etc/flowtap/policy/policy.dl"


def shipped(name: str) -> list[Manifest]:
    return list(yaml.safe_load_all((MANIFESTS / name).read_text()))


class Deployment:
    """A handle on it, whether or not it is deployed."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        # Once for each handle, since even an unchanged image takes seconds.
        self._load_image = functools.cache(cluster.load_image)

    def deploy(self, policy: str | None = None, *options: str) -> None:
        """It returns when every node is ready. Without a policy, the example holds.

        ``options`` go to ``flowtap-pods run``, and win over the manifest's. With
        OpenStack, ``flowtap-pods cloud`` runs too, as the user demo.
        """
        self._load_image("pods")
        if "--across-nodes=vxlan" not in options:
            for node in self.cluster.nodes:
                node.offer_wireguard()
        manifests = list(yaml.safe_load_all(self._kubectl("kustomize", str(MANIFESTS))))
        for each in manifests:
            if each["kind"] == "ConfigMap" and policy is not None:
                each["data"] = {"policy.dl": policy}
            if each["kind"] == "DaemonSet":
                _arguments(each).extend(options)
        self.cluster.apply(*manifests)
        if self.cluster.lab.options.has_openstack:
            self._join_cloud([o for o in options if o.startswith("--mode=")])
        self.wait()

    def _join_cloud(self, options: list[str]) -> None:
        demo = self.cluster.lab.connect("demo")
        keystone: Any = demo.identity
        credential = keystone.create_application_credential(
            str(demo.current_user_id), f"flowtap-cloud-{uuid.uuid4()}"
        )
        auth = {
            "auth_url": layout.KEYSTONE_URL,
            "application_credential_id": credential.id,
            "application_credential_secret": credential.secret,
        }
        login = {"auth_type": "v3applicationcredential", "auth": auth}
        secret = {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": CLOUD, "namespace": NAMESPACE},
            "stringData": {"clouds.yaml": json.dumps({"clouds": {"openstack": login}})},
        }
        (runner,) = shipped("cloud.yaml")
        _arguments(runner).extend(options)
        self.cluster.apply(secret, *shipped("cloud-rbac.yaml"), runner)
        self.wait(CLOUD, "deployment")

    def add_monitor(self) -> None:
        """The example's, which is inline and named ``gate``."""
        self._load_image("monitor")
        self.cluster.apply(*shipped("monitor.yaml"))
        self.wait("flowtap-monitor")

    def set_policy(self, policy: str) -> None:
        """It returns when every daemon has the file, which it then reads by itself."""
        change = json.dumps({"data": {"policy.dl": policy}})
        self._kubectl("patch", "configmap/flowtap-policy", f"--patch={change}")
        daemons = self.pods()
        processes.wait_for(
            "the kubelets to pass the policy on",
            lambda: all(d.exec("cat", _POLICY).stdout == policy for d in daemons),
        )

    def restart(self) -> None:
        """One node after the other."""
        self._kubectl("rollout", "restart", f"daemonset/{DAEMONS}")
        self.wait()

    def remove(self) -> None:
        """As remove.patch says."""
        patch = f"--patch-file={MANIFESTS / 'remove.patch'}"
        self._kubectl("patch", f"daemonset/{DAEMONS}", patch)
        self.wait()
        self.cluster.delete(*shipped("cloud-rbac.yaml"))
        self._kubectl("delete", f"--kustomize={MANIFESTS}")

    def pods(self, name: str = DAEMONS) -> list[Pod]:
        """Those of a DaemonSet, in the order of their nodes."""
        found = self.cluster.get("pods", f"--namespace={NAMESPACE}", _selector(name))
        pods = (self.cluster.pod(each["metadata"]["name"], NAMESPACE) for each in found)
        return sorted(pods, key=lambda pod: pod.node.number)

    def logs(self, name: str = DAEMONS) -> str:
        return self._kubectl("logs", _selector(name), "--prefix", "--tail=100")

    def wait(self, name: str = DAEMONS, kind: str = "daemonset") -> None:
        patience = f"--timeout={processes.patience()}s"
        try:
            self._kubectl("rollout", "status", f"{kind}/{name}", patience)
        except LabError as error:
            raise LabError(f"{error}\n{self.logs(name)}") from None

    def _kubectl(self, *words: str) -> str:
        return self.cluster.kubectl(f"--namespace={NAMESPACE}", *words)


def _arguments(workload: Manifest) -> list[str]:
    found: list[str] = workload["spec"]["template"]["spec"]["containers"][0]["args"]
    return found


def _selector(name: str) -> str:
    return f"--selector=app.kubernetes.io/name={name}"
