"""What kind of cloud a lab is."""

import dataclasses
import json
from collections.abc import Iterable, Mapping
from typing import Any, Self

from flowtap.lab.errors import LabError
from flowtap.lab.neighbours import NEIGHBOURS

Config = Mapping[str, Mapping[str, Any]]

BACKENDS = ("ovs", "ovn")
FIREWALLS = ("openvswitch", "iptables_hybrid", "noop")
FEATURES = (
    *("dhcp", "l3", "dvr", "edge", "heat", "horizon", "kubernetes", "nova"),
    *NEIGHBOURS,
)
PARTS = ("plugin", "agent", "openstack")
DATAPATHS = ("netdev", "system")
MAX_NODES = 50


@dataclasses.dataclass(frozen=True)
class Options:
    """The choices that are fixed when a lab comes up. Nodes count from 1."""

    nodes: int = 3
    #: One driver for all nodes, or one for each, separated by commas.
    firewall: str = "openvswitch"
    features: frozenset[str] = frozenset()
    #: What to leave out: parts of FlowTap, or all of OpenStack.
    without: frozenset[str] = frozenset()
    datapath: str = "netdev"
    #: oslo.config values, {section: {key: value}}, for the server and all agents.
    config: Config = dataclasses.field(default_factory=dict)
    #: The same for single nodes' agents, by node number. It wins over ``config``.
    node_config: Mapping[int, Config] = dataclasses.field(default_factory=dict)
    #: Nodes without br-tun, which serve only VLAN and flat networks.
    no_tunnels: frozenset[int] = frozenset()
    #: Of the underlay and the physical networks.
    mtu: int = 1500
    #: ML2's mechanism.
    backend: str = "ovs"

    def __post_init__(self) -> None:
        for name in ("features", "without", "no_tunnels"):
            object.__setattr__(self, name, frozenset(getattr(self, name)))
        if not 1 <= self.nodes <= MAX_NODES:
            raise LabError(f"a lab has 1 to {MAX_NODES} nodes, not {self.nodes}")
        if not 1280 <= self.mtu <= 9000:
            raise LabError(f"the MTU must be from 1280 to 9000, not {self.mtu}")
        _choose("feature", self.features, FEATURES)
        _choose("part", self.without, PARTS)
        _choose("datapath", [self.datapath], DATAPATHS)
        _choose("firewall", self._firewalls, FIREWALLS)
        if len(self._firewalls) not in (1, self.nodes):
            raise LabError(
                f"{len(self._firewalls)} firewalls for {self.nodes} nodes; "
                "name one for all, or one for each"
            )
        for number in (*self.node_config, *self.no_tunnels):
            self.check_node(number)
        if "edge" in self.features and "plugin" in self.without:
            raise LabError("an edge needs FlowTap's plugin")
        if not self.has_openstack and self.features != {"kubernetes"}:
            raise LabError(
                "a lab without openstack has kubernetes, and no other feature"
            )
        _choose("back end", [self.backend], BACKENDS)
        if self.backend == "ovn":
            self._check_ovn()

    def _check_ovn(self) -> None:
        foreign = sorted(self.features & NEIGHBOURS.keys())
        foreign += ["a firewall driver"] * (self.firewall != FIREWALLS[0])
        foreign += ["a node without tunnels"] * bool(self.no_tunnels)
        if foreign:
            raise LabError(f"{foreign[0]} is only for the back end ovs")

    @property
    def _firewalls(self) -> list[str]:
        return [name.strip() for name in self.firewall.split(",")]

    @property
    def has_openstack(self) -> bool:
        return "openstack" not in self.without

    @property
    def numbers(self) -> range:
        return range(1, self.nodes + 1 if self.has_openstack else 1)

    @property
    def routed(self) -> bool:
        return bool(self.features & {"l3", "dvr", "edge"})

    @property
    def tunnel_type(self) -> str:
        """Of the projects' networks."""
        return "geneve" if self.backend == "ovn" else "vxlan"

    def firewall_of(self, node: int) -> str:
        return self._firewalls[(node - 1) % len(self._firewalls)]

    def check_node(self, number: int) -> None:
        if not self.has_openstack:
            raise LabError(f"there is no node {number} in a lab without openstack")
        if number not in self.numbers:
            raise LabError(
                f"there is no node {number}; this lab has nodes 1 to {self.nodes}"
            )

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), default=sorted, indent=2)

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        fields["node_config"] = {int(n): c for n, c in fields["node_config"].items()}
        return cls(**fields)


def _choose(what: str, given: Iterable[str], known: tuple[str, ...]) -> None:
    for name in sorted(given):
        if name not in known:
            raise LabError(f"unknown {what} {name!r}; choose from {', '.join(known)}")
