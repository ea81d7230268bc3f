"""Give the server's name that a client asks for. The rest of TLS is not read."""

import hashlib
from collections.abc import Iterator
from typing import Final

from flowtap.model.rules import CONNECT
from flowtap.monitor.gate.protocols.findings import malformed
from flowtap.monitor.gate.protocols.proxy import Opening
from flowtap.monitor.gate.protocols.reader import Event, Reader
from flowtap.monitor.gate.protocols.requests import Operation, Request
from flowtap.monitor.gate.protocols.tls.hello import HANDSHAKE, Hellos

# With this for its random number, a server asks for a second hello.
_RETRY: Final = hashlib.sha256(b"HelloRetryRequest").digest()
_RANDOM_ENDS: Final = 43


class TlsSession(Reader):
    def __init__(self) -> None:
        self._opening = Opening()
        # None once the server has accepted a hello.
        self._hellos: Hellos | None = Hellos()
        self._names: list[Operation] = []
        self._answer = b""

    def size(self) -> int:
        return self._opening.size() + (self._hellos.size() if self._hellos else 0)

    def under_way(self) -> list[Request]:
        return [Request(self._names, tentative=True)]

    def feed(self, from_client: bool, data: bytes) -> Iterator[Event]:
        hellos = self._hellos
        if hellos is None:
            return
        if not from_client:
            self._hear(data)
            return
        hellos.feed(data if self._opening.is_past else self._opening.feed(data))
        while self._hellos is not None and (hello := hellos.next()) is not None:
            self._names.append(Operation(CONNECT, hello.name))
            if len(self._names) == 2:
                self._hellos = None
            if hello.name != self._names[0].target:
                raise malformed("a second ClientHello with another name")
            if len(self._names) == 1:
                yield Request(self._names)

    def _hear(self, data: bytes) -> None:
        answer = self._answer = self._answer + data[: _RANDOM_ENDS - len(self._answer)]
        is_hello = len(answer) == _RANDOM_ENDS and answer[0] == HANDSHAKE
        if is_hello and self._names and not answer.endswith(_RETRY):
            self._hellos = None
