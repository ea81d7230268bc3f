"""Put one thread into another network namespace for a while."""

import contextlib
import ctypes
import os
from collections.abc import Iterator

_CLONE_NEWNET = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)


@contextlib.contextmanager
def entered(path: str | os.PathLike[str]) -> Iterator[None]:
    """A socket that is opened there stays there."""
    with open("/proc/thread-self/ns/net", "rb") as home, open(path, "rb") as there:
        try:
            _setns(there.fileno())
            yield
        finally:
            _setns(home.fileno())


def _setns(descriptor: int) -> None:
    # os.setns is new in Python 3.12.
    if _libc.setns(descriptor, _CLONE_NEWNET):
        code = ctypes.get_errno()
        raise OSError(code, f"setns: {os.strerror(code)}")
