"""Follow the one setting of a client that the gate's own answers must heed."""

from typing import Final

from flowtap.monitor.gate.protocols.http2.compression import FIRST_TABLE

_ENTRY: Final = 6
_HEADER_TABLE_SIZE: Final = b"\0\1"


class Settings:
    def __init__(self) -> None:
        self.table = FIRST_TABLE
        self._rest = b""

    def feed(self, piece: bytes, is_last: bool) -> None:
        data = self._rest + piece
        whole = len(data) - len(data) % _ENTRY
        for at in range(0, whole, _ENTRY):
            if data[at : at + 2] == _HEADER_TABLE_SIZE:
                self.table = int.from_bytes(data[at + 2 : at + _ENTRY], "big")
        self._rest = b"" if is_last else data[whole:]
