"""Keep the node's sources and books on disk, so that a new agent needs no server.

A file that a crash has damaged counts as missing. That opens no port: until the server
answers, a port that OVSDB shows as closed is held.
"""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

import msgspec
from oslo_log import log as logging

from flowtap.sync import Book, Source
from flowtap_agent.sync.state import Changes

LOG = logging.getLogger(__name__)


class Memory:
    def __init__(self, state_path: Path) -> None:
        self._directory = state_path / "sources"
        self._directory.mkdir(mode=0o700, exist_ok=True)

    def read(self) -> list[Source | Book]:
        found = list(self._files())
        ids = {each.id for each in found if isinstance(each, Book)}
        return [e for e in found if isinstance(e, Book) or e.book_ids <= ids]

    def _files(self) -> Iterator[Source | Book]:
        for path in self._directory.glob("*.json"):
            try:
                fields = msgspec.json.decode(path.read_bytes(), type=dict)
                if "sets" in fields:
                    yield msgspec.convert(fields, Book)
                else:
                    yield msgspec.convert(fields, Source)
            except (OSError, msgspec.DecodeError) as error:
                LOG.warning("Cannot read %s, and so will ask again: %s", path, error)
                path.unlink()

    def write(self, changes: Changes) -> None:
        """A full disk must not hold up a contract."""
        for id, new in changes.items():
            path = self._directory / f"{id}.json"
            try:
                if new is None:
                    path.unlink(missing_ok=True)
                else:
                    path.write_bytes(msgspec.json.encode(new))
            except OSError as error:
                LOG.warning("Cannot write %s: %s", path, error)
                with contextlib.suppress(OSError):
                    path.unlink()

    def erase(self) -> None:
        shutil.rmtree(self._directory)
