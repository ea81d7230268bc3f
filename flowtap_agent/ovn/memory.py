"""Keep the node's sources on disk, so that a new agent needs no server for its flows.

A file that a crash has damaged counts as missing. That opens no port: until the server
answers, a port that OVSDB shows as closed is held.
"""

import contextlib
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec
from oslo_log import log as logging

from flowtap.sync import Source

LOG = logging.getLogger(__name__)


class Memory:
    def __init__(self, state_path: Path) -> None:
        self._directory = state_path / "sources"
        self._directory.mkdir(mode=0o700, exist_ok=True)

    def read(self) -> Iterator[Source]:
        for path in self._directory.glob("*.json"):
            try:
                yield msgspec.json.decode(path.read_bytes(), type=Source)
            except (OSError, msgspec.DecodeError) as error:
                LOG.warning("Cannot read %s, and so will ask again: %s", path, error)
                path.unlink()

    def write(self, changes: Mapping[str, Source | None]) -> None:
        """A full disk must not hold up a contract."""
        for port_id, source in changes.items():
            path = self._directory / f"{port_id}.json"
            try:
                if source is None:
                    path.unlink(missing_ok=True)
                else:
                    path.write_bytes(msgspec.json.encode(source))
            except OSError as error:
                LOG.warning("Cannot write %s: %s", path, error)
                with contextlib.suppress(OSError):
                    path.unlink()

    def erase(self) -> None:
        shutil.rmtree(self._directory)
