"""The structures and constants of wall.bpf.c, as Python sees them."""

import enum
import socket
from collections.abc import Iterable
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
MOST_PROBES = 512
SAMPLES = 1 << 14
#: The entry of ``projects_1`` that counts all flows. 0 is for addresses of no project.
EVERYBODY = (1 << 16) - 1
#: A protocol or port that a fragment hides.
UNKNOWN = 1 << 16
#: A time that never comes.
NEVER = 1 << 63

#: A record's ``rules`` have the first cell in these bits, and a Bloom filter above.
FIRST_CELL = np.uint64(0xFFFFFFFF)
#: Its empty filter rejects every source, so the cell is never read.
NO_RULES = np.uint64(1)
GONE = np.uint64(1 << 32)

_MAPPED = bytes(10) + b"\xff\xff"


class Kind(enum.IntEnum):
    IN_USE = 0
    UNALLOCATED = 1
    FOREIGN = 2


OUTCOMES = (
    *("admitted", "reply", "doubted", "unguarded", "outbound"),
    *("denied", "blocked", "vacant"),
)


def _struct(**fields: str) -> np.dtype[Any]:
    return np.dtype(list(fields.items()), align=True)


SETTINGS = _struct(
    seed="u8",
    lease="u8",
    **dict.fromkeys(("slots", "inside", "outside", "enforcing", "vlan_id"), "u4"),
    **dict.fromkeys(("sees_half", "tcp_life", "udp_life", "doubt_rate"), "u4"),
    **dict.fromkeys(("sample_below", "reserve", "ceiling", "spare"), "u4"),
)
RECORD = _struct(address="2u8", rules="u8", project="u2", kind="u2", denied="u4")
RUN = _struct(protocol="u1", length="u1", blocks="u1", is_last="u1", count="u4")
PROJECT = _struct(name="u8", flows="i8", since="u8", full_at="u8", doubts="2u4")
TALLY = _struct(
    packets=f"{len(OUTCOMES)}u8",
    dropped="u8",
    unlearned="u8",
    samples="2u8",
    allowance="u8",
    unused="3u8",
)
SAMPLE = _struct(
    own="V16", peer="V16", protocol="u4", port="u4", length="u4", is_fresh="u4"
)


def packed(address: str) -> bytes:
    if ":" in address:
        return socket.inet_pton(socket.AF_INET6, address)
    return _MAPPED + socket.inet_pton(socket.AF_INET, address)


def unpacked(address: bytes) -> str:
    if address.startswith(_MAPPED):
        return socket.inet_ntop(socket.AF_INET, address[len(_MAPPED) :])
    return socket.inet_ntop(socket.AF_INET6, address)


def keys(addresses: Iterable[str]) -> Array:
    """Each row is a record's ``address``."""
    return np.frombuffer(b"".join(map(packed, addresses)), "u8").reshape(-1, 2)


def prefix_key(cidr: str) -> bytes:
    address, _, length = cidr.partition("/")
    return np.uint32(int(length) + (0 if ":" in cidr else 96)).tobytes() + packed(
        address
    )
