"""What is known of ports, hosts and monitors, and which ports FlowTap can serve."""

import functools
import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from neutron_lib import constants
from neutron_lib.api.definitions import portbindings

from flowtap.model.contract import Action, Delivery, Terms
from flowtap.model.monitor import MemberSelection, Mode
from flowtap.sync import Addressing, Node, Subport

_UNSERVED_OWNERS = {
    constants.DEVICE_OWNER_DVR_INTERFACE: (
        "is a distributed router's, and so on many nodes at once"
    ),
    constants.DEVICE_OWNER_HA_REPLICATED_INT: (
        "is a highly available router's, and so on several nodes at once"
    ),
    constants.DEVICE_OWNER_FLOATINGIP: (
        "only reserves a floating IP address, and carries no frames"
    ),
}


@dataclass(frozen=True)
class Binding:
    host: str
    active: bool = True
    vif_type: str = portbindings.VIF_TYPE_OVS
    vnic_type: str = portbindings.VNIC_NORMAL
    mechanism: str | None = None
    """The ML2 driver that completed the binding."""
    migrating_to: str | None = None


@dataclass(frozen=True)
class NeutronPort:
    id: str
    project_id: str
    mac: str
    mtu: int
    port_security: bool = True
    in_trunk: bool = False
    host: str | None = None
    standby: tuple[str, ...] = ()
    obstacle: str = ""
    """Why it cannot be served, in words that follow "the port"."""
    addresses: tuple[str, ...] = ()
    subports: tuple[Subport, ...] = ()
    """Its own, or itself if it is one. This and the next are only for a back end whose
    switch does not show them."""
    disabled: bool = False


@dataclass(frozen=True)
class Host:
    address: str | None = None
    has_extension: bool = False
    silent: bool = False


@dataclass(frozen=True)
class Member:
    id: str
    port: NeutronPort
    """As it was when last settled. Its MTU and trunk stand for both arms."""
    return_port_id: str | None = None
    weight: int = 1
    drained: bool = False
    down: bool = False
    capabilities: tuple[str, ...] | None = None
    """None for a bare appliance, which has no daemon."""
    deaf: bool = False
    """A passive one whose engine or daemon is dead. No probe would show that."""
    # It is left out of fingerprints, since it changes nothing for the sources that have
    # a VLAN id already.
    out_of_vlans: bool = field(default=False, repr=False)
    remote: str | None = None
    """For a sensor, whose `port` is only a stand-in with the member's id."""

    @property
    def is_barred(self) -> bool:
        """Whether it is a sensor to which nothing may be sent any more."""
        return bool(self.remote) and self.down

    @functools.cached_property
    def mark(self) -> str:
        """Its fingerprint, made once for all its sources."""
        return fingerprint(self)

    def can_enforce(self, needs: Iterable[str]) -> bool:
        return all(need in (self.capabilities or ()) for need in needs)


@dataclass(frozen=True)
class Roster:
    """A monitor and its members."""

    id: str
    project_id: str
    mode: Mode
    selection: MemberSelection
    delivery: Delivery
    shared: bool
    members: Mapping[str, Member]

    @functools.cached_property
    def terms(self) -> Terms:
        """What it settles for its contracts."""
        action = Action.REDIRECT if self.mode is Mode.INLINE else Action.FORWARD
        return Terms(action=action, delivery=self.delivery)

    @functools.cached_property
    def by_host(self) -> Mapping[str | None, Sequence[Member]]:
        found: dict[str | None, list[Member]] = {}
        for member in self.members.values():
            found.setdefault(member.port.host, []).append(member)
        return found

    @functools.cached_property
    def weights(self) -> frozenset[tuple[str, int]]:
        return _interned(frozenset((m.id, m.weight) for m in self.members.values()))


@functools.lru_cache(maxsize=256)
def _interned(weights: frozenset[tuple[str, int]]) -> frozenset[tuple[str, int]]:
    """One object for equal sets, which a cache then compares in constant time."""
    return weights


@dataclass(frozen=True)
class World:
    ports: Mapping[str, NeutronPort]
    """A deleted port is absent."""
    hosts: Mapping[str, Host]
    monitors: Mapping[str, Roster] = field(default_factory=dict)
    addressing: Mapping[str, Addressing] = field(default_factory=dict)
    """Only of the ports that have a contract which isolates."""

    def host(self, name: str) -> Host:
        return self.hosts.get(name, Host())

    def node(self, name: str) -> Node:
        return Node(name, self.host(name).address)

    def digest(self, port_ids: Iterable[str]) -> str:
        """A value that changes with anything known of these ports or their hosts."""
        ports = [self.ports.get(port_id) for port_id in sorted(set(port_ids))]
        names = [name for p in ports if p for name in (p.host, *p.standby) if name]
        return fingerprint(ports, [self.host(name) for name in names])


def fingerprint(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()


def active_binding(bindings: Iterable[Binding]) -> Binding:
    return next((binding for binding in bindings if binding.active), Binding(""))


def place(
    device_owner: str,
    bindings: Sequence[Binding],
    obstacle_to: Callable[[str, Binding], str],
) -> tuple[str | None, tuple[str, ...], str]:
    """A port's host, its standby hosts, and the obstacle to serving it."""
    active = active_binding(bindings)
    obstacle = _UNSERVED_OWNERS.get(device_owner) or obstacle_to(device_owner, active)
    if obstacle:
        return None, (), obstacle
    # ML2 unbinds a port for a moment whenever its profile changes, and frames flow
    # on meanwhile, so a host without a VIF type still has the port. After a
    # failure it may have it too, and so stays on standby.
    failed = active.vif_type == portbindings.VIF_TYPE_BINDING_FAILED
    host = None if failed else active.host or None
    named = {name for b in bindings for name in (b.host, b.migrating_to) if name}
    return host, tuple(sorted(name for name in named if name != host)), ""


def mismatch(terms: Terms, source: NeutronPort, destination: NeutronPort) -> str:
    """Why this destination cannot take these frames from this source, if so."""
    if terms.action is Action.REDIRECT and destination.mtu < source.mtu:
        return (
            f"The destination's network has an MTU of {destination.mtu} and the "
            f"source's has {source.mtu}, so a redirect would lose large frames. "
            "Use a destination on a network with a larger MTU."
        )
    if terms.delivery is Delivery.PLAIN and destination.in_trunk:
        return (
            "The destination is the parent or a subport of a trunk, whose bridge "
            "would drop the copies. Use mac-rewrite delivery, or a port outside any "
            "trunk."
        )
    if terms.snaplen and destination.in_trunk:
        return (
            "The destination is the parent or a subport of a trunk, to which copies "
            "cannot be cut. Unset snaplen, or use a port outside any trunk."
        )
    if terms.delivery is Delivery.VLAN and destination.in_trunk:
        return (
            "The destination is the parent or a subport of a trunk, whose VLAN "
            "tags would collide with those of vlan delivery. Use a port outside "
            "any trunk."
        )
    return ""
