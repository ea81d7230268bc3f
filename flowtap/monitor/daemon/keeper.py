"""The process that systemd knows. It runs the daemon, and at SIGHUP its successor.

A keeper outlives upgrades, so later daemons must still understand its `Line`.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence

NAME = "flowtap-monitor"
FAILED = "the reload has failed, and the old daemon goes on"
#: With this status a daemon asks to be started afresh.
AGAIN = os.EX_TEMPFAIL

_VARIABLE = "FLOWTAP_MONITOR_KEEPER"
_FIRST, _SUCCESSOR = "first", "successor"
_TAKES_OVER, _DISMISSES = b"T", b"D"
_TICK_SECONDS = 0.05


class Line:
    """A daemon's connection to its keeper. It is killed if the keeper is."""

    def __init__(self, descriptor: int, is_successor: bool) -> None:
        self.is_successor = is_successor
        self._socket = socket.socket(fileno=descriptor)
        threading.Thread(target=self._follow, daemon=True).start()

    @classmethod
    def inherited(cls) -> "Line | None":
        if not (text := os.environ.pop(_VARIABLE, "")):
            return None
        descriptor, role = text.split()
        return cls(int(descriptor), role == _SUCCESSOR)

    def _follow(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.recv(1)
        os.kill(os.getpid(), signal.SIGKILL)

    def take_over(self) -> None:
        """From now on there is no way back: if this daemon ends, the service does."""
        self._socket.send(_TAKES_OVER)

    def dismiss_predecessor(self) -> None:
        self._socket.send(_DISMISSES)


class _Daemon(subprocess.Popen[bytes]):
    def __init__(self, argv: Sequence[str], role: str) -> None:
        self._line, theirs = socket.socketpair()
        self._line.setblocking(False)
        self._said = b""
        self._is_dismissed = False
        with theirs:
            variables = {**os.environ, _VARIABLE: f"{theirs.fileno()} {role}"}
            super().__init__(argv, env=variables, pass_fds=[theirs.fileno()])

    def has_said(self, word: bytes) -> bool:
        with contextlib.suppress(OSError):
            self._said += self._line.recv(16)
        return word in self._said

    def dismiss(self) -> None:
        if not self._is_dismissed:
            self._is_dismissed = True
            self.terminate()


def keep(argv: Sequence[str]) -> int:
    """``argv`` is our own command, which after an upgrade is the new release's."""
    signals: set[int] = set()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, _: signals.add(number))
    while (status := _run(argv, signals)) == AGAIN:
        if signals - {signal.SIGHUP}:
            return 0
    return status


def _run(argv: Sequence[str], signals: set[int]) -> int:
    """A daemon and its successors, until all have ended."""
    serving = _Daemon(argv, _FIRST)
    starting: _Daemon | None = None
    leaving: _Daemon | None = None
    while not signals - {signal.SIGHUP}:
        # Before we listen, so that none has ended with its words unheard.
        ended = [d for d in (serving, starting, leaving) if d and d.poll() is not None]
        if starting and starting.has_said(_TAKES_OVER):
            leaving, serving, starting = serving, starting, None
        if serving in ended:
            break
        if starting in ended:
            starting = None
            _complain(FAILED)
        if leaving in ended:
            leaving = None
        elif leaving and serving.has_said(_DISMISSES):
            leaving.dismiss()
        if signal.SIGHUP in signals and not (starting or leaving):
            signals.discard(signal.SIGHUP)
            try:
                starting = _Daemon(argv, _SUCCESSOR)
            except OSError as error:
                _complain(f"{error}; {FAILED}")
        time.sleep(_TICK_SECONDS)
    daemons = [each for each in (serving, starting, leaving) if each]
    for each in daemons:
        each.dismiss()
    for each in daemons:
        each.wait()
    status: int = serving.returncode
    # SIGTERM kills only a daemon that has not yet begun its work.
    return 0 if status == -signal.SIGTERM else 128 - status if status < 0 else status


def _complain(message: str) -> None:
    print(f"{NAME}: error: {message}", file=sys.stderr)
