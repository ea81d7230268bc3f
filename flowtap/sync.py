"""What the server and the agents tell each other.

A message only says that something changed; an agent pulls the state. The unit
of state is a `Source`, whose generation rises with every change to it and never
repeats.

The server casts to the hosts involved, on ``AGENT_TOPIC`` with ``server=host``:

``sources_changed(port_ids)``
    Fetch these sources again, and ask again about those ports that wait.

It casts to all hosts:

``projects_guarded(project_ids)``
    Since 1.2. Add these to what ``guarded`` gave.

``books_changed(book_ids)``
    Since 1.3. Whoever has one of these address books asks ``books`` again.

Agents call, on ``SERVER_TOPIC``:

``check_in(node, digest, idle, books, brief) -> dict[str, int] | None``
    Every few seconds. Records the `Node` as alive. Returns the generation of
    each source that involves it, or None if their `digest` is the one given.
    Since 1.2, a node with no source is ``idle``, and calls each `IDLE_SECONDS`.
    Since 1.3, ``books`` has the revisions in force there, and the answer is not None
    if one is out of date. With ``brief``, nothing is compared unless the node is new
    or back.
``books(known) -> list[Book]``
    Since 1.3. What has changed in these address books since the given revisions.
``guarded() -> list[str]``
    Since 1.2. The projects whose new ports must pass no frame before ``admit``.
``admit(host, port_ids) -> Admission``
    Since 1.2. As ``pull``, for ports that are being plugged.
``pull(host, port_ids) -> list[Source]``
    The sources that involve the host and have one of these ports as source or
    destination. A source that was asked for and is left out is gone.
``fetch(host, port_ids) -> list[Source]``
    Just these sources, as they are stored. That takes a third of the
    queries of ``pull``, which first makes sure that they follow Neutron's ports.
``report(host, reports)``
    `SourceReport`: what is in the host's switch. Replaces the host's earlier
    report of each source, unless that was of a later generation.
``count(host, readings)``
    `Reading`: the counters that moved.
``captured(chunks)``
    Since 1.3. `Chunk`: the next frames of captures.
``keep_leases(leases)``
    Since 1.3. `PortLeases`: replace those of some ports.
``sight(sightings)``
    Since 1.3. `Sighting`: what isolating contracts have allowed and denied.

An agent without a broker posts the same calls to `API_PATH`. It hears no cast, and so
is never ``idle``.

Dataclasses travel as `encode` gives them. Nodes are upgraded over days, so a new
field needs a default, and `decode` ignores the fields that it does not know.
"""

import enum
import hashlib
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from flowtap.model.contract import Direction, Status, Terms
from flowtap.model.monitor import MemberSelection, Mode
from flowtap.model.rules.leases import Lease

SERVER_TOPIC = "flowtap"
AGENT_TOPIC = "flowtap-agent"
API_PATH = "flowtap-agent-calls"
#: Under OVN, where Nova is told to plug a port that must pass no frame without FlowTap.
PARKING_BRIDGE = "br-flowtap-in"
#: Servers are upgraded first, and serve the last release's agents too.
VERSION = "1.3"
#: What the last release's agents accept, and so what ``sources_changed`` asks for.
OLDEST_AGENT = "1.0"
#: As often as Neutron's own agents report.
IDLE_SECONDS = 30

_T = TypeVar("_T")


@dataclass(frozen=True)
class Node:
    host: str
    address: str | None = None
    """Its tunnel endpoint; None if it has none or never checked in."""


class Readiness(enum.StrEnum):
    PENDING = "pending"
    """The destination's node has yet to answer for this port and VLAN id."""
    READY = "ready"
    UNUSABLE = "unusable"
    """The destination is deleted or unbound, or its node says that it is down."""


@dataclass(frozen=True)
class Channel:
    """The way from one source port to one destination port, and back."""

    number: int
    """Unique in the cloud, from `limits.CHANNEL_NUMBERS`."""
    port_id: str
    mac: str
    node: Node | None
    """Of the destination's active binding."""
    vlan_id: int | None
    readiness: Readiness
    return_port_id: str | None = None
    """The second arm of a monitor's member, on the same node."""
    remote: str | None = None
    """A sensor outside the cloud, as `flowtap.model.remote` reads it.

    The channel then has no node, and its ``port_id`` is the member's id. An older agent
    takes that for a deleted port, and sends nothing.
    """

    def is_judged_on(self, host: str) -> bool:
        """Whether that node's report has a finding for it."""
        return bool(self.remote or (self.node and self.node.host == host))


@dataclass(frozen=True)
class Contract:
    id: str
    number: int
    """From 1 to 2**32 - 1, fixed, and unique among existing contracts."""
    channel: int
    """The channel to use now.

    When a redirect is given another destination, it keeps its old channel for as
    long as the new one is pending, so that no frame is lost. 0 within a `Monitor`.
    """
    terms: Terms
    member_id: str | None = None
    """The member of its monitor to use whenever that is usable."""


@dataclass(frozen=True)
class Candidate:
    """A member that the source's node may use."""

    member_id: str
    channel: int
    weight: int


@dataclass(frozen=True)
class Monitor:
    """A source's contracts with one monitor: all the project's, or all the provider's.

    The server offers a few members. The source's node chooses among them by itself,
    so that it can fail over while the server is down.
    """

    id: str
    mode: Mode
    selection: MemberSelection
    candidates: tuple[Candidate, ...]
    """Never a drained member. There may be none."""
    contracts: tuple[Contract, ...] = ()
    """Those that are administratively up."""
    # Stored fingerprints are made of the others' text.
    has_rules: bool = field(default=True, repr=False)
    """Whether they may have, so that another member would reset open connections."""


@dataclass(frozen=True)
class Member:
    """That a port is a member's, so that its node must tell the member's health."""

    mode: Mode
    return_port_id: str | None = None


@dataclass(frozen=True)
class Subport:
    """A port whose frames have a tag, on the device of its trunk's parent."""

    port_id: str
    parent_id: str
    vlan_id: int


@dataclass(frozen=True)
class Isolation:
    """Connection rules for the switch to enforce.

    An offloaded redirect is also in its `Monitor`. An older agent sees only that, and
    leaves all rules to the monitor.
    """

    contract: Contract
    rules: str
    """As JSON, less what only a monitor needs."""
    book_id: str | None = None


@dataclass(frozen=True)
class Addressing:
    """Where an isolated port is in its network."""

    own: tuple[tuple[str, str], ...] = ()
    """The pairs of a MAC and an address or CIDR that it may send from."""
    subnets: tuple[str, ...] = ()
    routers: tuple[str, ...] = ()
    dhcp_servers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Book:
    """An address book, as `flowtap.model.rules.books` describes it."""

    id: str
    revision: int
    sets: Mapping[str, tuple[str, ...]]
    is_whole: bool = True
    """Otherwise it has only the sets that have changed."""


@dataclass(frozen=True)
class PortLeases:
    """What a port's resolvers have told it, for its next agent or node."""

    port_id: str
    provider: bool
    """A project chooses its own rules' resolvers, so the operator's have their own."""
    leases: tuple[Lease, ...]


@dataclass(frozen=True)
class Source:
    """A port that is watched, or is a member's.

    It involves the nodes that have it or a destination.
    """

    port_id: str
    generation: int
    mac: str
    mtu: int
    port_security: bool
    node: Node | None
    """Of its active binding."""
    standby: tuple[Node, ...]
    """The nodes that it is migrating to or from."""
    channels: tuple[Channel, ...]
    """A node that has only destinations is given only their channels.

    One that no contract uses stays until the source's node has reported a
    generation in which it was unused, since until then frames may enter it.
    """
    contracts: tuple[Contract, ...]
    """Those with a bare destination that are administratively up; none for a node
    of destinations only."""
    monitors: tuple[Monitor, ...] = ()
    """With the other contracts. None for a node of destinations only."""
    member: Member | None = None
    subports: tuple[Subport, ...] = ()
    """Its own subports, and those among itself and its destinations. Only under OVN,
    whose switches tell neither this nor the next."""
    disabled: tuple[str, ...] = ()
    """Those among itself and its destinations that are administratively down."""

    isolations: tuple[Isolation, ...] = ()
    """Those that are administratively up; none for a node of destinations only."""
    addressing: Addressing = Addressing()
    """Only with a contract that isolates."""
    lookups: Mapping[str, str] = field(default_factory=dict, hash=False)
    """By the id of each contract whose rules have DNS names, those rules as JSON."""
    leases: tuple[PortLeases, ...] = field(default=(), compare=False)
    """They change with no new generation."""
    captures: tuple[Contract, ...] = ()
    """As `contracts`. An older agent must not take them for copies to a channel."""

    @property
    def all_contracts(self) -> tuple[Contract, ...]:
        return (
            *self.contracts,
            *self.captures,
            *(contract for monitor in self.monitors for contract in monitor.contracts),
            *(i.contract for i in self.isolations if not i.contract.terms.offload),
        )

    @property
    def book_ids(self) -> set[str]:
        return {each.book_id for each in self.isolations if each.book_id}

    @property
    def is_closed(self) -> bool:
        return any(contract.terms.is_closed for contract in self.all_contracts)

    def is_on(self, host: str) -> bool:
        """Whether that node has the port, or is about to."""
        return any(node and node.host == host for node in (self.node, *self.standby))


@dataclass(frozen=True)
class Admission:
    sources: tuple[Source, ...]
    waiting: tuple[str, ...]
    """The ports that their project's policies have yet to judge."""


@dataclass(frozen=True)
class Finding:
    """How a contract or channel stands on one node."""

    number: int
    status: Status
    detail: str = ""
    """Shown to the tenant, so it names no host, underlay address or member."""
    using: tuple[int, ...] = ()
    """The channels that now get the frames of a contract with a monitor."""
    settling: bool = False
    """Some of its monitor's candidates are pending, or not yet probed."""


@dataclass(frozen=True)
class SourceReport:
    port_id: str
    generation: int
    contracts: tuple[Finding, ...]
    """One for each contract that the node was given."""
    channels: tuple[Finding, ...]
    """One for each channel that ends on the node, or leaves it for a sensor. ``ACTIVE``
    means ready.

    An ``ACTIVE`` channel with a detail loses the source's largest frames, which
    is a warning for a forward and an ``ERROR`` for a redirect. It says nothing of
    an inline member's probes, which each source's node makes for itself.
    """
    member: Finding | None = None
    """The health of `Source.member`, from the node of its active binding. ``BUILD``
    means not known yet. Its number is 0."""


class Outcome(enum.StrEnum):
    """What became of a frame that a contract matched."""

    DELIVERED = "delivered"
    NO_MONITOR = "no_monitor"
    """No usable destination: a lost copy, or a frame that a closed redirect held."""
    BYPASSED = "bypassed"
    """No usable destination, and an open redirect let the frame go on."""
    RATE_LIMIT = "rate_limit"
    VLAN_TAGGED = "vlan_tagged"
    """The guest's own VLAN tag, which a redirect cannot carry."""
    DENIED = "denied"
    LOGGED = "logged"
    """It would be denied, but the rules are in audit mode."""


@dataclass(frozen=True)
class Reading:
    """One counter of a switch. A value below the last one means it began anew."""

    contract_id: str
    direction: Direction
    outcome: Outcome
    packets: int
    bytes: int


class Offence(enum.StrEnum):
    """Each is the ``rule`` of its alerts."""

    CONNECTION = "connection"
    DISCOVERY = "discovery"
    SPOOFING = "spoofing"
    LOOKUP = "lookup"


@dataclass(frozen=True)
class Sighting:
    """Like frames at an isolated port. The source is the client, or whoever asked.

    One without a ``protocol`` stands for the offences that were only counted.
    """

    contract_id: str
    offence: Offence | None = None
    protocol: str = ""
    src_ip: str | None = None
    dst_ip: str | None = None
    dst_port: int | None = None
    is_outbound: bool = False
    is_answered: bool = False
    has_alert: bool = True
    """False for an offence that is left to the count of the others."""
    count: int = 0
    """Of frames where they are blocked, and otherwise of connections."""
    name: str = ""
    """What a refused lookup asked for."""


@dataclass(frozen=True)
class Chunk:
    contract_id: str
    blocks: str
    """Of pcapng, in base 64."""
    frames: int
    dropped: int
    """Since the last chunk."""


def digest(generations: Mapping[str, int]) -> str:
    return hashlib.sha256(repr(sorted(generations.items())).encode()).hexdigest()


def encode(value: Any) -> Any:
    """Turn a message into JSON's types."""
    return msgspec.json.decode(msgspec.json.encode(value))


def decode(kind: type[_T], value: Any) -> _T:
    """The inverse of `encode`."""
    return typing.cast(_T, None if value is None else msgspec.convert(value, kind))
