"""Read ``assignments.json`` whenever it is replaced."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flowtap.model import rules

LOG = logging.getLogger(__name__)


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

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stamp: tuple[int, int, int] | None = None
        self._known: dict[int, tuple[object, Assignment]] = {}

    def changed(self) -> dict[int, Assignment] | None:
        """The assignments by tag, if there is a new file."""
        try:
            status = self._path.stat()
            stamp = status.st_ino, status.st_mtime_ns, status.st_size
            if stamp == self._stamp:
                return None
            self._stamp = stamp
            entries = list(json.loads(self._path.read_bytes())["assignments"])
        except FileNotFoundError:
            return None
        except (OSError, ValueError, TypeError, KeyError) as error:
            LOG.error("%s has no list of assignments: %r", self._path, error)
            return None
        known = {}
        for entry in entries:
            try:
                if found := self._read(entry):
                    known[found[1].vlan_id] = found
            except (TypeError, KeyError) as error:
                LOG.error("%s has a malformed assignment: %r", self._path, error)
        self._known = known
        return {tag: assignment for tag, (_, assignment) in known.items()}

    def _read(self, entry: Any) -> tuple[object, Assignment] | None:
        tag, port_id, project_id = (
            entry["vlan_id"],
            entry["port_id"],
            entry["project_id"],
        )
        if not isinstance(tag, int) or not 0 < tag < 4095:
            LOG.error("port %s has no tag; an inline monitor needs one", port_id)
            return None
        old = self._known.get(tag)
        if old and old[0] == entry:
            return old
        try:
            parsed = tuple(map(rules.parse, entry.get("rules") or ()))
        except rules.RulesError as error:
            LOG.error("the rules of port %s are not loaded: %s", port_id, error)
            same = old and (old[1].port_id, old[1].project_id) == (port_id, project_id)
            return old if same else None
        return entry, Assignment(tag, port_id, project_id, entry["digest"], parsed)
