"""A pod of the lab's cluster: how to describe one, and how to get into it."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from typing import Any

from flowtap.lab import layout
from flowtap.lab.errors import LabError
from flowtap.lab.host import Argv, Host
from flowtap.lab.kubernetes import plan
from flowtap.lab.kubernetes.node import KubeNode

Manifest = dict[str, Any]

_TASKS = "/run/containerd/io.containerd.runtime.v2.task/k8s.io"


def manifest(
    name: str,
    node: int,
    labels: Mapping[str, str] | None = None,
    command: Sequence[str] = ("sleep", "inf"),
    namespace: str = "default",
    container: Mapping[str, Any] | None = None,
    **spec: Any,
) -> Manifest:
    """A pod of BusyBox. ``container`` and ``spec`` add fields to those parts."""
    main = {
        "name": "main",
        "image": plan.BUSYBOX,
        "imagePullPolicy": "Never",
        "command": list(command),
        **(container or {}),
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "labels": dict(labels or {}),
        },
        "spec": {
            "nodeName": plan.node_name(node),
            "terminationGracePeriodSeconds": 1,
            "containers": [main],
            **spec,
        },
    }


class Pod(Host):
    """As a `Host`, it runs the machine's programs and sockets on the pod's network."""

    def __init__(self, files: layout.Layout, found: Manifest) -> None:
        """``found`` is a running pod, as the API has it."""
        self.name: str = found["metadata"]["name"]
        self.namespace: str = found["metadata"]["namespace"]
        self.uid: str = found["metadata"]["uid"]
        self.ips: list[str] = [each["ip"] for each in found["status"]["podIPs"]]
        nodes = (KubeNode(files, number) for number in plan.NUMBERS)
        self.node = next(n for n in nodes if n.name == found["spec"]["nodeName"])
        container = found["status"]["containerStatuses"][0]["containerID"]
        self._task = f"{_TASKS}/{container.removeprefix('containerd://')}"
        super().__init__(files, f"pod-{self.namespace}-{self.name}")

    @property
    def pid(self) -> int:
        """That of its first container."""
        try:
            return int(self.node.path(f"{self._task}/init.pid").read_text())
        except FileNotFoundError:
            raise LabError(f"the container of pod {self.name} has ended") from None

    def command(self, argv: Argv, cwd: str | os.PathLike[str] | None = None) -> Argv:
        return self.node.command(
            ["nsenter", f"--target={self.pid}", "--net", *argv], cwd
        )

    def exec(self, *argv: str) -> subprocess.CompletedProcess[str]:
        """Run one of the container's own programs, through ``kubectl exec``."""
        control = Host(self._files, "control", plan.variables(self._files))
        return control.run(
            ["kubectl", "exec", "-n", self.namespace, self.name, "--", *argv]
        )
