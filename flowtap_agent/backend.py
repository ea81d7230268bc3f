"""What the enforcer asks of a back end: its ports, and what it keeps besides flows."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from flowtap.sync import Source
from flowtap_agent.compile.compiler import Program
from flowtap_agent.compile.topology import Bridge
from flowtap_agent.switch.connection import Switch


class Snapshot(NamedTuple):
    """A port that is not held in `bridge` has all of its contracts in `sources`."""

    bridge: Bridge
    sources: Mapping[str, Source]
    #: Replaced versions, whose frames may still be in flight.
    earlier: Sequence[Source]


class Backend(Protocol):
    """The enforcer calls `ports_changed` from any thread, and the rest in turn."""

    def ports_changed(self) -> None:
        """What was last read of the ports no longer holds."""

    def hold(self, switch: Switch) -> None:
        """Keep new ports silent while no contract is known yet."""

    def take_over(self, switch: Switch) -> None:
        """All flows are about to be replaced, whoever wrote them."""

    def read(self) -> Snapshot:
        """What to compile."""

    def before_flows(self, program: Program) -> None:
        """The last snapshot's flows are about to replace some of our own."""

    def after_flows(
        self, switch: Switch, program: Program, refused: Collection[object], anew: bool
    ) -> bool:
        """They are in, except for the `refused` sections, and `anew` if they replaced
        all. Return False if the ports have changed too much for the reports to hold.
        """

    def tend(self, program: Program) -> bool:
        """Do the recurring chores, and return whether a new snapshot is due."""
