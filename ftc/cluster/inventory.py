"""The collections behind the ``kubernetes:`` tables, and one reading of them."""

from collections.abc import Iterable
from typing import Any

from ftc.cluster.api import Api, Kind
from ftc.facts import kubernetes
from ftc.facts import kubernetes_objects as objects
from ftc.language.values import Row


def whole(path: str, wire: type) -> Kind[Any]:
    """A kind of which all that is decoded is kept."""
    return Kind(path, wire, lambda item: item)


#: By the fields of `kubernetes.Cluster`.
KINDS: dict[str, Kind[Any]] = {
    "pods": Kind("/api/v1/pods", objects.Pod, kubernetes.pod_of),
    "nodes": Kind("/api/v1/nodes", objects.Node, kubernetes.node_of),
    "namespaces": whole("/api/v1/namespaces", objects.Namespace),
    "services": whole("/api/v1/services", objects.Service),
    "slices": whole("/apis/discovery.k8s.io/v1/endpointslices", objects.EndpointSlice),
}


def fetch(api: Api, tables: Iterable[str]) -> dict[str, frozenset[Row]]:
    """It lists only what these tables need, so it takes no other rights."""
    tables = sorted(tables)
    needed = sorted({name for t in tables for name in kubernetes.TABLES[t].needs})
    found = {name: list(api.list(KINDS[name])[0].values()) for name in needed}
    found["pods"] = kubernetes.settled(found.get("pods", ()))
    cluster = kubernetes.Cluster(**found)
    return {table: kubernetes.rows(table, cluster) for table in tables}
