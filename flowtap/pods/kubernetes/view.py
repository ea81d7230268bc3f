"""Make a node's `World` of the cluster's objects, redoing only what has changed."""

import ipaddress
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

import msgspec

from flowtap.pod_sync import Announcement
from flowtap.pods import world
from flowtap.pods.kubernetes import fronts
from flowtap.pods.world import Arrival
from ftc.cluster.api import Key
from ftc.cluster.notices import Announced
from ftc.engine.evaluation import Facts
from ftc.facts import kubernetes
from ftc.facts import kubernetes_objects as objects
from ftc.facts.kubernetes import Node, Pod, addresses
from ftc.language import schema

_T = TypeVar("_T")

# NodeLocal DNSCache runs on the host's network, so it is known by its services.
_CACHE_SERVICES = (
    ("kube-system", "kube-dns-upstream"),
    ("kube-system", "node-local-dns"),
)
_CACHE_ADDRESS = "169.254.20.10"


class Objects(NamedTuple):
    """Each mapping is replaced when it changes, and never changed in place."""

    pods: Mapping[Key, Pod]
    nodes: Mapping[Key, Node]
    namespaces: Mapping[Key, objects.Namespace]
    services: Mapping[Key, objects.Service]
    slices: Mapping[Key, objects.EndpointSlice]
    policies: Mapping[Key, objects.NetworkPolicy]
    leases: Mapping[Key, Announced]
    cloud: Mapping[Key, Facts]
    admin_policies: Mapping[Key, bool]
    baseline_policies: Mapping[Key, bool]
    cluster_policies: Mapping[Key, bool]


class View:
    """For one thread. A part of the world that is unchanged stays the same object."""

    def __init__(self, node: str, name_servers: tuple[str, ...] = ()) -> None:
        """The name servers are the node's own, and stand for every node's."""
        self._node, self._name_servers = node, name_servers
        self._own: dict[str, Pod] = {}
        self._kept: dict[str, tuple[tuple[object, ...], Any]] = {}

    def world(
        self, now: Objects, arrivals: Iterable[Arrival], tables: Collection[str]
    ) -> world.World:
        keep, here = self._keep, self._node
        came = self._same("arrivals", frozenset(arrivals))
        pods = keep("pods", self._with_lingering, now.pods, came, now.leases)
        dns = keep("dns", _cluster_dns, now.services, now.slices)
        of_services = keep(
            "services",
            lambda *found: fronts.of_services(
                *(found[0].values(), found[1].values(), found[2].values()), here=here
            ),
            *(now.services, now.slices, now.nodes),
        )
        of_hosts = keep(
            "host ports",
            lambda pods, nodes: fronts.of_host_ports(pods, nodes.values()),
            *(pods, now.nodes),
        )
        proxied = keep(
            "proxied",
            lambda a, b: fronts.left_to_a_proxy(a.values(), b.values()),
            *(now.services, now.slices),
        )
        wide = now.admin_policies, now.baseline_policies, now.cluster_policies
        holders = keep("holders", _Holders, now.policies, *wide)
        return world.World(
            pods=keep(
                "entries",
                _entries,
                pods,
                came,
                dns,
                self._name_servers,
                holders,
                proxied,
            ),
            facts=self._facts(now, pods, tables),
            fronts=keep("fronts", lambda a, b: a | b, of_hosts, of_services),
            hosts=keep("hosts", _hosts, now.nodes, pods),
            nodes=keep("nodes", partial(_others, here), now.leases, now.nodes),
        )

    def _with_lingering(
        self,
        pods: Mapping[Key, Pod],
        arrivals: Collection[Arrival],
        leases: Mapping[Key, Announced],
    ) -> list[Pod]:
        """A pod that is deleted by force keeps its rules until it has really ended."""
        uids = {each.uid for each in arrivals}
        known = {p.uid: p for p in pods.values() if p.uid in uids}
        lingering = [self._own[uid] for uid in uids & self._own.keys() - known.keys()]
        self._own = known | {pod.uid: pod for pod in lingering}
        return _settled(self._node, [*pods.values(), *lingering], arrivals, leases)

    def _facts(self, now: Objects, pods: list[Pod], tables: Collection[str]) -> Facts:
        parts = {**now._asdict(), "pods": pods}
        cluster = kubernetes.Cluster(
            pods,
            *(now.namespaces.values(), now.nodes.values()),
            *(now.services.values(), now.slices.values()),
        )
        facts = {
            table: rows
            for published in now.cloud.values()
            for table, rows in published.items()
            if table in tables or table in schema.PROTECT_TABLES
            if table not in schema.CLUSTER_TABLES
        }
        for table in schema.POD_TABLES | schema.CLUSTER_TABLES.intersection(tables):
            facts[table] = self._keep(
                table,
                lambda *_, table=table: kubernetes.rows(table, cluster),
                *(parts[name] for name in kubernetes.TABLES[table].needs),
            )
        return self._same("facts", facts)

    def _keep(self, name: str, make: Callable[..., _T], *inputs: object) -> _T:
        """What ``make`` gives, which is called only if an input is another object."""
        old = self._kept.get(name)
        if not old or any(a is not b for a, b in zip(inputs, old[0], strict=True)):
            self._kept[name] = inputs, self._same(name, make(*inputs))
        return cast(_T, self._kept[name][1])

    def _same(self, name: str, value: _T) -> _T:
        """The last value of this name if that is equal."""
        old = self._kept.get(name)
        if not old or old[1] != value:
            self._kept[name] = (), value
        return cast(_T, self._kept[name][1])


def _settled(
    here: str,
    pods: Collection[Pod],
    arrivals: Iterable[Arrival],
    leases: Mapping[Key, Announced],
) -> list[Pod]:
    arrived: dict[str, tuple[str, ...]] = {}
    # A pod whose sandbox is being replaced has two arrivals.
    for each in sorted(arrivals):
        arrived[each.uid] = addresses((*arrived.get(each.uid, ()), *each.addresses))
    homes = {pod.uid: pod.node for pod in pods}
    announced = {
        uid: addresses(resident.addresses)
        for node, announcement in leases.values()
        if node != here
        for uid, resident in announcement.pods.items()
        # One that the API has forgotten may be from a daemon that has stopped.
        if homes.get(uid) == node
    }
    return kubernetes.settled(pods, arrived, announced)


def _cluster_dns(
    services: Mapping[Key, objects.Service], slices: Mapping[Key, objects.EndpointSlice]
) -> tuple[str, ...]:
    """Distributions name its service as they like, but keep the label."""
    named = {
        key: service
        for key, service in services.items()
        if key[0] == kubernetes.DNS[0]
        and kubernetes.DNS[1] in (key[1], service.metadata.labels.get("k8s-app"))
        and key not in _CACHE_SERVICES
    }
    found = [
        ip
        for part in slices.values()
        if kubernetes.service_of(part) in named
        for endpoint in part.endpoints or ()
        for ip in endpoint.addresses[:1]
    ]
    for service in named.values():
        found += service.spec.cluster_ips
    if any(key in services for key in _CACHE_SERVICES):
        found.append(_CACHE_ADDRESS)
    return tuple(sorted(addresses(found)))


class _Holders:
    """Tells what a pod's CNI does to its frames."""

    def __init__(
        self, policies: Mapping[Key, objects.NetworkPolicy], *wide: Mapping[Key, bool]
    ) -> None:
        """A policy for the whole cluster is taken to select every pod."""
        names = [name for kind in wide for _, name in kind]
        self._all = f"the cluster's network policy {min(names)}" if names else ""
        self._selectors: dict[str, list[tuple[str, objects.Selector]]]
        self._selectors = defaultdict(list)
        for (namespace, name), policy in sorted(policies.items()):
            self._selectors[namespace].append((name, policy.spec.pod_selector))
        # By uid, with the labels for which it was found.
        self._found: dict[str, tuple[Mapping[str, str], str]] = {}

    def of(self, pods: Iterable[Pod]) -> dict[str, str]:
        old, self._found = self._found, {}
        held = {}
        for pod in pods:
            labels, policy = old.get(pod.uid, (None, ""))
            if labels is not pod.labels:
                policy = self._policy(pod)
            self._found[pod.uid] = pod.labels, policy
            held[pod.uid] = policy or "its bandwidth annotation" * pod.is_shaped
        return held

    def _policy(self, pod: Pod) -> str:
        for name, selector in self._selectors.get(pod.namespace, ()):
            if selector.match_labels.items() <= pod.labels.items() and all(
                _meets(pod.labels, each) for each in selector.match_expressions
            ):
                return f"the NetworkPolicy {pod.namespace}/{name}"
        return self._all


def _meets(labels: Mapping[str, str], requirement: objects.Requirement) -> bool:
    value = labels.get(requirement.key)
    return {
        "In": value in requirement.values,
        "NotIn": value not in requirement.values,
        "Exists": value is not None,
        "DoesNotExist": value is None,
        # An operator that is new may select the pod, so its CNI keeps its frames.
    }.get(requirement.operator, True)


def _entries(
    pods: list[Pod],
    arrivals: Iterable[Arrival],
    dns: tuple[str, ...],
    nodes_dns: tuple[str, ...],
    holders: _Holders,
    proxied: Mapping[str, str],
) -> dict[str, world.Pod]:
    told = {each.uid: each.resolvers for each in arrivals}
    held = holders.of(pods)
    entries = {}
    for pod in pods:
        resolvers = dns if pod.uses_cluster_dns else nodes_dns * pod.uses_node_dns
        if more := (*pod.nameservers, *told.get(pod.uid, ())):
            resolvers = addresses((*resolvers, *more))
        if services := [proxied[ip] for ip in pod.addresses if ip in proxied]:
            held[pod.uid] = held[pod.uid] or f"the proxy of the service {services[0]}"
        entries[pod.uid] = world.Pod(
            *(pod.uid, pod.namespace, pod.name, pod.node),
            addresses=pod.addresses,
            probes=pod.probes,
            resolvers=resolvers,
            held_by=held[pod.uid],
        )
    return entries


def _hosts(nodes: Mapping[Key, Node], pods: Iterable[Pod]) -> frozenset[str]:
    """A CNI gives its bridge or its tunnel one of a network's first two addresses."""
    gateways = {
        str(ip)
        for node in nodes.values()
        for text in node.pod_networks
        for ip in itertools.islice(ipaddress.ip_network(text, strict=False), 2)
    }
    gateways.difference_update(ip for pod in pods for ip in pod.addresses)
    return frozenset(
        gateways.union(ip for n in nodes.values() for ip, _ in n.addresses)
    )


def _others(
    here: str, leases: Mapping[Key, Announced], nodes: Mapping[Key, Node]
) -> dict[str, Announcement]:
    """A node that was replaced may linger with its successor's address."""
    found: dict[str, Announcement] = {}
    ready = {node.name for node in nodes.values() if node.is_ready} - {here}
    taken = {each.address for name, each in leases.values() if name in ready}
    for name, announcement in leases.values():
        node = nodes.get(("", name))
        if (
            name != here
            and node
            and (node.is_ready or announcement.address not in taken)
        ):
            members = {
                monitor: msgspec.structs.replace(
                    member, is_running=member.is_running and node.is_ready
                )
                for monitor, member in announcement.members.items()
            }
            found[name] = msgspec.structs.replace(announcement, members=members)
    return found
