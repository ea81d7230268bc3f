"""What Zeek is yet to see of one project, and what waits for its word."""

import enum
from collections import deque
from collections.abc import Callable
from typing import Final

#: Zeek is given about so much at a time.
BATCH_ITEMS: Final = 128
BATCH_BYTES: Final = 64 << 10
_ITEM_BYTES: Final = 128

#: Called with the time, once Zeek has judged the frames before it.
Action = Callable[[float], None]


class Hold(enum.Enum):
    """What waits for Zeek. If anything, so does a port without rules."""

    #: It reads a copy, and misses frames if it falls too far behind.
    NOTHING = "nothing"
    #: What HTTP clients send under request rules.
    REQUESTS = "requests"
    #: All that request rules govern.
    JUDGED = "judged"
    EVERYTHING = "everything"


class Batch:
    def __init__(self) -> None:
        self.frames: list[tuple[float, bytes]] = []
        self.actions: list[Action] = []


class Backlog:
    def __init__(self, hold: Hold) -> None:
        self.hold = hold
        #: The bytes of a copy that may wait.
        self.room = 0
        #: Frames that Zeek will not see.
        self.missed = 0
        self._items: deque[tuple[float, bytes] | Action] = deque()
        self._bytes = 0

    def __bool__(self) -> bool:
        return bool(self._items)

    @property
    def is_full(self) -> bool:
        """The project must wait, since Zeek may miss nothing."""
        return self.hold is not Hold.NOTHING and (
            len(self._items) >= BATCH_ITEMS or self._bytes >= BATCH_BYTES
        )

    def show(self, frame: bytes, now: float) -> None:
        if self.hold is Hold.NOTHING and self._bytes > self.room:
            self.missed += 1
            return
        self._items.append((now, frame))
        self._bytes += len(frame) + _ITEM_BYTES

    def then(self, action: Action) -> None:
        self._items.append(action)

    def take(self) -> Batch:
        batch, left = Batch(), self._bytes - BATCH_BYTES
        while self._items:
            item = self._items[0]
            if not isinstance(item, tuple):
                batch.actions.append(item)
            elif self._bytes > left and len(batch.frames) < BATCH_ITEMS:
                batch.frames.append(item)
                self._bytes -= len(item[1]) + _ITEM_BYTES
            else:
                break
            self._items.popleft()
        return batch
