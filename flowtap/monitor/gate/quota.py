"""Share the gate's memory among projects, and a project's among its ports."""

from dataclasses import dataclass

# However many ports a project has, one of them may take this part of its share.
_PORTS = 4


@dataclass
class Quota:
    """Connections, and the bytes that are kept for them."""

    max_connections: int = 0
    max_bytes: int = 0
    connections: int = 0
    bytes: int = 0

    def resize(self, whole: "Quota", parts: int) -> None:
        self.max_connections = max(whole.max_connections // parts, 1)
        self.max_bytes = whole.max_bytes // parts

    def share_of_gate(self, gate: "Quota", projects: int) -> None:
        # A lone project leaves room for the next.
        self.resize(gate, max(projects, 2))

    def share_of_project(self, project: "Quota", ports: int) -> None:
        self.resize(project, min(ports, _PORTS))
