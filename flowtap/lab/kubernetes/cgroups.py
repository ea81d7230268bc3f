"""The cgroups of a lab's containers.

A container leaves the lab's IPC namespace, so ``down`` finds it by its cgroup.
"""

import contextlib
from pathlib import Path

from flowtap.lab import layout, processes

_MOUNT = Path("/sys/fs/cgroup")


def _top(files: layout.Layout) -> str:
    return f"flowtap-lab-{files.root.name}"


def _hierarchies() -> list[Path]:
    """One under cgroups v2, and several under v1."""
    lists = [*_MOUNT.glob("cgroup.procs")] or _MOUNT.glob("*/cgroup.procs")
    return sorted({path.parent.resolve() for path in lists})


def of_node(files: layout.Layout, name: str) -> str:
    return f"/{_top(files)}/{name}"


def create(files: layout.Layout, name: str) -> None:
    for hierarchy in _hierarchies():
        top = hierarchy / _top(files)
        (top / name).mkdir(parents=True, exist_ok=True)
        if (control := top / "cgroup.subtree_control").exists():
            offered = (top / "cgroup.controllers").read_text().split()
            control.write_text(" ".join(f"+{each}" for each in offered))


def remove(files: layout.Layout) -> None:
    """With their processes. Whatever starts containers must have ended."""
    top = f"/{_top(files)}/"
    tops = [path for each in _hierarchies() if (path := each / _top(files)).exists()]

    def are_gone() -> bool:
        for each in tops:
            for group in sorted(each.glob("**/"), reverse=True):
                with contextlib.suppress(
                    OSError
                ):  # Busy, until its processes are reaped.
                    group.rmdir()
        return not any(each.exists() for each in tops)

    if tops:
        processes.kill_all(lambda pid: top in Path(f"/proc/{pid}/cgroup").read_text())
        processes.wait_for("the containers' cgroups to be empty", are_gone)
