"""Run Zeek on a pipe of frames, and read its answers.

A batch of frames ends with a mark, a frame without a tag, which no VM can send. Zeek
handles all events of a frame before it reads the next, so its answer to the mark says
that it has judged the batch. See ``gate.zeek``.
"""

import contextlib
import fcntl
import os
import socket
import struct
import subprocess
from collections.abc import Iterator, Sequence
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

from flowtap.monitor.gate.batch import Hold
from flowtap.monitor.gate.errors import GateError
from flowtap.monitor.gate.packet import Key
from flowtap.monitor.zeek import SCRIPTS

_PCAP_HEADER = struct.pack("=IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 1 << 18, 1)
_record = struct.Struct("=IIII").pack
_UNTAGGED = bytes(12) + b"\x88\xb6"
_MARK = _UNTAGGED + bytes(3)
_PIPE_BYTES = 1 << 20
_EXIT_SECONDS = 10


class Done(NamedTuple):
    """The oldest batch is judged."""

    at: float
    hold: Hold


class Report(NamedTuple):
    """Zeek read a request line, or a script drops a connection."""

    drop: bool
    vlan: int
    #: With the originator in the VM's place.
    key: Key
    #: The line's digest, or the script's reason.
    data: bytes


class Opaque(NamedTuple):
    """Zeek has no use for the rest of a connection that a `question` named."""

    vlan: int
    key: Key
    serial: int


def question(vlan: int, key: Key, serial: int) -> bytes:
    """A frame that asks whether a TCP connection is opaque. Only yes is answered."""
    _, _, own, own_port, peer, peer_port = key
    words = vlan, ip_address(own), own_port, ip_address(peer), peer_port
    return _UNTAGGED + " ".join(map(str, (*words, f"{serial:016x}"))).encode()


class Zeek:
    def __init__(self, program: str, scripts: Sequence[str], directory: Path) -> None:
        self.answers, theirs = os.pipe()
        argv = [program, "-C", "-r", "-", str(SCRIPTS / "gate.zeek"), *scripts]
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
            raise GateError(f"cannot run {program}: {error.strerror}") from None
        finally:
            os.close(theirs)
            os.close(reading)
        os.set_blocking(self.frames, False)
        os.set_blocking(self.answers, False)
        with contextlib.suppress(OSError):
            fcntl.fcntl(self.frames, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self.backlog = bytearray(_PCAP_HEADER)
        self._partial = b""

    def show(self, frames: list[bytes], now: float) -> None:
        seconds, micro = divmod(int(now * 1e6), 1_000_000)
        parts: list[bytes] = []
        for frame in (*frames, _MARK):
            parts += _record(seconds, micro, len(frame), len(frame)), frame
        self.backlog += b"".join(parts)
        self.flush()

    def flush(self) -> None:
        try:
            del self.backlog[: os.write(self.frames, self.backlog)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            raise self._died() from None

    def read(self) -> Iterator[Done | Report | Opaque]:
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

    def _died(self) -> GateError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        return GateError(f"Zeek ended with status {self._process.returncode}")

    def stop(self, gently: bool) -> None:
        """At the end of its input Zeek logs the connections that are still open."""
        os.close(self.frames)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS if gently else 0)
        self._process.kill()
        self._process.wait()
        os.close(self.answers)


def _parse(words: list[str]) -> Done | Report | Opaque:
    if words[0] == "done":
        return Done(float(words[1]), Hold(words[2]))
    kind, vlan, inner, protocol, client, client_port, server, server_port, data = words
    key = (
        *(int(inner), int(protocol)),
        *(_address(client), int(client_port), _address(server), int(server_port)),
    )
    if kind == "opaque":
        return Opaque(int(vlan), key, int(data, 16))
    return Report(kind == "drop", int(vlan), key, bytes.fromhex(data))


def _address(text: str) -> bytes:
    return socket.inet_pton(socket.AF_INET6 if ":" in text else socket.AF_INET, text)
