"""Everything that one source's flows depend on, so that they can be reused."""

from dataclasses import dataclass

from flowtap.model.contract import Direction
from flowtap.sync import Source
from flowtap_agent.compile.isolation.ward import Ward
from flowtap_agent.compile.members import Choice
from flowtap_agent.compile.routes import Route
from flowtap_agent.compile.stages import Chain
from flowtap_agent.compile.topology import Firewall, Settings, SwitchPort


@dataclass(frozen=True)
class SourceView:
    """A source as this node sees it."""

    source: Source
    chain: Chain
    port: SwitchPort | None
    """The source's own, if it is plugged here."""
    routes: dict[int, Route]
    """By channel number."""
    choices: dict[int, Choice]
    """By contract number."""
    as_member: Route | None
    watched_destinations: dict[str, Chain]
    """The chains of local destinations that a provider contract watches."""
    settings: Settings
    tunnel: int | None
    uplink: SwitchPort | None
    mac_aging: int
    wards: dict[int, Ward]
    """By the number of each contract that isolates."""

    @property
    def shielded(self) -> bool:
        """Whether frames for the port must be taken from the bridge's switching."""
        return (
            self.port is not None
            and not self.settings.in_front
            and self.chain.intercepts(Direction.INGRESS)
        )

    @property
    def listens(self) -> bool:
        """Whether a contract wants frames that the bridge switches to the port."""
        return (
            self.port is not None
            and not self.settings.in_front
            and self.port.wired
            and bool(self.chain.towards(Direction.INGRESS))
        )

    @property
    def senders(self) -> set[str]:
        """The addresses of the other nodes from which its frames may come."""
        return {
            node.address
            for node in (self.source.node, *self.source.standby)
            if node and node.address and node.host != self.settings.host and self.tunnel
        }

    def filtered_by(self, firewall: Firewall) -> bool:
        # Neutron's agent may hear of a change before we do, or after.
        secured = self.source.port_security or bool(
            self.port and self.port.port_security
        )
        return secured and self.settings.firewall is firewall
