"""The rules that a remote member must meet."""

from collections.abc import Collection
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network

from flowtap.model.contract import Delivery
from flowtap.model.monitor import Health, Mode
from flowtap.model.remote import Remote
from flowtap.model.rules import Network
from flowtap.server import errors
from flowtap.server.core.world import Roster

# This network, loopback, link-local, multicast, and the reserved ones with broadcast.
_NEVER = [
    IPv4Network(text)
    for text in ("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3")
]
# The same for every cause, so that the words do not tell where the nodes are.
_BARRED = (
    "is not one to which this cloud exports. Ask its operator which are, or to add it "
    "to export_networks."
)


@dataclass(frozen=True)
class Bounds:
    """Where copies may be sent."""

    allowed: Collection[Network]
    nodes: Collection[str]
    """Their tunnel addresses. A node would take a copy for a frame of the network whose
    number is the copy's key."""

    def admit(self, address: IPv4Address) -> bool:
        return (
            any(address in network for network in self.allowed)
            and not any(address in network for network in _NEVER)
            and str(address) not in self.nodes
        )


def health(remote: Remote, bounds: Bounds) -> tuple[Health, str]:
    """Whether a node can reach the sensor shows in the status of its contracts."""
    if bounds.admit(remote.address):
        return Health.UP, ""
    return Health.DOWN, f"The sensor's address {_BARRED}"


def check(roster: Roster, remote: Remote, bounds: Bounds) -> None:
    if roster.mode is not Mode.PASSIVE:
        raise errors.FlowTapInvalid(
            attribute="remote",
            reason="a sensor cannot hand frames back, so its monitor must be passive.",
        )
    if roster.delivery is Delivery.MAC_REWRITE:
        raise errors.FlowTapInvalid(
            attribute="remote",
            reason="a sensor has no MAC to which to address frames. Set the monitor's "
            "delivery to plain or vlan.",
        )
    if not bounds.admit(remote.address):
        raise errors.FlowTapInvalid(
            attribute="remote", reason=f"the address {remote.address} {_BARRED}"
        )


def check_alike(roster: Roster, is_remote: bool) -> None:
    if any(bool(member.remote) != is_remote for member in roster.members.values()):
        raise errors.FlowTapConflict(
            reason=f"The members of monitor {roster.id} must be all ports or all "
            "remote. Make a second monitor for the other kind."
        )
