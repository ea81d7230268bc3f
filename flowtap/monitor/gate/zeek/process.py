"""Run Zeek on a pipe of frames, and read its answers.

A batch of frames ends with a mark. Zeek handles all events of a frame before it reads
the next, so its answer to the mark says that it has judged the batch. See
``gate.zeek``.
"""

import contextlib
import fcntl
import os
import select
import socket
import struct
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from flowtap.monitor.gate.errors import GateError
from flowtap.monitor.gate.inspectors.privileges import unprivileged
from flowtap.monitor.gate.wire.backlog import Hold
from flowtap.monitor.gate.wire.packet import Key
from flowtap.monitor.gate.wire.questions import MARK
from flowtap.monitor.zeek import SCRIPTS

_PCAP_HEADER = struct.pack("=IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 1 << 18, 1)
_record = struct.Struct("=IIII").pack
_PIPE_BYTES = 1 << 20
_EXIT_SECONDS = 10


class Done(NamedTuple):
    """The oldest batch is judged."""

    at: float
    hold: Hold
    takes_samples: bool


class Drop(NamedTuple):
    """A script drops a connection."""

    vlan: int
    #: With the originator in the VM's place.
    key: Key
    reason: str


class Opaque(NamedTuple):
    """Zeek has no use for the rest of a connection that the gate asked about."""

    vlan: int
    key: Key
    serial: int


class ZeekEnded(GateError):
    """It has ended, or must be ended."""


class Zeek:
    def __init__(self, program: str, scripts: Sequence[str], directory: Path) -> None:
        self.answers, theirs = os.pipe()
        argv = [*unprivileged(), program, "-C", "-r", "-", str(SCRIPTS / "gate.zeek")]
        argv += scripts or ["FlowTap::reads_copy=T", "FlowTap::bypass=T"]
        env = {"ZEEK_DNS_FAKE": "1", **os.environ, "FLOWTAP_ANSWERS": str(theirs)}
        reading, self.frames = os.pipe()
        try:
            # In its own group, so that a terminal's signals reach the gate alone.
            # It ends with its input.
            self._process = subprocess.Popen(
                argv,
                stdin=reading,
                cwd=directory,
                env=env,
                pass_fds=[theirs],
                process_group=0,
            )
        except OSError as error:
            raise GateError(f"cannot run {argv[0]}: {error.strerror}") from None
        finally:
            os.close(theirs)
            os.close(reading)
        os.set_blocking(self.frames, False)
        os.set_blocking(self.answers, False)
        with contextlib.suppress(OSError):
            fcntl.fcntl(self.frames, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self._unwritten = bytearray(_PCAP_HEADER)
        self._partial = b""

    def show(self, frames: list[tuple[float, bytes]], now: float) -> None:
        """Each frame comes with its time."""
        parts: list[bytes] = []
        for when, frame in (*frames, (now, MARK)):
            seconds, micro = divmod(int(when * 1e6), 1_000_000)
            parts += _record(seconds, micro, len(frame), len(frame)), frame
        self._unwritten += b"".join(parts)
        self.flush()

    def flush(self) -> None:
        """If Zeek has ended, `read` says so."""
        with contextlib.suppress(BlockingIOError, BrokenPipeError):
            while self._unwritten:
                del self._unwritten[: os.write(self.frames, self._unwritten)]

    def read(self) -> Iterator[Done | Drop | Opaque]:
        try:
            data = os.read(self.answers, 1 << 16)
        except BlockingIOError:
            return
        if not data:
            raise self._died()
        *lines, self._partial = (self._partial + data).split(b"\n")
        for line in lines:
            yield _parse(line.decode().split(" "))

    def check(self) -> None:
        """A child of Zeek's could keep the pipes open."""
        if self._process.poll() is not None:
            raise self._died()

    def _died(self) -> ZeekEnded:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        return ZeekEnded(f"Zeek ended with status {self._process.returncode}")

    def stop(self, gently: bool) -> None:
        """At the end of its input Zeek logs the connections that are still open."""
        if gently:
            self._finish_writing()
        os.close(self.frames)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS if gently else 0)
        self._process.kill()
        self._process.wait()
        os.close(self.answers)

    def _finish_writing(self) -> None:
        deadline = time.monotonic() + _EXIT_SECONDS
        with contextlib.suppress(ZeekEnded):
            while self._unwritten and (left := deadline - time.monotonic()) > 0:
                select.select([self.answers], [self.frames], [], left)
                list(self.read())
                self.flush()


def _parse(words: list[str]) -> Done | Drop | Opaque:
    if words[0] == "done":
        return Done(float(words[1]), Hold(words[2]), words[3] == "T")
    kind, vlan, inner, protocol, client, client_port, server, server_port, data = words
    key = (
        *(int(inner), int(protocol)),
        *(_address(client), int(client_port), _address(server), int(server_port)),
    )
    if kind == "opaque":
        return Opaque(int(vlan), key, int(data, 16))
    return Drop(int(vlan), key, bytes.fromhex(data).decode(errors="replace"))


def _address(text: str) -> bytes:
    return socket.inet_pton(socket.AF_INET6 if ":" in text else socket.AF_INET, text)
