"""The logs on disk: a directory for each project, rotated and bounded."""

import contextlib
import datetime
import os
import urllib.parse
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple


class Bounds(NamedTuple):
    """In bytes."""

    file: float
    project: float
    total: float


class Archive:
    def __init__(self, root: Path, bounds: Bounds) -> None:
        self._root = root
        self._projects, self._operator = root / "projects", root / "operator"
        for directory in (self._projects, self._operator):
            directory.mkdir(parents=True, exist_ok=True)
        self._bounds = bounds
        self._unpruned = 0
        self.prune()

    @staticmethod
    def directory(root: Path, project_id: str) -> Path:
        safe = urllib.parse.quote(project_id, safe="").replace(".", "%2E")
        return root / "projects" / (safe or "%")

    @staticmethod
    def file_name(log: str) -> str:
        return "eve.json" if log == "eve" else f"{log}.log"

    def path(self, project_id: str | None, log: str) -> Path:
        if project_id is None:
            return self._operator / self.file_name(log)
        return self.directory(self._root, project_id) / self.file_name(log)

    def written(self, lines: Mapping[Path, list[bytes]]) -> None:
        """Rotate and prune, after `append_all`."""
        for path, added in lines.items():
            self._unpruned += sum(map(len, added))
            if path.stat().st_size >= min(self._bounds.file, self._bounds.project / 2):
                now = datetime.datetime.now(datetime.UTC)
                path.rename(f"{path}.{now:%Y%m%dT%H%M%S.%f}")
        if self._unpruned >= min(self._bounds) / 2:
            self.prune()

    def prune(self) -> None:
        """A busy project loses its own oldest records, not those of a quiet one."""
        self._unpruned = 0
        files = {
            d: _oldest_last(d) for d in (self._operator, *self._projects.iterdir())
        }
        sizes = {d: sum(size for _, size in found) for d, found in files.items()}
        total = sum(sizes.values())
        while True:
            largest = max(sizes, key=sizes.__getitem__)
            if sizes[largest] <= self._bounds.project and total <= self._bounds.total:
                return
            path, size = files[largest].pop()
            path.unlink(missing_ok=True)
            sizes[largest] -= size
            total -= size


def _oldest_last(directory: Path) -> list[tuple[Path, int]]:
    found = []
    for path in directory.glob("*"):
        with contextlib.suppress(FileNotFoundError):
            if path.is_file():
                status = path.stat()
                live = path.suffix in (".log", ".json")
                found.append((live, status.st_mtime_ns, path, status.st_size))
    return [(path, size) for _, _, path, size in sorted(found, reverse=True)]


def append_all(lines: Mapping[Path, list[bytes]]) -> None:
    """All or nothing, so that a retry on a full disk repeats and tears no record."""
    sizes = {}
    try:
        for path, added in lines.items():
            path.parent.mkdir(exist_ok=True)
            with path.open("ab") as out:
                sizes[path] = out.tell()
                out.writelines(added)
    except OSError:
        for path, size in sizes.items():
            os.truncate(path, size)
        raise
