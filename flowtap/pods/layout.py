"""The structures and constants of bpf/state.h, as Python sees them."""

import enum
import functools
import hashlib
import ipaddress
import socket
import struct
from typing import Final

#: A pod's id is the index of its inner device, and these give the other devices'.
OUTER, MEMBERS = 1 << 30, 1 << 29
TUNNEL, WIREGUARD = MEMBERS - 1, MEMBERS - 2
PODS = 1 << 23
STAGES, ADDRESSES, MATCHES = 8, 6, 256
TAG_BITS, SLOTS = 12, 64
ANYBODY, NOBODY = 0, 1
NOWHERE = bytes(16)
_MAPPED = bytes(10) + b"\xff\xff"

#: A pod that reaches itself by a service's address sees these as the client.
MIRRORS: Final = "169.254.70.84", "fd46:5400::1"


class Way(enum.IntEnum):
    OUT = 0
    IN = 1


class Deed(enum.IntEnum):
    JUDGE = 0
    COPY = 1
    REDIRECT = 2


class PeerKind(enum.IntEnum):
    HOST = 0
    LOCAL = 1
    REMOTE = 2
    MIRROR = 3


class Role(enum.IntFlag):
    GATEWAY = 1
    RESOLVER = 2
    BEHIND_RESOLVER = 4


class Question(enum.IntEnum):
    """The first two have a `Way` added."""

    ALLOWS = 0
    READS = 2
    KNOWS = 4
    PROBES = 5


class Sight(enum.IntEnum):
    LINKED = 0
    DENIED = 1
    AUDITED = 2
    HIDDEN = 3
    SPOOFED = 4
    FORGED = 5


COUNTERS: Final = (
    *(sight.name.lower() for sight in Sight),
    *("malformed", "closed", "copied", "redirected", "no_monitor", "untold"),
)

NUMBER = struct.Struct("I")
SETTINGS = struct.Struct("16s16sI2s?x")
STAGE = struct.Struct("QQQQ16sIIB??5x")
POD = struct.Struct(f"II6s?B??6x{16 * ADDRESSES}s{STAGE.size * STAGES}s")
PEER = struct.Struct("16sIII4x")
FRIEND_KEY = struct.Struct("16sI4x")
BOOK_KEY, LISTING = struct.Struct("=IQ16s"), struct.Struct("QI4x")
RULE_KEY = struct.Struct("=IQQBB2s")
SOCKET, FRONT = struct.Struct("16sQ2sHI"), struct.Struct("QII")
HEADER = struct.Struct("!16s16sHHHHBBBBB3x")
MATCH_KEY = struct.Struct("QI4x")
MATCH = struct.Struct(f"{HEADER.size}s{HEADER.size}sI4x")
CHANNEL_KEY, CHANNEL = struct.Struct("16sI4x"), struct.Struct("16sII")
SESSION_KEY = struct.Struct("16s16s2s2sI")
SIGHTING_KEY, SIGHTING = struct.Struct("16sI2sBBBB6x"), struct.Struct("QQ")
TALLY = struct.Struct(f"{len(COUNTERS)}Q16x")


@functools.lru_cache(maxsize=1 << 16)
def address(text: str) -> bytes:
    if ":" in text:
        return socket.inet_pton(socket.AF_INET6, text)
    return _MAPPED + socket.inet_pton(socket.AF_INET, text)


def address_text(packed: bytes) -> str:
    whole = ipaddress.IPv6Address(packed)
    return str(whole.ipv4_mapped or whole)


def port(number: int) -> bytes:
    return number.to_bytes(2)


def id_of(*content: object) -> int:
    """Made of the content alone, so a daemon knows what an earlier one has written."""
    return int.from_bytes(
        hashlib.blake2b(repr(content).encode(), digest_size=8).digest()
    )
