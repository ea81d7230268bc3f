"""Everything that the server holds about one port that is watched or a member's."""

from collections.abc import Mapping
from dataclasses import dataclass

from flowtap.model.contract import Action, Status, Terms
from flowtap.server.core.world import fingerprint
from flowtap.sync import Member, Monitor, Source, SourceReport


@dataclass(frozen=True)
class Rules:
    """Stands for a contract's rules, whose text only members read."""

    digest: str
    needs: tuple[str, ...]
    size: int = 0
    sets: str = ""
    """Changes with the sets of its book that a monitor needs."""

    @property
    def filled_digest(self) -> str:
        return fingerprint(self.digest, self.sets) if self.sets else self.digest


@dataclass(frozen=True)
class Contract:
    """What a user asked for."""

    id: str
    number: int
    dst_port_id: str | None
    terms: Terms
    admin_state_up: bool = True
    matches: int = 1
    project_id: str = ""
    monitor_id: str | None = None
    member_id: str | None = None
    rules: Rules | None = None


@dataclass(frozen=True)
class Progress:
    """How far a contract has come."""

    channel: int
    """The one in use, which is not its destination's while the old one is held.
    0 while a monitor is in use."""
    redirecting: bool
    fingerprint: str
    """Of all that its nodes must confirm anew when it changes."""
    since: int
    """The generation that brought this fingerprint."""
    vlan_id: int | None
    status: Status
    status_detail: str
    monitor_id: str | None = None
    """The one in use, which likewise may be held."""
    former_monitor_id: str | None = None
    """One that it has left, until the source's node confirms that."""
    member_id: str | None = None
    """The member that the source's node is told to prefer."""
    established: bool = False
    """Whether it has been active at a monitor with this fingerprint."""


@dataclass(frozen=True)
class Assignment:
    """What a member is told of one source."""

    port_id: str
    vlan_id: int | None
    project_id: str
    mac_address: str
    ip_addresses: tuple[str, ...]
    rules: tuple[str, ...]
    """Their digests."""

    @property
    def digest(self) -> str:
        return fingerprint(*vars(self).values())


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
    member_id: str | None = None
    """This and the rest are for a channel to a member, and outlast the member."""
    return_port_id: str | None = None
    inline: bool = False
    gated: bool = False
    """Whether the member drops the frames of a tag that it has not loaded."""
    assignment: Assignment | None = None
    loaded: str | None = None
    """The digest that the daemon last reported. None if it never has, and empty if
    it has but no longer does."""

    @property
    def is_loaded(self) -> bool:
        return self.assignment is not None and self.loaded == self.assignment.digest

    @property
    def is_refused(self) -> bool:
        return bool(self.assignment and self.loaded == refusal(self.assignment.digest))


def refusal(digest: str) -> str:
    """`Channel.loaded` for an assignment that the member's engine cannot hold."""
    return fingerprint("refused", digest)


@dataclass(frozen=True)
class Demand:
    """What a source's contracts ask of one monitor: the project's or the provider's."""

    monitor_id: str
    provider: bool
    preferred: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    """The capabilities that their rules need; none without rules."""

    @property
    def key(self) -> tuple[str, bool]:
        return self.monitor_id, self.provider


@dataclass(frozen=True)
class Offer:
    monitor: Monitor
    """Less its contracts."""
    provider: bool
    demand: Demand | None
    """None if it is only held by contracts that are on their way elsewhere."""

    @property
    def key(self) -> tuple[str, bool]:
        return self.monitor.id, self.provider

    @property
    def has_rules(self) -> bool:
        """The contracts that are on their way elsewhere may have."""
        return self.demand is None or bool(self.demand.needs)


@dataclass(frozen=True)
class Watch:
    port_id: str
    generation: int
    fingerprint: str
    """Of all that this generation stands for."""
    source: Source | None
    """What agents pull, less contracts and monitors. None while there is nothing."""
    contracts: tuple[Contract, ...]
    progress: Mapping[str, Progress]
    """By contract id. A new contract has none."""
    channels: tuple[Channel, ...]
    reports: Mapping[str, SourceReport | None]
    """The last word of each host that is involved."""
    offers: tuple[Offer, ...] = ()
    member: Member | None = None

    @property
    def is_isolated(self) -> bool:
        return any(contract.terms.isolates for contract in self.contracts)

    @property
    def at_edge(self) -> set[tuple[object, ...]]:
        """Changes whenever its contracts have another effect on an edge."""
        return {
            (c.id, c.terms, c.rules and (c.rules.digest, self._is_active(c)))
            for c in self.contracts
            if c.admin_state_up and (c.terms.isolates or c.terms.action is Action.BLOCK)
        }

    def _is_active(self, contract: Contract) -> bool:
        return self.progress[contract.id].status is Status.ACTIVE

    @property
    def is_closed(self) -> bool:
        return any(c.admin_state_up and c.terms.is_closed for c in self.contracts)
