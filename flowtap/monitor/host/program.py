"""What the supervisor needs to know of a program."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol


class Pulse(NamedTuple):
    #: Changes for as long as the engine lives.
    beat: object
    #: Running totals. ``packets`` includes ``drops``, which are never verdicts.
    packets: int
    drops: int
    #: As in a report: the assignments that the engine now enforces.
    loaded: Sequence[Mapping[str, Any]]


class Program(Protocol):
    """`flowtap.monitor.engines.base.Engine` explains each of these."""

    name: str
    options: Any
    directory: Path
    privileges: Sequence[str]
    environment: dict[str, str]
    inherits: Sequence[int]
    counts_every_frame: bool

    def prepare(self) -> list[str]: ...

    def pulse(self) -> Pulse | None: ...

    def ended(self) -> None: ...
