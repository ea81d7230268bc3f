"""How a source's node sends copies to a sensor outside the cloud."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from flowtap.model.remote import Encapsulation, Remote
from flowtap.sync import Source

# IPv4's header, and then UDP and VXLAN, GRE with a key, or GRE with a sequence number
# and ERSPAN II.
OVERHEAD = {
    Encapsulation.VXLAN: 20 + 8 + 8,
    Encapsulation.GRE: 20 + 8,
    Encapsulation.ERSPAN: 20 + 8 + 8,
}


@dataclass(frozen=True)
class Path:
    """From this node to a sensor's address."""

    mtu: int = 0
    alive: bool | None = None
    """Whether the next hop answers; None while it is too early to say."""
    obstacle: str = ""
    """Why nothing may be sent, for the tenant to read."""


@dataclass(frozen=True)
class Exits:
    """A node's ways out of the cloud."""

    ofports: Mapping[Encapsulation, int] = field(default_factory=dict)
    paths: Mapping[str, Path] = field(default_factory=dict)
    """By address."""


@dataclass(frozen=True)
class Exit:
    """The way to one sensor."""

    ofport: int
    remote: Remote
    room: int
    """For a frame of the source's, in bytes."""


def remotes(sources: Iterable[Source]) -> set[Remote]:
    return {Remote.parse(c.remote) for s in sources for c in s.channels if c.remote}
