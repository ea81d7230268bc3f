"""What one evaluation may use, and the meter that holds it to that."""

import contextlib
import resource
import sys
import time
from dataclasses import dataclass

from ftc.errors import LimitError


@dataclass(frozen=True)
class Limits:
    # Processor time, so that a busy machine does not refuse a sound policy.
    seconds: float = 30
    # Beyond what the facts take.
    megabytes: int = 1024
    # In all derived tables together, and in any step of a join.
    rows: int = 5_000_000
    # In a string that a builtin makes.
    characters: int = 65_536
    # Of a recursion in which builtins make new values.
    rounds: int = 100_000
    # Rows of flowtap:tap.
    contracts: int = 500_000


class LimitMeter:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._deadline = time.thread_time() + limits.seconds
        self._ceiling = _resident_megabytes() + limits.megabytes
        self._work = 0
        self._rows = 0

    def spend(self, work: int) -> None:
        """Account for about this many rows handled. Cheap enough for inner loops."""
        self._work += work + 10
        if self._work < 2000:
            return
        self._work = 0
        if time.thread_time() > self._deadline:
            raise out_of_time(self.limits)
        if _resident_megabytes() > self._ceiling:
            raise out_of_memory(self.limits)

    def join(self, rows: int) -> None:
        """Refuse a join by its size, before any of it is built."""
        if rows > self.limits.rows:
            raise LimitError(
                f"a join would make {rows:,} rows, over the limit of "
                f"{self.limits.rows:,} rows",
                "make its tables share a variable",
            )

    def store(self, rows: int) -> None:
        self._rows += rows
        if self._rows > self.limits.rows:
            raise LimitError(
                f"the tables grew past the limit of {self.limits.rows:,} rows",
                "add conditions that narrow them",
            )


def out_of_time(limits: Limits) -> LimitError:
    return LimitError(
        f"evaluation passed the time limit of {limits.seconds:g} seconds",
        "narrow the joins and bound the recursion",
    )


def out_of_memory(limits: Limits) -> LimitError:
    return LimitError(
        f"evaluation passed the memory limit of {limits.megabytes:,} MB",
        "derive fewer or shorter rows",
    )


def _resident_megabytes() -> float:
    # The peak is a last resort, since a child process inherits its parent's.
    with (
        contextlib.suppress(FileNotFoundError),
        open("/proc/self/statm", "rb") as statm,
    ):
        return int(statm.read().split()[1]) * resource.getpagesize() / 2**20
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit
