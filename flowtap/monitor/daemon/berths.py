"""The two berths for a member's programs, and the state that one daemon owns at a time.

A reload starts programs in the berth that the running ones do not use. Each berth has
its own directories, lanes and cgroups.
"""

import fcntl
from pathlib import Path
from typing import IO

from flowtap import files


def homes(state: Path) -> tuple[Path, Path]:
    """Of each berth."""
    return state, state / "second"


def in_use(state: Path) -> int:
    """Also by a daemon that has ended, since records may still wait there."""
    return 1 if files.load(state / "berth.json") else 0


def use(state: Path, berth: int) -> None:
    files.save(state / "berth.json", berth)


def open_lock(state: Path) -> IO[str]:
    state.mkdir(parents=True, exist_ok=True)
    return (state / "daemon.lock").open("w")


def acquire(lock: IO[str]) -> bool:
    """Whether the state is now ours, until the file is closed."""
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
