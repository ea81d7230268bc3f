"""The datasource tables that are made of a cluster's objects, however fetched."""

import ipaddress
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from ftc.facts import kubernetes_objects as objects
from ftc.language.values import Row

_SERVICE_NAME = "kubernetes.io/service-name"
_CLUSTER_DNS = "ClusterFirst", "ClusterFirstWithHostNet"
#: The service that answers pods' lookups.
DNS = "kube-system", "kube-dns"


class Pod(NamedTuple):
    """One with a network of its own, which has not ended."""

    #: As its runtime knows it. A static pod's is not its mirror's.
    uid: str
    namespace: str
    name: str
    node: str
    addresses: tuple[str, ...]
    labels: Mapping[str, str]
    account: str
    #: Of two pods with one address, the higher has it.
    rank: tuple[bool, str]
    is_static: bool
    probes: tuple[int, ...]
    uses_cluster_dns: bool
    uses_node_dns: bool
    nameservers: tuple[str, ...]
    is_shaped: bool
    host_ports: tuple[objects.ContainerPort, ...]


class Node(NamedTuple):
    name: str
    uid: str
    labels: Mapping[str, str]
    #: Each with its type.
    addresses: tuple[tuple[str, str], ...]
    pod_networks: tuple[str, ...]
    is_ready: bool


@dataclass(frozen=True)
class Cluster:
    #: As `settled` gives them.
    pods: Collection[Pod] = ()
    namespaces: Collection[objects.Namespace] = ()
    nodes: Collection[Node] = ()
    services: Collection[objects.Service] = ()
    slices: Collection[objects.EndpointSlice] = ()


@lru_cache(maxsize=32768)
def address(text: str) -> str | None:
    """In the one spelling, or None for a name, or a headless service's "None"."""
    try:
        return None if "%" in text else str(ipaddress.ip_address(text))
    except ValueError:
        return None


def addresses(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(address, texts))))


def pod_of(pod: objects.Pod) -> Pod | None:
    about, spec = pod.metadata, pod.spec
    if spec.host_network or pod.status.phase in ("Succeeded", "Failed"):
        return None
    sidecars = (c for c in spec.init_containers if c.restart_policy == "Always")
    running = (*spec.containers, *sidecars)
    return Pod(
        uid=about.annotations.mirror or about.uid,
        namespace=about.namespace,
        name=about.name,
        node=spec.node_name,
        addresses=addresses(each.ip for each in pod.status.pod_ips),
        labels=about.labels,
        account=spec.service_account_name,
        rank=(not about.deletion_timestamp, about.creation_timestamp or ""),
        is_static=bool(about.annotations.mirror),
        probes=tuple(sorted({port for c in running for port in _probes(c)})),
        uses_cluster_dns=spec.dns_policy in _CLUSTER_DNS,
        uses_node_dns=spec.dns_policy == "Default",
        nameservers=addresses(spec.dns_config.nameservers),
        is_shaped=bool(about.annotations.ingress or about.annotations.egress),
        host_ports=tuple(p for c in spec.containers for p in c.ports if p.host_port),
    )


def _probes(container: objects.Container) -> Iterator[int]:
    named = {port.name: port.container_port for port in container.ports}
    probes = container.liveness_probe, container.readiness_probe
    targets = (
        *(
            probe.http_get or probe.tcp_socket or probe.grpc
            for probe in (*probes, container.startup_probe)
        ),
        container.lifecycle.post_start.http_get,
        container.lifecycle.pre_stop.http_get,
    )
    for target in targets:
        if target and not target.host:
            port = target.port
            if number := (named.get(port) if isinstance(port, str) else port):
                yield number


def node_of(node: objects.Node) -> Node:
    found = ((address(a.address), a.type) for a in node.status.addresses)
    return Node(
        *(node.metadata.name, node.metadata.uid, node.metadata.labels),
        addresses=tuple((ip, kind) for ip, kind in found if ip),
        pod_networks=node.spec.pod_cidrs,
        is_ready=objects.NodeCondition(type="Ready", status="True")
        in node.status.conditions,
    )


def settled(pods: Iterable[Pod], *known: Mapping[str, Iterable[str]]) -> list[Pod]:
    """No two of the result have the same uid or address.

    Each of ``known`` gives addresses by uid. An earlier one outranks a later one, and
    all outrank a pod's status, also for a uid that is none of these pods'.
    """
    by_uid: dict[str, Pod] = {}
    # Anyone can write a mirror's annotation, so it takes no uid from an older pod.
    for pod in sorted(pods, key=lambda pod: (pod.is_static, pod.rank[1], pod.name)):
        by_uid.setdefault(pod.uid, pod)
    ranked = sorted(by_uid.values(), key=lambda p: (p.rank, p.uid), reverse=True)
    status = {pod.uid: pod.addresses for pod in ranked}
    taken: set[str] = set()
    given: dict[str, tuple[str, ...]] = {}
    for claims in (*known, status):
        # A pod that the API has not told of yet is the newest.
        order = *(uid for uid in claims if uid not in status), *status
        for uid in order:
            if uid in claims and uid not in given:
                given[uid] = tuple(ip for ip in claims[uid] if ip not in taken)
                taken.update(given[uid])
    return [
        pod if given[uid] == pod.addresses else pod._replace(addresses=given[uid])
        for uid, pod in by_uid.items()
    ]


def service_of(part: objects.EndpointSlice) -> tuple[str, str]:
    """Its namespace and name."""
    return part.metadata.namespace, part.metadata.labels.get(_SERVICE_NAME, "")


def _service_pods(cluster: Cluster) -> Iterator[Row]:
    """By their selectors, so that a pod is in its service before it is ready."""
    labelled = defaultdict(set)
    for pod in cluster.pods:
        for label in pod.labels.items():
            labelled[pod.namespace, label].add(pod.uid)
    for service in cluster.services:
        namespace, name = service.metadata.namespace, service.metadata.name
        found = [labelled[namespace, each] for each in service.spec.selector.items()]
        if found and service.spec.type != "ExternalName":
            yield from ((namespace, name, uid) for uid in set.intersection(*found))


def _endpoints(cluster: Cluster) -> Iterator[Row]:
    for part in cluster.slices:
        namespace, name = service_of(part)
        ports = [(p.port or "None", p.protocol.lower()) for p in part.ports or ()]
        for endpoint in (part.endpoints or ()) if name else ():
            for ip in addresses(endpoint.addresses[:1]):
                for port in ports or [("None", "None")]:
                    yield namespace, name, ip, *port


class Table(NamedTuple):
    #: The fields of `Cluster` that it is made of.
    needs: tuple[str, ...]
    rows: Callable[[Cluster], Iterable[Row]]


TABLES = {
    "kubernetes:pods": Table(
        ("pods",),
        lambda c: (
            (p.uid, p.namespace, p.name, p.node or "None", (*p.addresses, "None")[0])
            for p in c.pods
        ),
    ),
    "kubernetes:pod_ips": Table(
        ("pods",), lambda c: ((p.uid, ip) for p in c.pods for ip in p.addresses)
    ),
    "kubernetes:pod_labels": Table(
        ("pods",),
        lambda c: ((p.uid, k, v) for p in c.pods for k, v in p.labels.items()),
    ),
    "kubernetes:pod_service_accounts": Table(
        ("pods",),
        lambda c: ((p.uid, p.namespace, p.account) for p in c.pods if p.account),
    ),
    "kubernetes:namespace_labels": Table(
        ("namespaces",),
        lambda c: (
            (n.metadata.name, *label)
            for n in c.namespaces
            for label in n.metadata.labels.items()
        ),
    ),
    "kubernetes:nodes": Table(("nodes",), lambda c: ((n.name,) for n in c.nodes)),
    "kubernetes:node_ips": Table(
        ("nodes",), lambda c: ((n.name, *a) for n in c.nodes for a in n.addresses)
    ),
    "kubernetes:node_labels": Table(
        ("nodes",),
        lambda c: ((n.name, *label) for n in c.nodes for label in n.labels.items()),
    ),
    "kubernetes:services": Table(
        ("services",),
        lambda c: (
            (s.metadata.namespace, s.metadata.name, s.spec.type) for s in c.services
        ),
    ),
    "kubernetes:service_ips": Table(
        ("services",),
        lambda c: (
            (s.metadata.namespace, s.metadata.name, ip)
            for s in c.services
            for ip in addresses(s.spec.cluster_ips)
        ),
    ),
    "kubernetes:service_pods": Table(("services", "pods"), _service_pods),
    "kubernetes:endpoints": Table(("slices",), _endpoints),
}


def rows(table: str, cluster: Cluster) -> frozenset[Row]:
    return frozenset(TABLES[table].rows(cluster))
