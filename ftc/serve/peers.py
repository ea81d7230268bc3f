"""The other workers, through tooz: who resyncs a project, and who has it now."""

import contextlib
import hashlib
import os
import socket
import uuid
from collections.abc import Iterator
from pathlib import Path

from tooz import coordination, hashring

_GROUP = b"ftc-serve"


def default_url() -> str:
    directory = os.environ.get("STATE_DIRECTORY") or Path.home() / ".local/state/ftc"
    return f"file://{directory}"


class Peers:
    def __init__(self, url: str) -> None:
        self._name = f"{socket.gethostname()}-{uuid.uuid4().hex[:8]}"
        self._coordinator = coordination.get_coordinator(url, self._name.encode())
        self._coordinator.start(start_heart=True)
        self.members: frozenset[str] = frozenset()
        self.refresh()

    def refresh(self) -> bool:
        """Whether a worker has come or gone."""
        try:
            members = self._present()
        except coordination.GroupNotCreated:
            members = frozenset()
        if self._name not in members:  # At the start, or after a long silence.
            with contextlib.suppress(coordination.MemberAlreadyExist):
                self._coordinator.join_group_create(_GROUP)
            members = self._present() | {self._name}
        if members == self.members:
            return False
        self._ring = hashring.HashRing(members)
        self.members = members
        return True

    def is_mine(self, project: str) -> bool:
        return self._name in self._ring.get_nodes(project.encode())

    @contextlib.contextmanager
    def turn(self, project: str) -> Iterator[bool]:
        """Whether we got the project. Two at once would make each contract twice."""
        digest = hashlib.sha256(project.encode()).hexdigest()[:32]
        lock = self._coordinator.get_lock(f"ftc-project-{digest}".encode())
        held = bool(lock.acquire(blocking=False))
        try:
            yield held
        finally:
            if held:
                lock.release()

    def leave(self) -> None:
        self._coordinator.leave_group(_GROUP).get()

    def _present(self) -> frozenset[str]:
        members = self._coordinator.get_members(_GROUP).get()
        return frozenset(m.decode() if isinstance(m, bytes) else m for m in members)
