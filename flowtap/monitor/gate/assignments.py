"""Read ``assignments.json`` whenever it is replaced."""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flowtap.model import rules

LOG = logging.getLogger(__name__)

#: Rules and addresses that are read in one call, unless a single port has more.
ITEMS = 8192


@dataclass(frozen=True)
class Assignment:
    vlan_id: int
    port_id: str
    project_id: str
    digest: str
    rules: tuple[rules.Rules, ...]

    @property
    def name(self) -> str:
        """For the judge. A port has a second tag if its provider inspects it too."""
        return f"{self.vlan_id} {self.project_id} {self.port_id}"


class AssignmentsFile:
    """What cannot be read changes nothing: a port keeps its rules, or stays shut."""

    def __init__(
        self, path: Path, serves: Callable[[int], bool] = lambda _: True
    ) -> None:
        self._path = path
        self._serves = serves
        self._stamp: tuple[int, int, int] | None = None
        self._known: dict[int, tuple[object, Assignment]] = {}
        # Entries that are still to be read, with their sizes. The smallest is last.
        self._unread: list[tuple[int, Any]] = []

    def changed(self) -> dict[int, Assignment] | None:
        """The assignments by tag, if there is a new file or more of one was read."""
        entries = self._entries()
        if entries is not None:
            self._start(entries)
        elif not self._unread:
            return None
        done = 0
        while self._unread and (not done or done + self._unread[-1][0] <= ITEMS):
            size, entry = self._unread.pop()
            done += size
            try:
                if found := self._read(entry):
                    self._known[found.vlan_id] = entry, found
            except (TypeError, KeyError) as error:
                LOG.error("%s has a malformed assignment: %r", self._path, error)
        return {tag: assignment for tag, (_, assignment) in self._known.items()}

    def _entries(self) -> list[Any] | None:
        try:
            status = self._path.stat()
            stamp = status.st_ino, status.st_mtime_ns, status.st_size
            if stamp == self._stamp:
                return None
            self._stamp = stamp
            return list(json.loads(self._path.read_bytes())["assignments"])
        except FileNotFoundError:
            return None
        except (OSError, ValueError, TypeError, KeyError) as error:
            LOG.error("%s has no list of assignments: %r", self._path, error)
            return None

    def _start(self, entries: list[Any]) -> None:
        """A port that keeps its tag has its old rules until the new ones are read."""
        known, unread = {}, []
        for entry in entries:
            try:
                tag = entry["vlan_id"]
                if isinstance(tag, int) and not self._serves(tag):
                    continue
                old = self._known.get(tag)
                whose = entry["port_id"], entry["project_id"]
                if old and (old[1].port_id, old[1].project_id) == whose:
                    known[old[1].vlan_id] = old
                if not old or old[0] != entry:
                    unread.append((_size(entry.get("rules")), entry))
            except (TypeError, KeyError) as error:
                LOG.error("%s has a malformed assignment: %r", self._path, error)
        self._known = known
        self._unread = sorted(unread, key=lambda pair: -pair[0])

    def _read(self, entry: Any) -> Assignment | None:
        tag, port_id, project_id = (
            entry["vlan_id"],
            entry["port_id"],
            entry["project_id"],
        )
        if not isinstance(tag, int) or not 0 < tag < 4095:
            LOG.error("port %s has no tag; an inline monitor needs one", port_id)
            return None
        try:
            parsed = tuple(map(rules.parse, entry.get("rules") or ()))
        except rules.RulesError as error:
            LOG.error("the rules of port %s are not loaded: %s", port_id, error)
            return None
        return Assignment(tag, port_id, project_id, entry["digest"], parsed)


def _size(documents: Any) -> int:
    """About how many rules and addresses there are, whatever their shape."""
    size = 1
    for document in documents if isinstance(documents, list) else ():
        for part in document.values() if isinstance(document, dict) else ():
            lists = part.values() if isinstance(part, dict) else [part]
            size += sum(len(one) + 1 for one in lists if isinstance(one, list))
    return size
