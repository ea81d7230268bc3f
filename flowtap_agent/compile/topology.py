"""What the compiler knows about a node: its settings, ports and tunnels."""

import enum
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

from flowtap_agent.compile.export import Exits

DEAD_VLAN = 4095


class Firewall(enum.Enum):
    NATIVE = enum.auto()
    HYBRID = enum.auto()
    NONE = enum.auto()
    OVN = enum.auto()
    """It is in br-int, and our flows are in a bridge between that and the VMs."""


@dataclass(frozen=True)
class Settings:
    host: str
    address: str | None
    firewall: Firewall = Firewall.NATIVE
    egress_direct: bool = False
    dvr: bool = False
    uplinks: Mapping[str | None, str] = field(default_factory=dict)
    """The name of br-int's patch to each physical network, and for None to br-tun."""
    kernel: bool = False
    """Whether the switch uses the kernel's datapath."""

    @property
    def in_front(self) -> bool:
        """Whether the bridge is ours alone, and switches nothing."""
        return self.firewall is Firewall.OVN

    @property
    def hooks_ingress(self) -> bool:
        """Whether frames for a port pass `BASE_INGRESS_TABLE`, with its ofport."""
        return self.firewall in (Firewall.NATIVE, Firewall.OVN)


@dataclass(frozen=True)
class Wire:
    """What joins a port of the front bridge to its VM and to br-int."""

    device: int
    patch: int
    vlan_id: int | None = None
    """For a subport, which has its parent's device and patch."""


@dataclass(frozen=True)
class SwitchPort:
    """An interface of the bridge, or on the front bridge also a subport."""

    name: str
    ofport: int
    vlan: int | None
    """Its local VLAN; None for a trunk, such as the patch to br-tun."""
    port_id: str | None = None
    mtu: int | None = None
    patch: bool = False
    network_type: str | None = None
    physical_network: str | None = None
    segment: int | None = None
    mac: str | None = None
    port_security: bool = False
    held: bool = False
    """It is new here, and its contracts are not known yet."""
    wire: Wire | None = None

    @property
    def wired(self) -> bool:
        """Whether Neutron has put it on its network."""
        return self.vlan not in (None, DEAD_VLAN)


@dataclass(frozen=True)
class Bridge:
    """The one that has our flows: br-int, or under OVN the front bridge."""

    ports: tuple[SwitchPort, ...] = ()
    tunnel: int | None = None
    """The ofport of our tunnel to the other nodes."""
    mac_aging: int = 300
    snooping: bool = False

    @functools.cached_property
    def by_id(self) -> Mapping[str, SwitchPort]:
        return {port.port_id: port for port in self.ports if port.port_id}

    @functools.cached_property
    def by_name(self) -> Mapping[str, SwitchPort]:
        return {port.name: port for port in self.ports}


Probe = tuple[str, int]
"""A node's address and a frame size."""

SMALL_FRAME = 64


@dataclass(frozen=True)
class Topology:
    settings: Settings
    bridge: Bridge
    crosses: Mapping[Probe, bool] = field(default_factory=dict)
    """Whether probes come back. Absent while it is too early to say."""
    alive: Mapping[str, bool] = field(default_factory=dict)
    """The same for the probes of members, by the id of their port."""
    exits: Exits = field(default_factory=Exits)
    late: frozenset[str] = frozenset()
    """The ports of members that have just fallen silent, while others answer."""

    def uplink(self, port: SwitchPort) -> SwitchPort | None:
        """By which the port's network reaches this node."""
        name = self.settings.uplinks.get(port.physical_network, "")
        return self.bridge.by_name.get(name)
