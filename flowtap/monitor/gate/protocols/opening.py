"""A client's first bytes, without the header of the PROXY protocol."""

from flowtap.monitor.gate.protocols.http import proxy


class Opening:
    def __init__(self) -> None:
        self.is_past = False
        self._start = b""

    def feed(self, data: bytes) -> bytes:
        """What follows the header, or all if there is none."""
        data = self._start + data
        length = proxy.header_length(data)
        if length < 0:
            self._start = data
            return b""
        self._start, self.is_past = b"", True
        return data[length:]
