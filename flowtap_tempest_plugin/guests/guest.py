"""A guest's part in the scenario, whichever driver made it."""

import dataclasses
import importlib.resources
import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from flowtap_tempest_plugin.guests.interface import Shell

_PROBE = importlib.resources.files(__package__).joinpath("probe.py").read_text()


class Message(NamedTuple):
    protocol: str
    port: int
    word: str


class Packet(NamedTuple):
    protocol: str
    #: At the watched guest's end.
    port: int
    #: Of the message or the reply that it holds, if any.
    word: str | None
    vlan_id: int | None


@dataclasses.dataclass(frozen=True)
class Guest:
    """It takes one lasting role at a time: ``serve``, ``watch`` or ``relay``."""

    port_id: str
    mac: str
    address: str
    shell: Shell

    def serve(self, ports: Iterable[int]) -> None:
        self._probe("serve", list(ports))

    def watch(self, source: "Guest") -> None:
        self._probe("watch", self.mac, source.address)

    def relay(self, source: "Guest", forbidden: str) -> None:
        self._probe("relay", self.mac, source.address, forbidden)

    def stop(self) -> None:
        self._probe("ask", "stop")

    def send(
        self, server: "Guest", messages: Iterable[Message], patience: float
    ) -> list[str]:
        """The words that were answered, each within ``patience`` seconds."""
        return list(self._probe("send", server.address, list(messages), patience))

    def words(self) -> list[str]:
        """What a server has been sent since the last call."""
        return list(self._probe("ask", "seen"))

    def packets(self) -> list[Packet]:
        """What a watcher or a relay has got of its source since the last call."""
        return [Packet(**each) for each in self._probe("ask", "seen")]

    def _probe(self, verb: str, *arguments: Any) -> Any:
        command = ["python3", "-c", _PROBE, verb, json.dumps(arguments)]
        return json.loads(self.shell(command))
