"""The shared memory in which one project's inspectors read its payloads."""

import fcntl
import mmap
import os
from collections import OrderedDict
from collections.abc import Callable

from flowtap.monitor.gate.inspectors.messages import SLOT_BYTES, SLOTS

# After this seal, only the mappings that exist can write.
_SEAL_FUTURE_WRITE = 0x10
_SEALS = (
    _SEAL_FUTURE_WRITE | fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL
)


class Payloads:
    def __init__(self) -> None:
        self.descriptor = os.memfd_create(
            "payloads", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING
        )
        os.ftruncate(self.descriptor, SLOTS * SLOT_BYTES)
        self._memory = mmap.mmap(self.descriptor, 0)
        fcntl.fcntl(self.descriptor, fcntl.F_ADD_SEALS, _SEALS)
        self._free = [slot * SLOT_BYTES for slot in range(SLOTS)]
        # These need no bound, since the flow cache counts them as held by the port.
        self._waiting: OrderedDict[Callable[[int, float], None], bytes] = OrderedDict()
        self._is_placing = False

    def place(
        self, data: bytes, then: Callable[[int, float], None], now: float
    ) -> None:
        """``then`` is told where they start, as soon as there is room."""
        assert len(data) <= SLOT_BYTES
        self._waiting[then] = data
        self._fill(now)

    def withdraw(self, then: Callable[[int, float], None]) -> None:
        self._waiting.pop(then, None)

    def release(self, start: int, now: float) -> None:
        self._free.append(start)
        self._fill(now)

    def _fill(self, now: float) -> None:
        if self._is_placing:
            return
        self._is_placing = True
        try:
            while self._free and self._waiting:
                start, (then, data) = (
                    self._free.pop(),
                    self._waiting.popitem(last=False),
                )
                self._memory[start : start + len(data)] = data
                then(start, now)
        finally:
            self._is_placing = False

    def close(self) -> None:
        """The mapping goes with the last connection that uses it."""
        os.close(self.descriptor)
