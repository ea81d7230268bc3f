"""Find, wait for and end the lab's processes, from any process on the machine."""

import contextlib
import dataclasses
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path

from flowtap.lab.errors import LabError


def patience() -> float:
    """Seconds to wait for anything before calling it a failure."""
    text = os.environ.get("FLOWTAP_LAB_TIMEOUT", "300")
    if not text.isdecimal():
        raise LabError(f"FLOWTAP_LAB_TIMEOUT must be whole seconds, not {text!r}")
    return int(text)


def holds_within(seconds: float, condition: Callable[[], object]) -> bool:
    deadline = time.monotonic() + seconds
    pause = 0.005
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
        pause = min(pause * 2, 0.3)
    return True


def wait_for(what: str, condition: Callable[[], object]) -> None:
    if not holds_within(patience(), condition):
        raise LabError(f"waited {patience()} s for {what}")


def _birth(pid: int) -> str | None:
    """When a living process started, which tells it from a later one with its id."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    state, threads, start_time = fields[0], fields[17], fields[19]
    # A killed process keeps its sockets and locks until its last thread ends.
    return None if state in "ZX" and int(threads) <= 1 else start_time


@dataclasses.dataclass(frozen=True)
class Record:
    """A file that names one process, the leader of its own group."""

    path: Path

    def write(self, pid: int) -> None:
        self.path.write_text(f"{pid} {_birth(pid)}\n")

    @property
    def pid(self) -> int | None:
        """The process's id while it lives."""
        try:
            pid, birth = self.path.read_text().split()
        except (FileNotFoundError, ValueError):
            return None
        return int(pid) if _birth(int(pid)) == birth else None

    def end(self, grace: float) -> None:
        """Ask the process to stop; after ``grace`` seconds kill its whole group."""
        pid = self.pid
        if pid is None:
            return
        if grace:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
            holds_within(grace, lambda: self.pid is None)
        kill_all(lambda other: os.getpgid(other) == pid)


def kill_members(kind: str, namespace: Path) -> None:
    """Kill every process in a namespace, except the caller."""
    # While it is open, the kernel cannot give its inode number to another one.
    with namespace.open("rb") as held:
        identity = os.fstat(held.fileno())
        kill_all(
            lambda pid: os.path.samestat(identity, os.stat(f"/proc/{pid}/ns/{kind}"))
        )


def kill_all(chosen: Callable[[int], bool]) -> None:
    """Kill every process whose id is chosen, except the caller."""
    killed: dict[int, str] = {}

    def none_left() -> bool:
        for pid in (int(name) for name in os.listdir("/proc") if name.isdecimal()):
            with contextlib.suppress(OSError):
                if pid != os.getpid() and chosen(pid) and (birth := _birth(pid)):
                    os.kill(pid, signal.SIGKILL)
                    killed[pid] = birth
        return not any(_birth(pid) == birth for pid, birth in killed.items())

    wait_for("killed processes to end", none_left)
    # One of them may have forked just before it died.
    if killed:
        kill_all(chosen)
