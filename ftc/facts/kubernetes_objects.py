"""Kubernetes' objects, with only the fields that FlowTap reads.

Decoding drops the rest, so two versions of an object are equal unless they differ in
something that matters.
"""

from msgspec import Struct, field

_Labels = dict[str, str]


class _Part(Struct, frozen=True, kw_only=True, rename="camel", gc=False):
    pass


class Annotations(_Part, frozen=True):
    #: On a static pod's mirror, the uid by which the kubelet knows the pod.
    mirror: str = field(name="kubernetes.io/config.mirror", default="")
    ingress: str = field(name="kubernetes.io/ingress-bandwidth", default="")
    egress: str = field(name="kubernetes.io/egress-bandwidth", default="")
    source_ranges: str = field(
        name="service.beta.kubernetes.io/load-balancer-source-ranges", default=""
    )


class Metadata(_Part, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: _Labels = field(default_factory=dict)
    annotations: Annotations = Annotations()
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None


class Namespace(_Part, frozen=True):
    metadata: Metadata


class Target(_Part, frozen=True):
    port: int | str
    host: str = ""


class Handler(_Part, frozen=True):
    http_get: Target | None = None
    tcp_socket: Target | None = None
    grpc: Target | None = None


class Lifecycle(_Part, frozen=True):
    post_start: Handler = Handler()
    pre_stop: Handler = Handler()


class ContainerPort(_Part, frozen=True):
    container_port: int
    name: str = ""
    protocol: str = "TCP"
    host_port: int = 0
    host_ip: str = field(name="hostIP", default="")


class Container(_Part, frozen=True):
    ports: tuple[ContainerPort, ...] = ()
    restart_policy: str = ""
    liveness_probe: Handler = Handler()
    readiness_probe: Handler = Handler()
    startup_probe: Handler = Handler()
    lifecycle: Lifecycle = Lifecycle()


class DnsConfig(_Part, frozen=True):
    nameservers: tuple[str, ...] = ()


class PodSpec(_Part, frozen=True):
    node_name: str = ""
    host_network: bool = False
    service_account_name: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    dns_policy: str = "ClusterFirst"
    dns_config: DnsConfig = DnsConfig()


class PodIp(_Part, frozen=True):
    ip: str = ""


class PodStatus(_Part, frozen=True):
    phase: str = ""
    pod_ips: tuple[PodIp, ...] = field(name="podIPs", default=())


class Pod(_Part, frozen=True):
    metadata: Metadata
    spec: PodSpec
    status: PodStatus = PodStatus()


class NodeAddress(_Part, frozen=True):
    type: str
    address: str


class NodeCondition(_Part, frozen=True):
    type: str
    status: str


class NodeSpec(_Part, frozen=True):
    pod_cidrs: tuple[str, ...] = field(name="podCIDRs", default=())


class NodeStatus(_Part, frozen=True):
    addresses: tuple[NodeAddress, ...] = ()
    conditions: tuple[NodeCondition, ...] = ()


class Node(_Part, frozen=True):
    metadata: Metadata
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class ServicePort(_Part, frozen=True):
    port: int
    name: str = ""
    protocol: str = "TCP"
    node_port: int = 0


class ServiceSpec(_Part, frozen=True):
    type: str = "ClusterIP"
    selector: _Labels = field(default_factory=dict)
    ports: tuple[ServicePort, ...] = ()
    cluster_ips: tuple[str, ...] = field(name="clusterIPs", default=())
    external_ips: tuple[str, ...] = field(name="externalIPs", default=())
    load_balancer_source_ranges: tuple[str, ...] = ()
    internal_traffic_policy: str = "Cluster"
    external_traffic_policy: str = "Cluster"
    session_affinity: str = "None"


class Ingress(_Part, frozen=True):
    ip: str = ""
    ip_mode: str = "VIP"


class LoadBalancer(_Part, frozen=True):
    ingress: tuple[Ingress, ...] = ()


class ServiceStatus(_Part, frozen=True):
    load_balancer: LoadBalancer = LoadBalancer()


class Service(_Part, frozen=True):
    metadata: Metadata
    spec: ServiceSpec
    status: ServiceStatus = ServiceStatus()


class Conditions(_Part, frozen=True):
    ready: bool = True
    serving: bool = True
    terminating: bool = False


class Hint(_Part, frozen=True):
    name: str


class Hints(_Part, frozen=True):
    for_zones: tuple[Hint, ...] = ()
    for_nodes: tuple[Hint, ...] = ()


class Endpoint(_Part, frozen=True):
    addresses: tuple[str, ...]
    conditions: Conditions = Conditions()
    node_name: str = ""
    hints: Hints = Hints()


class EndpointPort(_Part, frozen=True):
    name: str = ""
    protocol: str = "TCP"
    port: int | None = None


class EndpointSlice(_Part, frozen=True):
    metadata: Metadata
    address_type: str
    endpoints: tuple[Endpoint, ...] | None = None
    ports: tuple[EndpointPort, ...] | None = None


class Requirement(_Part, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class Selector(_Part, frozen=True):
    match_labels: _Labels = field(default_factory=dict)
    match_expressions: tuple[Requirement, ...] = ()


class NetworkPolicySpec(_Part, frozen=True):
    pod_selector: Selector = Selector()


class NetworkPolicy(_Part, frozen=True):
    metadata: Metadata
    spec: NetworkPolicySpec = NetworkPolicySpec()
