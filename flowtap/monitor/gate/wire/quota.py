"""Share the gate's memory among projects, and a project's among its ports."""

from typing import Final

# However many ports a project has, one of them may take this part of its share.
_PORTS: Final = 4
# This part of the bytes is for the kernel's sockets, and the rest for the readers.
_SOCKETS: Final = 4


class Quota:
    """Connections, the bytes that are kept for them, and those that are read."""

    def __init__(
        self, max_connections: int = 0, max_bytes: int = 0, max_streams: int = 0
    ) -> None:
        self.max_connections = max_connections
        self.max_bytes = max_bytes
        self.max_streams = max_streams
        self.connections = self.reader_bytes = self.streams = 0

    @property
    def socket_bytes(self) -> int:
        return self.max_bytes // _SOCKETS

    @property
    def is_overdrawn(self) -> bool:
        return self.reader_bytes > self.max_bytes - self.socket_bytes

    def has_room(self, for_stream: bool) -> bool:
        if for_stream and self.streams >= self.max_streams:
            return False
        return self.connections < self.max_connections

    def resize(self, whole: "Quota", parts: int) -> None:
        self.max_connections = max(whole.max_connections // parts, 1)
        self.max_streams = max(whole.max_streams // parts, 1)
        self.max_bytes = whole.max_bytes // parts

    def share_of_gate(self, gate: "Quota", projects: int) -> None:
        # A lone project leaves room for the next.
        self.resize(gate, max(projects, 2))

    def share_of_project(self, project: "Quota", ports: int) -> None:
        self.resize(project, min(ports, _PORTS))
