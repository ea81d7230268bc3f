"""The numbers by which the wire knows projects, and whose flows it may have missed."""

import hashlib
import time
from collections.abc import Callable

import numpy as np

from flowtap.edge.layout import EVERYBODY, NEVER, Array


class Projects:
    """The map has a hash of each id, so that numbers outlast the daemon as flows do."""

    def __init__(self, entries: Array) -> None:
        self._entries = entries
        names = entries["name"][:EVERYBODY].tolist()
        self._former = {name: number for number, name in enumerate(names) if name}
        self._free = [n for n in range(EVERYBODY - 1, 0, -1) if not names[n]]
        self._numbers: dict[str, int] = {}
        self.ids: dict[int, str] = {}
        self._owns: Callable[[str], bool] = lambda project_id: True
        #: Whether a project that is new here may have connections already.
        self.is_late = True

    def number(self, project_id: str) -> int:
        """Projects for which none is left share 0."""
        if number := self._numbers.get(project_id):
            return number
        name = int.from_bytes(
            hashlib.blake2b(project_id.encode(), digest_size=8).digest()
        )
        if not (number := self._former.pop(name, 0)):
            if not self._free:
                return 0
            number = self._free.pop()
            since = time.monotonic_ns() if self.is_late else 0
            self._entries[number] = name, 0, since, 0, 0
        self._numbers[project_id], self.ids[number] = number, project_id
        self._review(number)
        return number

    def divide(self, owns: Callable[[str], bool]) -> None:
        """Another shard's project comes here only after a failure, at any time."""
        self._owns = owns
        for number in self.ids:
            self._review(number)

    def _review(self, number: int) -> None:
        since = self._entries["since"]
        if not self._owns(self.ids[number]):
            since[number] = NEVER
        elif since[number] == NEVER:
            since[number] = time.monotonic_ns()

    def are_owned(self, numbers: Array) -> Array:
        found: Array = self._entries["since"][numbers] != NEVER
        return found

    def keep(self, in_use: Array) -> None:
        """Free the other numbers, once their flows have ended."""
        idle = (self._entries["name"] != 0) & (self._entries["flows"] == 0)
        idle[in_use] = False
        for number in np.flatnonzero(idle).tolist():
            self._former.pop(int(self._entries["name"][number]), None)
            self._numbers.pop(self.ids.pop(number, ""), None)
            self._entries["name"][number] = 0
            self._free.append(number)

    @property
    def flows(self) -> int:
        return int(self._entries["flows"][EVERYBODY])
