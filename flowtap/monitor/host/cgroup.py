"""A control group for the engine, beneath the daemon's own, in version 2 or 1."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from flowtap.monitor.errors import MonitorError

# Short, since a throttled inline engine holds frames until the period ends.
_PERIOD_MICROSECONDS = 50_000
# In version 2, the group that the daemon moves itself and its keeper to.
_LEAF = "flowtap-daemon"


class Cgroup:
    def __init__(
        self,
        name: str,
        cores: float | None,
        memory: int | None,
        proc: Path = Path("/proc/self"),
    ) -> None:
        """Raises `MonitorError` unless every limit that was asked for is in force."""
        self.directories: list[Path] = []
        self._name = name
        self._events: Path | None = None
        limits = {"cpu": cores, "memory": memory}
        try:
            homes = {c: _own_group(c, proc) for c, limit in limits.items() if limit}
            if cores:
                self._limit_cpu(*homes["cpu"], round(cores * _PERIOD_MICROSECONDS))
            if memory:
                self._limit_memory(*homes["memory"], memory)
        except OSError as error:
            self.remove()
            raise MonitorError(
                f"cannot limit the engine, and will not run it unlimited: {error}; "
                "give the daemon a writable cgroup of its own (Delegate=yes under "
                "systemd), or set [engine] cpu_limit and memory_limit_mb to 0"
            ) from None

    def _limit_cpu(self, home: Path, unified: bool, quota: int) -> None:
        group = self._create(home, unified, "cpu")
        if unified:
            _set(group / "cpu.max", f"{quota} {_PERIOD_MICROSECONDS}")
        else:
            _set(group / "cpu.cfs_period_us", _PERIOD_MICROSECONDS)
            _set(group / "cpu.cfs_quota_us", quota)

    def _limit_memory(self, home: Path, unified: bool, limit: int) -> None:
        group = self._create(home, unified, "memory")
        _set(group / ("memory.max" if unified else "memory.limit_in_bytes"), limit)
        # An engine that swaps is worse than one that restarts.
        with contextlib.suppress(FileNotFoundError):
            _set(group / ("memory.swap.max" if unified else "memory.swappiness"), 0)
        self._events = group / ("memory.events" if unified else "memory.oom_control")

    def _create(self, home: Path, unified: bool, controller: str) -> Path:
        if unified:
            # A group that hands out controllers may hold no process itself.
            if not (leaf := home / _LEAF).exists():
                leaf.mkdir()
            _set(leaf / "cgroup.procs", os.getpid())
            if str(keeper := os.getppid()) in _words(home / "cgroup.procs"):
                _set(leaf / "cgroup.procs", keeper)
            _set(home / "cgroup.subtree_control", f"+{controller}")
        group = home / self._name
        if group not in self.directories:
            with contextlib.suppress(OSError):  # An earlier run's, with its limits.
                group.rmdir()
            group.mkdir()
            self.directories.append(group)
        return group

    def memory_kills(self) -> int:
        found = self._events and re.search(r"oom_kill (\d+)", self._events.read_text())
        return int(found[1]) if found else 0

    def remove(self) -> None:
        for group in self.directories:
            with contextlib.suppress(OSError):
                group.rmdir()


def _set(path: Path, value: object) -> None:
    try:
        descriptor = os.open(path, os.O_WRONLY)
        try:
            os.write(descriptor, str(value).encode())
        finally:
            os.close(descriptor)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def _own_group(controller: str, proc: Path) -> tuple[Path, bool]:
    """The daemon's group for that controller, and whether it is of version 2."""
    groups = {
        name: Path(path)
        for line in (proc / "cgroup").read_text().splitlines()
        for _, names, path in [line.split(":", 2)]
        for name in names.split(",")
    }
    unified = controller not in groups
    own = groups.get("" if unified else controller)
    for root, point in _mounts(proc, None if unified else controller):
        if own and own.is_relative_to(root):
            home = point / own.relative_to(root)
            home = home.parent if home.name == _LEAF else home
            if not (home / "cgroup.procs").exists():
                continue
            if not unified or controller in _words(home / "cgroup.controllers"):
                return home, unified
    raise OSError(f"the cgroup controller '{controller}' is not available here")


def _mounts(proc: Path, controller: str | None) -> Iterator[tuple[Path, Path]]:
    for line in (proc / "mountinfo").read_text().splitlines():
        fields = line.split()
        kind, options = fields[-3], fields[-1].split(",")
        if (kind == "cgroup" and controller in options) or (
            kind == "cgroup2" and controller is None
        ):
            yield Path(fields[3]), Path(fields[4])


def _words(path: Path) -> list[str]:
    return path.read_text().split()
