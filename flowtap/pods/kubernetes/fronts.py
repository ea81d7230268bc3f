"""Where a node's pods are sent for each service's address, as kube-proxy chooses."""

import ipaddress
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from operator import attrgetter

from flowtap.pods.world import Backs, Front
from ftc.facts import kubernetes
from ftc.facts.kubernetes import Node, Pod, addresses
from ftc.facts.kubernetes_objects import (
    Endpoint,
    EndpointSlice,
    Hint,
    Service,
    ServicePort,
)

_PROTOCOLS = {"TCP": 6, "UDP": 17, "SCTP": 132}
_OTHER_PROXY = "service.kubernetes.io/service-proxy-name"
_ZONE = "topology.kubernetes.io/zone"

#: An endpoint, with the address and port at which it serves.
_Back = tuple[Endpoint, tuple[str, int]]


def of_services(
    services: Collection[Service],
    slices: Iterable[EndpointSlice],
    nodes: Collection[Node],
    here: str,
) -> dict[Front, Backs]:
    """A front with no endpoint is left out, so that kube-proxy rejects its clients."""
    parts = defaultdict(list)
    for part in slices:
        parts[kubernetes.service_of(part)].append(part)
    zone = next((n.labels.get(_ZONE, "") for n in nodes if n.name == here), "")
    hosts = [ip for node in nodes for ip, _ in node.addresses]
    # An external address is its owner's free choice, so it displaces no other.
    allotted = {ip for s in services for ip in addresses(s.spec.cluster_ips)}
    fronts: dict[Front, Backs] = {}
    for service in sorted(services, key=_age):
        about, spec = service.metadata, service.spec
        if _OTHER_PROXY in about.labels:
            continue
        is_sticky = spec.session_affinity == "ClientIP"
        external = [ip for ip in _external(service) if ip not in allotted]
        for own in addresses(spec.cluster_ips):
            for port in spec.ports:
                backs = list(_backs(parts[about.namespace, about.name], port, own))
                inner = outer = _usable(backs, here, zone)
                if spec.internal_traffic_policy == "Local":
                    inner = _usable([b for b in backs if b[0].node_name == here])
                number = _PROTOCOLS[port.protocol]
                if inner:
                    fronts[Front(own, number, port.port)] = Backs(inner, is_sticky)
                # externalTrafficPolicy is not for pods, which are inside.
                doors = [(ip, port.port) for ip in external]
                doors += [(ip, port.node_port) for ip in hosts if port.node_port]
                chosen = Backs(outer, is_sticky)
                for ip, at in doors if outer else ():
                    if _same_family(ip, own):
                        fronts.setdefault(Front(ip, number, at), chosen)
    return fronts


def left_to_a_proxy(
    services: Iterable[Service], slices: Iterable[EndpointSlice]
) -> dict[str, str]:
    """By address, the services whose proxy brings their endpoints a pod's own address.

    A stack would take that for a forgery, so those endpoints keep their CNI's path.
    """
    known = {(s.metadata.namespace, s.metadata.name): s for s in services}
    found: dict[str, str] = {}
    for part in slices:
        key = kubernetes.service_of(part)
        if (service := known.get(key)) and _needs_proxy(service, part):
            for endpoint in part.endpoints or ():
                found |= dict.fromkeys(addresses(endpoint.addresses), "/".join(key))
    return found


def _needs_proxy(service: Service, part: EndpointSlice) -> bool:
    spec = service.spec
    fronts = {(port.name, port.port) for port in spec.ports}
    return bool(
        _OTHER_PROXY in service.metadata.labels
        or (_limits_clients(service) and spec.external_traffic_policy == "Local")
        or any(
            port.protocol == "SCTP" and (port.name, port.port) not in fronts
            for port in part.ports or ()
        )
    )


def _limits_clients(service: Service) -> bool:
    ranges = service.spec.load_balancer_source_ranges
    return bool(ranges or service.metadata.annotations.source_ranges)


def of_host_ports(pods: Iterable[Pod], nodes: Iterable[Node]) -> dict[Front, Backs]:
    hosts = {node.name: [ip for ip, _ in node.addresses] for node in nodes}
    fronts = {}
    for pod in sorted((p for p in pods if p.host_ports), key=attrgetter("rank")):
        for port in pod.host_ports:
            doors = hosts.get(pod.node, [])
            if chosen := kubernetes.address(port.host_ip):
                is_any = ipaddress.ip_address(chosen).is_unspecified
                # Any other, such as loopback, means something else in a pod.
                doors = [
                    ip
                    for ip in doors
                    if ip == chosen or (is_any and _same_family(ip, chosen))
                ]
            for door in doors:
                if own := [ip for ip in pod.addresses if _same_family(ip, door)]:
                    front = Front(door, _PROTOCOLS[port.protocol], port.host_port)
                    fronts[front] = Backs(((own[0], port.container_port),))
    return fronts


def _age(service: Service) -> tuple[str, str]:
    return service.metadata.creation_timestamp or "", service.metadata.uid


def _external(service: Service) -> tuple[str, ...]:
    """Not a load balancer's that must see the frames, or that limits its clients."""
    found = list(service.spec.external_ips)
    if not _limits_clients(service):
        ingress = service.status.load_balancer.ingress
        found += (each.ip for each in ingress if each.ip_mode != "Proxy")
    return addresses(found)


def _backs(
    slices: Iterable[EndpointSlice], wanted: ServicePort, own: str
) -> Iterator[_Back]:
    """A slice has the number that a named target port has in its pods."""
    for part in slices:
        for port in part.ports or ():
            if port.port and (port.name, port.protocol) == (
                wanted.name,
                wanted.protocol,
            ):
                for endpoint in part.endpoints or ():
                    for ip in addresses(endpoint.addresses[:1]):
                        if _same_family(ip, own):
                            yield endpoint, (ip, port.port)


def _usable(
    backs: Sequence[_Back], here: str = "", zone: str = ""
) -> tuple[tuple[str, int], ...]:
    """The ready ones that are hinted for this place, or else those that still serve."""
    found = [back for back in backs if back[0].conditions.ready]
    for hints, place in (("for_nodes", here), ("for_zones", zone)):
        given = [getattr(endpoint.hints, hints) for endpoint, _ in found]
        if all(given) and (
            near := [
                b for b, h in zip(found, given, strict=True) if Hint(name=place) in h
            ]
        ):
            found = near
            break
    found = found or [
        (endpoint, target)
        for endpoint, target in backs
        if endpoint.conditions.serving and endpoint.conditions.terminating
    ]
    return tuple(sorted({target for _, target in found}))


def _same_family(one: str, other: str) -> bool:
    return (":" in one) == (":" in other)
