"""How a source's node reaches each destination, and how well."""

import ipaddress
from dataclasses import dataclass

from flowtap.model.contract import Status
from flowtap.model.sync import Channel, Readiness, Source
from flowtap_agent.pipeline import DIRECTIONS
from flowtap_agent.stages import Chain
from flowtap_agent.topology import SMALL_FRAME, Firewall, Port, Probe, Topology

_ETHERNET_HEADER = 14


@dataclass(frozen=True)
class Route:
    """At most one of `port` and `address` is set."""

    status: Status
    detail: str = ""
    port: Port | None = None
    address: str | None = None
    ready: bool = True
    """False while the destination's node cannot be expected to take frames yet."""
    warning: str = ""
    """Why large frames are lost, if they are."""

    @property
    def usable(self) -> bool:
        return self.status in (Status.ACTIVE, Status.BUILD)


def ends_here(channel: Channel, topology: Topology) -> bool:
    return channel.node is not None and channel.node.host == topology.settings.host


def probes(source: Source, address: str) -> tuple[Probe, Probe]:
    """A probe for the tunnel, and one as large as the source's largest frame."""
    return (address, SMALL_FRAME), (address, source.mtu + _ETHERNET_HEADER)


def find(source: Source, channel: Channel, topology: Topology, theirs: Chain) -> Route:
    """`theirs` is the chain on the destination's own port."""
    if channel.node is None:
        return Route(Status.DOWN, "The destination port is deleted or not bound.")
    if ends_here(channel, topology):
        return _local(source, channel, topology, theirs)
    return _remote(source, channel, channel.node.address, topology)


def _local(
    source: Source, channel: Channel, topology: Topology, theirs: Chain
) -> Route:
    port = topology.bridge.by_id.get(channel.port_id)
    if port is None:
        return Route(Status.DOWN, "The destination port is not plugged.")
    if not port.wired or port.held:
        return Route(Status.DOWN, "The destination port is down.")
    if topology.settings.firewall is Firewall.HYBRID and port.port_security:
        return Route(
            Status.ERROR,
            "The destination's node filters with iptables, which would drop the "
            "frames. Turn the destination's port security off.",
        )
    if port.patch and channel.vlan_id is not None:
        return Route(
            Status.ERROR, "The destination belongs to a trunk, so it cannot take tags."
        )
    if channel.vlan_id is not None and any(map(theirs.operators.redirects, DIRECTIONS)):
        # The operator's redirect drops tagged frames, and is not the project's to see.
        return Route(Status.ERROR, "The destination port cannot take tagged frames.")
    warning = ""
    if port.mtu is not None and port.mtu < source.mtu:
        warning = (
            f"Large frames are lost: the source's MTU is {source.mtu}, and the "
            f"destination's is {port.mtu}."
        )
    return Route(Status.ACTIVE, port=port, warning=warning)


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
