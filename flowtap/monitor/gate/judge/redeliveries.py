"""Tell whether a delivery may justify a request, without trusting its consumer.

An acknowledgement proves nothing: the consumer can see to it that the broker never
acts on it. So a message that has brought a token brings another only in place of one
that was returned unspent.
"""

from collections.abc import Hashable
from typing import Final

from flowtap.monitor.gate.protocols.budget import Meter

REMEMBERED: Final = 65536
RETURNED: Final = 16384
_DIGEST: Final = 8
_SECONDS_PER_SEARCH: Final = 9e-5


class Redeliveries:
    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        # Digests end to end, oldest first: small, and only redeliveries search it.
        self._given = bytearray()
        self._unspent: dict[bytes, int] = {}

    def grants(self, token: Hashable, redelivered: bool) -> bool:
        """``token`` is equal for all deliveries of one message under one rule."""
        digest = _digest(token)
        if redelivered and not self._take_unspent(digest):
            self._meter.work(_SECONDS_PER_SEARCH)
            if digest in self._given:
                return False
        self._given += digest
        del self._given[: -REMEMBERED * _DIGEST]
        return True

    def return_unspent(self, token: Hashable) -> None:
        digest = _digest(token)
        self._unspent[digest] = self._unspent.pop(digest, 0) + 1
        if len(self._unspent) > RETURNED:
            del self._unspent[next(iter(self._unspent))]

    def _take_unspent(self, digest: bytes) -> bool:
        count = self._unspent.pop(digest, 0)
        if count > 1:
            self._unspent[digest] = count - 1
        return count > 0


def _digest(token: Hashable) -> bytes:
    return hash(token).to_bytes(_DIGEST, signed=True)
