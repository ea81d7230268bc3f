"""The frames that share one answer from Zeek."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from flowtap.monitor.gate.packet import NO_OFFLOAD, Packet

if TYPE_CHECKING:
    from flowtap.monitor.gate.connection import Connection


class Hold(enum.Enum):
    """Which frames of a port with rules wait for Zeek. Its scripts decide."""

    EVERYTHING = "everything"
    #: Those of connections with request rules.
    JUDGED = "judged"
    #: Of those, only what HTTP clients send.
    REQUESTS = "requests"


class Held(NamedTuple):
    frames: list[bytes]
    #: Whose frames they are, if Zeek can still stop them, and what they were made of.
    connection: "Connection | None" = None
    packet: Packet | None = None
    #: Request lines that Zeek must have read too.
    lines: Sequence[bytes] = ()


@dataclass
class Batch:
    """Frames to send are preceded by their offloads; those for Zeek are bare."""

    now: float
    shown: list[bytes] = field(default_factory=list)
    passed: list[bytes] = field(default_factory=list)
    held: list[Held] = field(default_factory=list)
    probes: list[bytes] = field(default_factory=list)
    #: The packet just taken, if those that follow it need no judging.
    opaque: "tuple[Connection, Packet] | None" = None

    def send(self, frames: list[bytes], wait: bool) -> None:
        if wait:
            self.held.append(Held(frames))
        else:
            self.passed += frames


def sendable(frames: list[bytes]) -> list[bytes]:
    """Frames that the gate made are complete."""
    return [NO_OFFLOAD + frame for frame in frames]
