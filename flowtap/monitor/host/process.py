"""One run of the engine's processes."""

import contextlib
import fcntl
import logging
import os
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO

import psutil

from flowtap.model.alert import printable
from flowtap.monitor.errors import MonitorError
from flowtap.monitor.host.load import Usage

LOG = logging.getLogger(__name__)

_KILL_SECONDS = 30
# What unshare says, and then exits with 1, as it fails to pass on a SIGKILL.
_CHILD_WAS_KILLED = b"unshare: sigprocmask unblock failed"


class Run:
    """Its processes form a session, and hold a lock for a later daemon to find."""

    def __init__(
        self,
        argv: Sequence[str],
        directory: Path,
        environment: Mapping[str, str],
        lock: Path,
        inherits: Sequence[int],
        wrapped: bool,
    ) -> None:
        self._wrapped = wrapped
        self._killed = False
        self._words: deque[str] = deque(maxlen=12)
        with lock.open("w") as held:
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._child = subprocess.Popen(
                argv,
                cwd=directory,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[held.fileno(), *inherits],
                start_new_session=True,
                # An engine that outlives us must finish its logs, not die of a message.
                restore_signals=False,
            )
            held.write(str(self._child.pid))
        self._relay = threading.Thread(
            target=self._listen, args=[self._child.stdout], daemon=True
        )
        self._relay.start()

    def _listen(self, output: IO[bytes]) -> None:
        with output:
            while line := output.readline(4096):
                if line.startswith(_CHILD_WAS_KILLED):
                    self._killed = True
                elif text := printable(line.decode(errors="replace").strip(), 500):
                    self._words.append(text)
                    LOG.info("Engine: %s", text)

    @property
    def pid(self) -> int | None:
        """The engine's main process, which in namespaces is our child's child."""
        if not self._wrapped:
            return self._child.pid
        with contextlib.suppress(psutil.Error, IndexError):
            return psutil.Process(self._child.pid).children()[0].pid
        return None

    def usage(self) -> Usage:
        threads = {}
        with contextlib.suppress(psutil.Error):
            top = psutil.Process(self._child.pid)
            for process in (top, *top.children(recursive=True)):
                with contextlib.suppress(psutil.Error):
                    for thread in process.threads():
                        threads[thread.id] = thread.user_time + thread.system_time
        return Usage(time.monotonic(), threads)

    def ending(self) -> str | None:
        """How it ended, if it has."""
        if (status := self._child.poll()) is None:
            return None
        self._relay.join(0.5)
        status = -signal.SIGKILL if self._killed else status
        return f"was killed by signal {-status}" if status < 0 else f"exited ({status})"

    def last_words(self) -> str:
        self._relay.join(2)
        return "".join(f"\n  {line}" for line in list(self._words))

    def stop(self, grace: float) -> None:
        """Let the engine log its open connections, even if it had been stopped."""
        if self.ending() is None and (pid := self.pid):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
        _end_session(self._child.pid, grace)
        self._child.wait()


def end_leftovers(lock: Path, grace: float) -> None:
    """An engine is told to stop when its daemon dies, but may be slow or hung."""
    with lock.open("a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.seek(0)
            if not (session := file.read()).isdecimal():
                raise MonitorError(
                    f"an engine holds {lock}; end that process"
                ) from None
            _end_session(int(session), grace)


def _end_session(session: int, grace: float) -> None:
    def none_left_after(number: int) -> bool:
        members = _members(session)
        for member in members:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.send_signal(number)
        return not members

    if not (
        _wait(lambda: none_left_after(signal.SIGCONT), grace)
        or _wait(lambda: none_left_after(signal.SIGKILL), _KILL_SECONDS)
    ):
        raise MonitorError(f"the engine's processes (session {session}) will not end")


def _members(session: int) -> list[psutil.Process]:
    found = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(pid) == session:
                member = psutil.Process(pid)
                # Its other threads may still be writing.
                if member.status() != psutil.STATUS_ZOMBIE or member.num_threads() > 1:
                    found.append(member)
    return found


def _wait(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (held := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return held
