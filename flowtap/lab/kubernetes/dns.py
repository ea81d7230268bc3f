"""The cluster's DNS: CoreDNS in a pod, behind the service kube-dns."""

import shutil

from flowtap.lab.kubernetes import plan, pod
from flowtap.lab.kubernetes.pod import Manifest

_NAMESPACE = "kube-system"
_RBAC = "rbac.authorization.k8s.io"
_LABELS = {"k8s-app": "kube-dns"}
_COREFILE = ".:53 {\n  ready\n  kubernetes cluster.local in-addr.arpa ip6.arpa\n}\n"


def manifests() -> list[Manifest]:
    named = {"metadata": {"name": "coredns", "namespace": _NAMESPACE}}
    rbac = {
        "apiVersion": f"{_RBAC}/v1",
        "metadata": {"name": "coredns"},
    }
    reading = {
        "apiGroups": ["", "discovery.k8s.io"],
        "resources": ["endpoints", "endpointslices", "namespaces", "pods", "services"],
        "verbs": ["list", "watch"],
    }
    return [
        {"apiVersion": "v1", "kind": "ServiceAccount", **named},
        {**rbac, "kind": "ClusterRole", "rules": [reading]},
        {
            **rbac,
            "kind": "ClusterRoleBinding",
            "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": "coredns"},
            "subjects": [{"kind": "ServiceAccount", **named["metadata"]}],
        },
        {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {
                "name": "kube-dns",
                "namespace": _NAMESPACE,
                "labels": _LABELS,
            },
            "spec": {
                "selector": _LABELS,
                "ipFamilyPolicy": "RequireDualStack",
                "clusterIP": plan.RESOLVERS[0],
                "clusterIPs": plan.RESOLVERS,
                "ports": [
                    {"name": name.lower(), "protocol": name, "port": 53}
                    for name in ("UDP", "TCP")
                ],
            },
        },
        _server(),
    ]


def _server() -> Manifest:
    program = shutil.which("coredns", path=plan.search_path())
    return pod.manifest(
        "coredns",
        1,
        _LABELS,
        ["sh", "-c", 'echo "$0" >Corefile && exec /coredns', _COREFILE],
        _NAMESPACE,
        {
            "volumeMounts": [{"name": "program", "mountPath": "/coredns"}],
            "readinessProbe": {
                "httpGet": {"path": "/ready", "port": 8181},
                "periodSeconds": 1,
                "timeoutSeconds": 10,
            },
        },
        serviceAccountName="coredns",
        volumes=[{"name": "program", "hostPath": {"path": program}}],
    )
