"""An operator's own inspectors, which fail or misbehave when they are told to."""

import os
import socket
import time


class Words:
    """Blocks its word, and obeys a few others."""

    def __init__(self, word):
        self._word = word.encode()

    def open(self, ends):
        return self._read

    def _read(self, from_client, payload):
        text = bytes(payload)
        if b"hang" in text:
            time.sleep(600)
        if b"slow" in text:
            time.sleep(0.05)
        if b"die" in text:
            os._exit(1)
        if b"escape" in text:
            return f"escapes: {[n for n, way in _WAYS.items() if _works(way, payload)]}"
        return f"saw {self._word.decode()}" if self._word in text else None


class LightWords(Words):
    is_light = True


def _overwrite(payload):
    payload[0] = 0


_WAYS = {
    "nothing": len,
    "a file": lambda _: os.close(os.open(__file__, os.O_RDONLY)),
    "a socket": lambda _: socket.socket().close(),
    "a signal": lambda _: os.kill(os.getpid(), 0),
    "the payload": _overwrite,
}


def _works(way, payload):
    try:
        way(payload)
    except (OSError, TypeError):
        return False
    return True
