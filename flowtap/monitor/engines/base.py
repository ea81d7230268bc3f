"""What the daemon needs to know of an engine."""

import abc
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from flowtap.monitor import commands
from flowtap.monitor.engines.connections import Connection
from flowtap.monitor.errors import MonitorError
from flowtap.monitor.steering import Lanes
from flowtap.monitor.tenures import Clue

Record = dict[str, Any]
#: The API's answer: ``version`` and ``assignments``.
Answer = Mapping[str, Any]


class Site(NamedTuple):
    """Where and how an engine runs."""

    #: The ``[engine]`` options.
    options: Any
    #: Its working directory. It logs there, as JSON lines in ``*.log``.
    directory: Path
    inline: bool
    tagged: bool
    mtu: int
    #: Gives the name of the engine's end of a lane.
    device: Callable[[str], str]


class Pulse(NamedTuple):
    #: Changes for as long as the engine lives.
    beat: object
    #: Running totals. ``packets`` includes ``drops``, which are never verdicts.
    packets: int
    drops: int
    #: As in a report: the assignments that the engine now enforces.
    loaded: Sequence[Mapping[str, Any]]
    #: And those whose rules are more than it can hold.
    refused: Sequence[Mapping[str, Any]] = ()


class Engine(abc.ABC):
    """`clue`, `connection` and `alert` run in the thread that sorts logs."""

    name: str
    #: Values of `flowtap.model.rules.Capability`.
    capabilities: Sequence[str] = ()
    environment: dict[str, str] = {}
    #: If so, it has hung when its count stands still while frames arrive.
    counts_every_frame = True
    #: The most frames that it reads between two counts, when it is overloaded.
    buffer_frames: int | None = None
    #: The logs that it opens anew after `reopen`. It rotates the others itself.
    reopens: Sequence[str] = ()
    lanes = Lanes()

    def __init__(self, site: Site) -> None:
        self.site = site
        self.options = site.options
        self.directory = site.directory
        self.program = commands.find(site.options.program or self.name)
        self.assignments: Sequence[Mapping[str, Any]] = ()

    def log_directories(self) -> list[Path]:
        """Its own, and those within that it logs to or once did."""
        return [self.directory]

    @abc.abstractmethod
    def prepare(self) -> list[str]:
        """Write the files for a new run, and return its command."""

    @abc.abstractmethod
    def pulse(self) -> Pulse | None:
        """Asked a few times a second. None if it does not answer, or not yet."""

    @abc.abstractmethod
    def clue(self, log: str, record: Record) -> Clue | None:
        """Where a record came from, if it says; and take out what is only for us."""

    @abc.abstractmethod
    def connection(self, log: str, record: Record) -> Connection | None:
        """The connection that a record is about, if it is to make a link."""

    def assign(self, answer: Answer) -> None:
        """Called before the first start and on each change, running or not."""
        self.assignments = answer["assignments"]

    def alert(self, log: str, record: Record) -> Record | None:
        """The record as an alert of the API, with ``ts``, if it is one."""
        return None

    def reopen(self, pid: int) -> None:  # noqa: B027
        """Logs of `reopens` have been renamed."""

    def ruleless(self) -> list[Mapping[str, Any]]:
        """The assignments that ask for nothing to be enforced, as ``loaded``."""
        return [
            {key: assignment[key] for key in ("vlan_id", "port_id", "digest")}
            for assignment in self.assignments
            if not assignment["rules"]
        ]


def require_file(name: str, option: str) -> None:
    if not Path(name).is_absolute():
        raise MonitorError(f"[engine] {option}: {name} must be an absolute path")
    if not Path(name).is_file():
        raise MonitorError(f"[engine] {option}: there is no file {name}")
