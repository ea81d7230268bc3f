"""What the daemon needs to know of an engine."""

import abc
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from flowtap import files
from flowtap.monitor.engines.connections import Connection
from flowtap.monitor.host.program import Pulse
from flowtap.monitor.host.steering import Lanes
from flowtap.monitor.host.wiring import Wiring
from flowtap.monitor.logs.tenures import Clue

Record = dict[str, Any]
#: The API's answer: ``version`` and ``assignments``.
Answer = Mapping[str, Any]


class Site(NamedTuple):
    """Where and how an engine runs."""

    #: The ``[engine]`` options.
    options: Any
    #: The berth's part of the daemon's state directory.
    state: Path
    inline: bool
    tagged: bool
    wiring: Wiring
    #: The descriptor of the file with the keys for TLS.
    keys: int

    @property
    def mtu(self) -> int:
        return self.wiring.mtu

    def device(self, lane: str) -> str:
        """The name of the engine's end of a lane."""
        return self.wiring.far_end(lane)


class Engine(abc.ABC):
    """`clue`, `connection` and `alert` run in the thread that sorts logs."""

    name: str
    #: Values of `flowtap.model.rules.Capability`.
    capabilities: Sequence[str] = ()
    #: The Linux capabilities that it keeps when it is isolated.
    privileges: Sequence[str] = ("net_raw", "net_admin", "ipc_lock")
    environment: dict[str, str] = {}
    #: The descriptors that it inherits.
    inherits: Sequence[int] = ()
    #: If so, it has hung when its count stands still while frames arrive.
    counts_every_frame = True
    #: The most frames that it reads between two counts, when it is overloaded.
    buffer_frames: int | None = None
    #: The lanes by which all frames leave it, if its own counts can be late.
    exits: Sequence[str] = ()
    #: The logs that it opens anew after `reopen`. It rotates the others itself.
    reopens: Sequence[str] = ()
    lanes = Lanes()

    def __init__(self, site: Site) -> None:
        self.site = site
        self.options = site.options
        #: Its working directory. It logs there, as JSON lines in ``*.log``.
        self.directory = site.state / self.name
        self.directory.mkdir(exist_ok=True)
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

    def clue(self, log: str, record: Record) -> Clue | None:
        """Where a record came from, if it says; and take out what is only for us."""
        return None

    def connection(self, log: str, record: Record) -> Connection | None:
        """The connection that a record is about, if it is to make a link."""
        return None

    def assign(self, answer: Answer) -> None:
        """Called before the first start and on each change, running or not."""
        self.assignments = answer["assignments"]

    def alert(self, log: str, record: Record) -> Record | None:
        """The record as an alert of the API, with ``ts``, if it is one."""
        return None

    def reopen(self, pid: int) -> None:  # noqa: B027
        """Logs of `reopens` have been renamed."""

    def ended(self) -> None:  # noqa: B027
        """A run's last process is gone."""

    def status(self) -> tuple[int, Any] | None:
        """When it last wrote its ``status.json``, and what."""
        path = self.directory / "status.json"
        status = files.load(path)
        return (path.stat().st_mtime_ns, status) if status else None

    def ruleless(self) -> list[Mapping[str, Any]]:
        """The assignments that ask for nothing to be enforced, as ``loaded``."""
        return [
            {key: assignment[key] for key in ("vlan_id", "port_id", "digest")}
            for assignment in self.assignments
            if not assignment["rules"]
        ]
