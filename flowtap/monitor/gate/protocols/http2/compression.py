"""Decode HPACK, with the tables of the library hpack.

That library's own decoder takes longer than all else that a request needs, and jh2's
ends in a panic on an unknown index. The tests hold this one against the first.
"""

import functools
from typing import Final

from hpack import huffman_table
from hpack.table import HeaderTable

from flowtap.monitor.gate.protocols.findings import Unreadable, malformed
from flowtap.monitor.gate.protocols.http.framing import MAX_HEAD, too_long

FIRST_TABLE: Final = 4096
MAX_TABLE: Final = 64 << 10
_FAILED: Final = -1
# Added to a state in which a text may end.
_MAY_END: Final = 1 << 16


class Field:
    def __init__(self, name: bytes, value: bytes, is_in_table: bool = True) -> None:
        self.name, self.value, self.is_in_table = name, value, is_in_table
        self.size = 32 + len(name) + len(value)
        #: For its reader, so that one from the table is checked only once.
        self.is_checked = False


_STATIC: Final = [Field(name, value) for name, value in HeaderTable.STATIC_TABLE]


class _Huffman:
    """The library's automaton, for a byte at a time. A state is a multiple of 256."""

    def __init__(self) -> None:
        self.states: list[int] = []
        self.texts: list[bytes] = []
        for step in range(1 << 16):
            state, text, flags = step >> 8, b"", 0
            for nibble in (step >> 4 & 15, step & 15):
                if not flags & huffman_table.HUFFMAN_FAIL:
                    state, flags, symbol = huffman_table.HUFFMAN_TABLE[
                        16 * state + nibble
                    ]
                    text += bytes(
                        [symbol] * bool(flags & huffman_table.HUFFMAN_EMIT_SYMBOL)
                    )
            state = state << 8 | _MAY_END * bool(flags & huffman_table.HUFFMAN_COMPLETE)
            self.states.append(_FAILED if flags & huffman_table.HUFFMAN_FAIL else state)
            self.texts.append(text)

    def decode(self, block: bytes, start: int, end: int) -> bytes:
        states, texts, state = self.states, self.texts, _MAY_END
        pieces = [b""] * (end - start)
        for at in range(start, end):
            step = state & 0xFF00 | block[at]
            pieces[at - start], state = texts[step], states[step]
            if state == _FAILED:
                raise _broken()
        if not state & _MAY_END:
            raise _broken()
        return b"".join(pieces)


_huffman: Final = functools.cache(_Huffman)


class Decoder:
    def __init__(self) -> None:
        self._huffman: _Huffman = _huffman()
        # The newest is last.
        self._table: list[Field] = []
        self.room = FIRST_TABLE
        self.size = 0
        self._block, self._at = b"", 0

    def decode(self, block: bytes) -> list[Field]:
        self._block, self._at = block, 0
        fields: list[Field] = []
        size = 0
        while self._at < len(block):
            first = block[self._at]
            if first & 0x80:
                field = self._indexed(self._integer(0x7F))
            elif first & 0x60 == 0x20:
                self.room = self._integer(0x1F)
                if fields or self.room > MAX_TABLE:
                    raise _broken()
                self._evict()
                continue
            else:
                field = self._literal(bool(first & 0x40))
            fields.append(field)
            size += field.size
            if size > MAX_HEAD:
                raise too_long()
        self._block = b""
        return fields

    def _indexed(self, index: int) -> Field:
        age = index - len(_STATIC)
        if not index or age > len(self._table):
            raise _broken()
        return self._table[-age] if age > 0 else _STATIC[index - 1]

    def _literal(self, is_kept: bool) -> Field:
        index = self._integer(0x3F if is_kept else 0x0F)
        name = self._indexed(index).name if index else self._text()
        field = Field(name, self._text(), is_kept)
        if is_kept:
            self._table.append(field)
            self.size += field.size
            self._evict()
        return field

    def _evict(self) -> None:
        while self.size > self.room:
            self.size -= self._table.pop(0).size

    def _byte(self) -> int:
        if self._at == len(self._block):
            raise _broken()
        self._at += 1
        return self._block[self._at - 1]

    def _integer(self, mask: int) -> int:
        number = self._byte() & mask
        if number < mask:
            return number
        for shift in (0, 7, 14, 21):
            byte = self._byte()
            number += (byte & 0x7F) << shift
            if byte < 0x80:
                return number
        raise _broken()

    def _text(self) -> bytes:
        block, first = self._block, self._at
        length = self._integer(0x7F)
        start, end = self._at, self._at + length
        if end > len(block):
            raise _broken()
        self._at = end
        is_coded = block[first] & 0x80
        return self._huffman.decode(block, start, end) if is_coded else block[start:end]


def _broken() -> Unreadable:
    return malformed("HTTP/2 headers that do not decompress")
