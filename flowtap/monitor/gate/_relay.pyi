from mmap import mmap

from flowtap.monitor.gate.ring import Cursor
from flowtap.monitor.gate.track import Track

def relay(
    tracks: dict[bytes, Track],
    inlet: tuple[int, mmap | bytearray, Cursor, memoryview],
    outlet: int,
    most: int,
) -> tuple[int, int, int, bool]:
    """Send on up to `most` frames, and stop at the first that is not sent.

    The inlet is a socket, its ring (empty if it has none), the cursor and a buffer.

    The unsent frame is left in the buffer. The result is its length or else 0, its tag,
    the tag's type, and whether it was taken and only the sending failed.
    """

def takes(tracks: dict[bytes, Track], tag: int, received: bytes) -> bool:
    """The step of `relay` that decides on one frame, and counts it."""
