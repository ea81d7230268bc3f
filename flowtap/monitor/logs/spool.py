"""Read a directory of growing logs once, across rotations and restarts.

``NAME.log`` is being written. ``NAME@TIME.log`` has been rotated; its writer has
surely let go of it once there is a later file of that name.
"""

import logging
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from flowtap import files as stored

LOG = logging.getLogger(__name__)

_BATCH_BYTES = 2**20


class Batch(NamedTuple):
    log: str
    lines: list[bytes]
    more: bool


class _File(NamedTuple):
    log: str
    live: bool
    path: Path


class Spool:
    def __init__(self, directory: Path, positions: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self._positions_path = positions
        present = {str(file.path.stat().st_ino) for file in self._files()}
        saved = stored.load(positions) or {}
        self._positions: dict[str, int] = {i: saved[i] for i in present & set(saved)}
        self._closed: set[Path] = set()

    def _files(self) -> list[_File]:
        return sorted(
            _File(path.stem.partition("@")[0], "@" not in path.stem, path)
            for path in self.directory.glob("*.log")
        )

    def rotate(self, log: str, beyond: int = 0) -> bool:
        """Rename the log if it is that large."""
        path = self.directory / f"{log}.log"
        try:
            if large := path.stat().st_size >= beyond:
                path.rename(self.directory / f"{log}@{time.time():.6f}.log")
        except FileNotFoundError:
            return False
        return large

    def close_all(self) -> None:
        """Nothing is writing now. Make way, as the next writer may truncate."""
        for file in self._files():
            if file.live:
                self.rotate(file.log)
        self._closed = {file.path for file in self._files()}

    def batches(self, closed_only: bool = False) -> Iterator[Batch]:
        """Some new lines of each file. Asking for the next marks them as read."""
        files = self._files()
        behind: set[str] = set()
        for file, following in zip(files, [*files[1:], None], strict=False):
            closed = file.path in self._closed
            if file.log in behind or (closed_only and not closed):
                continue
            finished = closed or bool(following and following.log == file.log)
            try:
                with file.path.open("rb") as source:
                    status = os.fstat(source.fileno())
                    key = str(status.st_ino)
                    start = self._positions.get(key, 0)
                    source.seek(start if start <= status.st_size else 0)
                    lines = source.readlines(_BATCH_BYTES)
                    end = source.tell()
            except FileNotFoundError:  # Its writer has just rotated it.
                continue
            if lines and not finished and not lines[-1].endswith(b"\n"):
                end -= len(lines.pop())
            if lines:
                yield Batch(file.log, lines, more=end - start >= _BATCH_BYTES)
                self._positions[key] = end
                stored.save(self._positions_path, self._positions)
            if finished and end >= status.st_size:
                self._delete(file.path)
            elif finished:
                behind.add(file.log)

    def _delete(self, path: Path) -> None:
        # In this order, so that no crash leaves a position for a reused inode, or a
        # file without its position.
        done = path.rename(self.directory / ".read")
        self._positions.pop(str(done.stat().st_ino), None)
        self._closed.discard(path)
        try:
            stored.save(self._positions_path, self._positions)
        finally:
            done.unlink()

    def size(self) -> int:
        return sum(_size(file.path) for file in self._files())

    def bound(self, most: float) -> None:
        """Give up the oldest rotated files rather than fill the disk."""
        excess = self.size() - most
        rotated = [file.path for file in self._files() if not file.live]
        for path in sorted(rotated, key=lambda path: path.stem.partition("@")[2]):
            if excess > 0:
                LOG.error("Deleting %s unread: [logs] max_backlog_mb is reached", path)
                excess -= _size(path)
                self._delete(path)


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
