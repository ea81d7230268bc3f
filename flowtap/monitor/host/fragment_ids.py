"""Give fragments ids that no other tag is using.

Zeek reassembles by addresses and id alone, whatever the VLAN, so it would build one
datagram from the fragments of two projects that share addresses.
"""

import collections
import struct

# Beyond Zeek's frag_timeout, which capture.zeek sets.
_RESERVED_SECONDS = 35
_TRIES = 32
_IDS_OF_A_TAG = 2**16
_IDS_IN_ALL = 2**19

_TAGS = (b"\x81\x00", b"\x88\xa8", b"\x91\x00")
_IP = (b"\x08\x00", b"\x86\xdd")
_FRAGMENT, _AUTHENTICATION = 44, 51
_EXTENSIONS = (0, 43, 60, 135, _AUTHENTICATION)

_Key = tuple[bytes, int]
_User = tuple[int, int]


class FragmentIds:
    def __init__(self) -> None:
        self._young: dict[_Key, _User] = {}
        self._old: dict[_Key, _User] = {}
        self._taken: collections.Counter[int] = collections.Counter()
        self._since = 0.0

    def separate(self, frame: bytearray, now: float) -> bool:
        """Change a tagged frame in place. False if there is no id to give it."""
        if now - self._since > _RESERVED_SECONDS:
            self._old, self._young, self._since = self._young, {}, now
            self._taken.clear()
        at = 12
        while frame[at : at + 2] in _TAGS:
            at += 4
        ip = at + 2
        if frame[at:ip] not in _IP or len(frame) < ip + 20:
            return True
        tag = int.from_bytes(frame[14:16]) & 0xFFF
        # Zeek takes the IP version from this field, and not from the Ethernet type.
        if frame[ip] >> 4 == 6:
            return self._separate_v6(frame, ip, tag)
        return self._separate_v4(frame, ip, tag)

    def _separate_v4(self, frame: bytearray, ip: int, tag: int) -> bool:
        old, offset, _, checksum = struct.unpack_from("!4H", frame, ip + 4)
        if not offset & 0x3FFF:
            return True
        new = self._reserve(bytes(frame[ip + 12 : ip + 20]), (tag, old), 16, 0)
        if new is not None and new != old:
            struct.pack_into("!H", frame, ip + 4, new)
            struct.pack_into("!H", frame, ip + 10, (checksum + old - new) % 0xFFFF)
        return new is not None

    def _separate_v6(self, frame: bytearray, ip: int, tag: int) -> bool:
        kind, at = frame[ip + 6], ip + 40
        while kind in _EXTENSIONS and at + 8 <= len(frame):
            words = frame[at + 1]
            length = 4 * (words + 2) if kind == _AUTHENTICATION else 8 * (words + 1)
            kind, at = frame[at], at + length
        if kind != _FRAGMENT or at + 8 > len(frame):
            return True
        # For all addresses, as Zeek takes them from extension headers too; and above
        # IPv4's ids, as it takes a mapped address for the IPv4 one.
        old = int.from_bytes(frame[at + 4 : at + 8])
        new = self._reserve(b"", (tag, old), 32, 1 << 16)
        if new is not None:
            struct.pack_into("!I", frame, at + 4, new)
        return new is not None

    def _reserve(self, scope: bytes, user: _User, bits: int, mark: int) -> int | None:
        tag, wanted = user
        stride = 40503 * (2 * tag + 1)
        chosen = None
        for attempt in range(_TRIES):
            key = scope, (wanted + attempt * stride) % 2**bits | mark
            holder = self._young.get(key) or self._old.get(key)
            if holder == user:
                chosen = key
                break
            if holder is None and chosen is None:
                chosen = key
        if chosen is None:
            return None
        if chosen not in self._young:
            if self._taken[tag] >= _IDS_OF_A_TAG or len(self._young) >= _IDS_IN_ALL:
                return None
            self._taken[tag] += 1
            self._young[chosen] = user
        return chosen[1]
