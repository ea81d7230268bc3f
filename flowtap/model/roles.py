"""Which contracts may stand together. The API and ftc's plans both ask here."""

from collections.abc import Container
from typing import NamedTuple


class Role(NamedTuple):
    """That a port is a contract's source, or else its destination.

    A port cannot have both roles. But the provider's contracts are hidden from the
    project, so they refuse it nothing that would let it discover or prevent them.
    """

    port_id: str
    provider: bool

    def may_be_source(self, destinations: Container["Role"]) -> bool:
        """The provider may watch a project's sensor. Nobody watches the provider's."""
        return self not in destinations and Role(self.port_id, True) not in destinations

    def may_be_destination(self, sources: Container["Role"]) -> bool:
        """A project may send to a port that only the provider watches."""
        return self not in sources and Role(self.port_id, False) not in sources


class Stage(NamedTuple):
    """A source's contracts to one destination must all have the same."""

    action: str
    order: int

    def disagreement(self, other: "Stage") -> str:
        """In words that follow "the contracts"."""
        return (
            f"must agree in action and order, but one is {self.action} at "
            f"{self.order} and another {other.action} at {other.order}"
        )


def may_use_monitor(project_id: str, owner_id: str | None, shared: bool | None) -> bool:
    return bool(shared) or project_id == owner_id
