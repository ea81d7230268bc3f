"""Everything that the server holds about one watched port."""

from collections.abc import Mapping
from dataclasses import dataclass

from flowtap.model.contract import Status, Terms
from flowtap.model.sync import Source, SourceReport


@dataclass(frozen=True)
class Contract:
    """What a user asked for."""

    id: str
    number: int
    dst_port_id: str
    terms: Terms
    admin_state_up: bool = True
    matches: int = 1


@dataclass(frozen=True)
class Progress:
    """How far a contract has come."""

    channel: int
    """The one in use, which is not its destination's while the old one is held."""
    redirecting: bool
    fingerprint: str
    """Of all that its nodes must confirm anew when it changes."""
    since: int
    """The generation that brought this fingerprint."""
    vlan_id: int | None
    status: Status
    status_detail: str


@dataclass(frozen=True)
class Channel:
    number: int
    dst_port_id: str
    provider: bool = False
    vlan_id: int | None = None
    host: str | None = None
    since: int | None = None
    """The generation that its node must answer for; None for the next one."""
    unused_since: int | None = None


@dataclass(frozen=True)
class Watch:
    port_id: str
    generation: int
    fingerprint: str
    """Of all that this generation stands for."""
    source: Source | None
    """What agents pull, less its contracts. None while there is no channel."""
    contracts: tuple[Contract, ...]
    progress: Mapping[str, Progress]
    """By contract id. A new contract has none."""
    channels: tuple[Channel, ...]
    reports: Mapping[str, SourceReport | None]
    """The last word of each host that is involved."""
