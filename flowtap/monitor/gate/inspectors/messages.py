"""What the gate and an inspector's process say to each other."""

import msgspec

from flowtap.monitor.gate.inspectors.base import Ends

SLOTS = 32
SLOT_BYTES = 128 << 10
#: No message is longer.
BYTES = 16 << 10


class Question(msgspec.Struct, array_like=True):
    """About a payload in the project's shared memory. Connection 0 asks nothing."""

    connection: int
    #: Only for a connection's first payload.
    ends: Ends | None
    from_client: bool
    start: int
    end: int
    #: Other connections, which have ended.
    closed: list[int]


class Answer(msgspec.Struct, array_like=True):
    """To each question in turn, and once before them, when the inspector is ready."""

    reason: str | None = None
    has_failed: bool = False
    wants_more: bool = True


encode = msgspec.msgpack.Encoder().encode
question = msgspec.msgpack.Decoder(Question).decode
answer = msgspec.msgpack.Decoder(Answer).decode
