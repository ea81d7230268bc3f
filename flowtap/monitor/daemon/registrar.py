"""What a member needs of whoever sends it frames: Neutron, or a node's flowtap-pods."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from keystoneauth1.adapter import Adapter

from flowtap.monitor.errors import MonitorError
from flowtap.monitor.host.wiring import Interface

Record = dict[str, Any]


class Monitor(NamedTuple):
    id: str
    inline: bool
    tagged: bool


class Member(NamedTuple):
    monitor_id: str
    id: str


class Unknown(MonitorError):
    """The member must register again."""


class Deleted(MonitorError):
    """The operator has deleted the member."""


class Rejected(MonitorError):
    """The registrar has understood the call, and will never accept it."""


class Registrar(Protocol):
    """Several threads call it at once."""

    #: For the operator's messages.
    name: str
    #: What the configuration asks for. Saved state is good only for the same.
    seat: Sequence[str | None]
    #: Whether `register` makes the interface, which can then also be taken away.
    gives_interface: bool
    poll_interval: float
    #: 0 if it takes no links.
    link_interval: float
    barbican: Adapter | None

    def interfaces(self) -> tuple[Interface, Interface]:
        """Where frames arrive, and where an inline member hands them back."""

    def find_monitor(self) -> Monitor: ...

    def register(self, monitor: Monitor) -> str:
        """Returns the member's id. It may be repeated."""

    def assignments(self, member: Member, version: str | None) -> Mapping[str, Any]:
        """As the API gives them. Raises `Unknown` or `Deleted`."""

    def report(self, member: Member, report: Mapping[str, Any]) -> None: ...

    def leave(self, member: Member) -> None:
        """The programs are about to stop, and no others take their place."""

    def post_alerts(self, member: Member, alerts: list[Record]) -> None:
        """Raises `Rejected` if one of them is not valid."""

    def post_links(self, member: Member, links: list[Record]) -> None:
        """Likewise."""

    def exchange_log_pages(self, member: Member, pages: list[Record]) -> list[Record]:
        """Answer searches of the logs, and return those that wait."""
