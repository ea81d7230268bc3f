"""What the server asks of a back end."""

from collections.abc import Collection
from typing import Any, Protocol

import sqlalchemy as sa
from sqlalchemy.orm import Session

from flowtap.server.core.world import Host


class Driver(Protocol):
    #: The ML2 mechanism driver that binds its ports.
    mechanism: str
    #: Mechanism drivers that work beside it, and bind no port.
    companions: tuple[str, ...]
    #: What an operator does about `hosts_without_agent`, in words that follow "until".
    remedy: str
    #: Whether a node's switch has a port for each subport, and shows a disabled one.
    switch_shows_wiring: bool

    def obstacle(self, device_owner: str) -> str:
        """Why it cannot serve a port of this owner, or an empty string."""

    def node_name(self, bound_host: Any) -> Any:
        """SQL for the name that the agent on a binding's host goes by, or NULL.

        The database ignores case when ML2 binds a port, and a message queue does not.
        """

    def hosts(self, session: Session, names: Collection[str]) -> dict[str, Host]:
        """Those of these hosts that run the back end."""

    def hosts_without_agent(self, connection: sa.Connection) -> list[str]:
        """The back end's hosts that lack FlowTap. Our tables may not exist yet."""
