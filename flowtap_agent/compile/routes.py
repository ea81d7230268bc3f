"""How a source's node reaches each destination, and how well."""

import ipaddress
from dataclasses import dataclass, replace

from flowtap.model.contract import Delivery, Status, Terms
from flowtap.model.monitor import Mode
from flowtap.model.remote import Remote
from flowtap.sync import Channel, Readiness, Source
from flowtap_agent.compile.export import OVERHEAD, Exit, Exits, Path
from flowtap_agent.compile.pipeline import DIRECTIONS
from flowtap_agent.compile.stages import Chain
from flowtap_agent.compile.topology import (
    SMALL_FRAME,
    Firewall,
    Probe,
    SwitchPort,
    Topology,
)

_ETHERNET_HEADER, _TAG = 14, 4
# How Neutron names br-int's patches to a trunk's parent and to its subports.
_TRUNK_PATCHES = ("tpi-", "spi-")


@dataclass(frozen=True)
class Route:
    """At most one of `port`, `address` and `exit` is set."""

    status: Status
    detail: str = ""
    port: SwitchPort | None = None
    address: str | None = None
    ready: bool = True
    """False while the destination's node cannot be expected to take frames yet."""
    warning: str = ""
    """Why large frames are lost, if they are."""
    return_port: SwitchPort | None = None
    expected: bool = True
    """False unless the destination's node has said that it takes this channel."""
    alive: bool | None = True
    """Whether a member answers its probes; None while it is too early to say."""
    exit: Exit | None = None
    is_late: bool = False

    @property
    def usable(self) -> bool:
        return self.status in (Status.ACTIVE, Status.BUILD)

    @property
    def leads_somewhere(self) -> bool:
        return bool(self.port or self.address or self.exit)

    @property
    def arms(self) -> tuple[SwitchPort, ...]:
        """The local ports on which the destination may hand frames back."""
        return tuple(port for port in (self.port, self.return_port) if port)

    def worse(self, status: Status, detail: str) -> "Route":
        return replace(self, status=status, detail=detail)


def ends_here(channel: Channel, topology: Topology) -> bool:
    return channel.node is not None and channel.node.host == topology.settings.host


def largest_copy(source: Source, terms: Terms) -> int:
    """The switch cuts a frame before it adds the tag."""
    whole = source.mtu + _ETHERNET_HEADER
    return min(whole, terms.snaplen or whole) + _TAG * (terms.delivery is Delivery.VLAN)


def probes(source: Source, address: str) -> tuple[Probe, Probe]:
    """A probe for the tunnel, and one as large as the source's largest frame."""
    return (address, SMALL_FRAME), (address, source.mtu + _ETHERNET_HEADER)


def find(
    source: Source,
    channel: Channel,
    topology: Topology,
    theirs: Chain,
    mode: Mode | None = None,
) -> Route:
    """`theirs` is the chain on the destination's own port, and `mode` is that of its
    monitor if it is a member that this node may choose."""
    if channel.remote:
        return _outward(Remote.parse(channel.remote), topology.exits)
    if channel.node is None:
        return Route(Status.DOWN, "The destination port is deleted or not bound.")
    alive = topology.alive.get(channel.port_id)
    is_late = channel.port_id in topology.late
    if not ends_here(channel, topology):
        route = _remote(source, channel, channel.node.address, topology)
        if mode is None:
            return route
        expected = channel.readiness is Readiness.READY
        return replace(route, alive=alive, expected=expected, is_late=is_late)
    arms = (channel.port_id, channel.return_port_id)
    route = _local(arms, channel.vlan_id is not None, source.mtu, topology, theirs)
    if mode is not Mode.INLINE:
        return route
    # The server knows whether the member's daemon has heard of the tag.
    ready = channel.readiness is not Readiness.PENDING
    return replace(route, alive=alive, ready=ready, is_late=is_late)


def to_itself(source: Source, topology: Topology, own: Chain) -> Route | None:
    """How a member's port stands, whatever sources it has."""
    if source.member is None:
        return None
    inline = source.member.mode is Mode.INLINE
    arms = (source.port_id, source.member.return_port_id)
    route = _local(arms, inline, 0, topology, own)
    return replace(route, alive=topology.alive.get(source.port_id)) if inline else route


def _local(
    arms: tuple[str, str | None],
    tagged: bool,
    mtu: int,
    topology: Topology,
    theirs: Chain,
) -> Route:
    ports = []
    for role, port_id in zip(("destination", "return"), arms, strict=True):
        if port_id is None:
            continue
        port = topology.bridge.by_id.get(port_id)
        if port is None:
            return Route(Status.DOWN, f"The {role} port is not plugged.")
        if not port.wired or port.held:
            return Route(Status.DOWN, f"The {role} port is down.")
        if topology.settings.firewall is Firewall.HYBRID and port.port_security:
            return Route(
                Status.ERROR,
                "The destination's node filters with iptables, which would drop the "
                f"frames. Turn the {role} port's port security off.",
            )
        if port.patch and not port.name.startswith(_TRUNK_PATCHES):
            return Route(
                Status.ERROR,
                f"The {role} port is on a bridge of its own, which would drop the "
                "frames. The operator must turn os-vif's per_port_bridge off.",
            )
        if port.patch and tagged:
            detail = f"The {role} port belongs to a trunk, so it cannot take tags."
            return Route(Status.ERROR, detail)
        ports.append(port)
    if tagged and any(map(theirs.operators.intercepts, DIRECTIONS)):
        # The provider's redirect drops tagged frames, and the project must not learn
        # that it exists.
        return Route(Status.ERROR, "The destination port cannot take tagged frames.")
    warning = ""
    if (narrowest := min(port.mtu or mtu for port in ports)) < mtu:
        warning = (
            f"Large frames are lost: the source's MTU is {mtu}, and the "
            f"destination's is {narrowest}."
        )
    second = ports[1] if ports[1:] else None
    return Route(Status.ACTIVE, port=ports[0], return_port=second, warning=warning)


def _outward(remote: Remote, exits: Exits) -> Route:
    path = exits.paths.get(str(remote.address), Path())
    if path.obstacle:
        return Route(Status.ERROR, path.obstacle)
    if (ofport := exits.ofports.get(remote.encapsulation)) is None:
        return Route(
            Status.ERROR,
            f"The source's node cannot send {remote.encapsulation} to sensors. Use "
            "another kind, or ask the cloud's operator.",
        )
    room = path.mtu - OVERHEAD[remote.encapsulation]
    return Route(Status.ACTIVE, alive=path.alive, exit=Exit(ofport, remote, room))


def _remote(
    source: Source, channel: Channel, address: str | None, topology: Topology
) -> Route:
    ours = topology.settings.address
    if address is None and channel.readiness is Readiness.PENDING:
        return Route(Status.BUILD, "Waiting for the destination's node.", ready=False)
    if ours is None or address is None or topology.bridge.tunnel is None:
        return Route(
            Status.ERROR,
            "The destination is on another node, and one of the two has no tunnel "
            "endpoint. The operator must set [flowtap] local_ip.",
        )
    if ipaddress.ip_address(ours).version != ipaddress.ip_address(address).version:
        return Route(
            Status.ERROR,
            "The source's and destination's nodes have tunnel endpoints of different "
            "IP versions.",
        )
    small, large = (topology.crosses.get(probe) for probe in probes(source, address))
    if channel.readiness is Readiness.UNUSABLE:
        # The destination's own node says why.
        return Route(Status.DOWN, "The destination port is down.", address=address)
    if small is False:
        return Route(
            Status.DOWN,
            "The destination's node does not answer through the tunnel: it is down, "
            "or the underlay blocks FlowTap's UDP port.",
            address=address,
        )
    if channel.readiness is Readiness.PENDING:
        detail = "Waiting for the destination's node."
        return Route(Status.BUILD, detail, address=address, ready=False)
    if small is None or large is None:
        detail = "Probing the tunnel to the destination's node."
        return Route(Status.BUILD, detail, address=address)
    warning = (
        f"Large frames are lost: the source's MTU of {source.mtu} does not fit "
        "the underlay between the two nodes."
    )
    return Route(Status.ACTIVE, address=address, warning="" if large else warning)
