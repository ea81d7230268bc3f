"""All that a node's daemon knows of the cluster, and where it learns that."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from flowtap.model.rules.connections import SCTP
from flowtap.pod_sync import Alert, Announcement, Link
from ftc.engine.evaluation import Facts


@dataclass(frozen=True)
class Pod:
    """One with a network of its own, which has not ended."""

    uid: str
    namespace: str
    name: str
    node: str
    addresses: tuple[str, ...] = ()
    #: The TCP ports at which the kubelet calls it.
    probes: tuple[int, ...] = ()
    resolvers: tuple[str, ...] = ()
    #: What its CNI does to its frames, such as "the NetworkPolicy shop/web".
    held_by: str = ""

    @property
    def title(self) -> str:
        return f"{self.namespace}/{self.name}"


class Front(NamedTuple):
    """A service's address, or a node's port that leads to pods."""

    address: str
    #: IP's number.
    protocol: int
    port: int


class Backs(NamedTuple):
    """Where this node's pods are to be sent for a front. All are of its family."""

    endpoints: tuple[tuple[str, int], ...]
    #: Whether all of a client's connections go to one of them.
    is_sticky: bool = False

    def can_serve(self, front: Front) -> bool:
        """SCTP's checksum covers its ports, so only kube-proxy can change those."""
        return front.protocol != SCTP or all(p == front.port for _, p in self.endpoints)


@dataclass(frozen=True)
class World:
    #: By uid.
    pods: Mapping[str, Pod]
    #: The ``kubernetes:`` tables, and the cloud's if there is one.
    facts: Facts
    fronts: Mapping[Front, Backs] = field(default_factory=dict)
    #: The addresses of all nodes, and of their gateways.
    hosts: Collection[str] = ()
    #: The other nodes, by name. A member on one that is not ready is not running.
    nodes: Mapping[str, Announcement] = field(default_factory=dict)


class Arrival(NamedTuple):
    """A container, as its runtime has told the CNI plugin of it."""

    uid: str
    namespace: str
    name: str
    addresses: tuple[str, ...]
    labels: tuple[tuple[str, str], ...] = ()
    resolvers: tuple[str, ...] = ()
    #: Each front on this machine, perhaps with no address, and the port behind it.
    published: tuple[tuple[Front, int], ...] = ()

    @property
    def title(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True)
class Spliced:
    """An interface of a pod's that has a stack."""

    id: int
    #: The runtime's id, or nothing for a pod that was found running.
    container: str
    #: The path of the pod's network namespace.
    namespace: str
    interface: str
    mac: str
    #: A link-local one comes last.
    addresses: tuple[str, ...]
    gateways: tuple[str, ...]
    #: As in `flowtap.pod_sync.Resident`, while its CNI has nothing to do for it.
    network: str
    arrival: Arrival


class Source(Protocol):
    """It is made with a function, which it calls from any thread after each change."""

    @property
    def problems(self) -> Sequence[str]:
        """What fails at present, and is being tried again."""

    def world(
        self, arrivals: Collection[Arrival], tables: Collection[str]
    ) -> World | None:
        """None until it has all been read once. It never waits for the network.

        A pod's addresses are those of its arrival here, or else of its node's
        announcement, or else of its status. No two pods have the same.
        """

    def announce(self, announcement: Announcement) -> None:
        """It returns at once, and the newest is sent until that succeeds."""

    def report(self, alerts: Sequence[Alert], links: Sequence[Link]) -> None:
        """Likewise. The alerts are new, and the links are all that the node keeps."""
