"""Kubernetes objects as JSON, and what a node reports, for tests."""

from flowtap.model.alert import Verdict
from flowtap.pod_sync import Alert, Link


def pod(name, *ips, node="n1", labels=None, about=None, phase="Running", **spec):
    return {
        "metadata": {"name": name, "namespace": "shop", "labels": labels or {}}
        | (about or {}),
        "spec": {"nodeName": node, "containers": [container()], **spec},
        "status": {"phase": phase, "podIPs": [{"ip": ip} for ip in ips]},
    }


def container(name="main", **more):
    return {"name": name, "image": "none", **more}


def node(name, *ips, networks=(), ready="True", labels=None):
    addresses = [{"type": "InternalIP", "address": ip} for ip in ips]
    return {
        "metadata": {"name": name, "labels": labels or {}},
        "spec": {"podCIDRs": list(networks)},
        "status": {
            "addresses": [*addresses, {"type": "Hostname", "address": name}],
            "conditions": [{"type": "Ready", "status": ready}],
        },
    }


def alert(**more):
    return Alert(
        **{"pod_uid": "u1", "pod": "shop/web", "node": "n1", "rule": "connection"}
        | {
            "verdict": Verdict.BLOCKED,
            "first_seen": 1e9,
            "last_seen": 1e9,
            "protocol": "tcp",
        }
        | {"src_ip": "10.1.0.2", "dst_ip": "10.1.0.3", "dst_port": 22}
        | more
    )


def link(**more):
    return Link(
        **{"pod_uid": "u1", "pod": "shop/web", "protocol": "tcp", "dst_port": 5432}
        | {"src_ip": "10.1.0.2", "dst_ip": "10.1.0.3", "count": 1, "answered": True}
        | {"src_service": "web", "dst_service": "db"}
        | {"first_seen": 1e9, "last_seen": 1e9}
        | more
    )
