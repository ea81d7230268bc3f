"""Only one version of a TCP stream is ever readable."""

import random

import pytest

from flowtap.monitor.gate.errors import Unanalysable
from flowtap.monitor.gate.stream import MAX_IN_FLIGHT, Stream


@pytest.mark.parametrize("seed", range(30))
def test_any_order_and_overlap_gives_the_stream_or_finds_the_change(seed):
    chance = random.Random(seed)
    text, stream, read = chance.randbytes(300), Stream(2**32 - 50), b""
    sent = set()
    while len(read) < len(text):
        start = chance.randrange(stream.acked, len(text))
        data = text[start : start + chance.randint(1, 40)]
        if known := sorted(sent & set(range(start, start + len(data)))):
            changed = bytearray(data)
            changed[chance.choice(known) - start] ^= 1
            if known == list(range(start, start + len(data))):
                with pytest.raises(Unanalysable, match="changed bytes"):
                    stream.add(start, bytes(changed))
        assert stream.position((stream.first_seq + start) % 2**32) == start
        read += stream.add(start, data)
        sent.update(range(start, start + len(data)))
        assert read == text[: min(set(range(301)) - sent)]
        stream.acknowledge(stream.first_seq + chance.randint(0, len(read) // 2), 0)
    stream.acknowledge(stream.first_seq + len(text), 0)
    assert stream.size == 0


def test_a_closed_window_takes_its_probe_and_no_more():
    stream = Stream(0)
    stream.add(0, b"abc")
    stream.acknowledge(4, 0)
    assert (stream.fits(3, 4), stream.fits(3, 5)) == (True, False)
    stream.acknowledge(4, 1 << 30)
    assert not stream.fits(3, 4 + MAX_IN_FLIGHT)


def test_a_fin_may_be_acknowledged_but_nothing_unseen():
    stream = Stream(0)
    stream.add(0, b"abc")
    with pytest.raises(Unanalysable, match="gap"):
        stream.acknowledge(5, 0)
    stream.add(3, b"", fin=True)
    stream.acknowledge(5, 0)


@pytest.mark.parametrize(
    "segments",
    [
        [(0, b"ab", True), (2, b"c", False)],
        [(0, b"ab", False), (1, b"", True)],
        [(5, b"ab", False), (0, b"a", True)],
        [(5, b"", True), (6, b"", True)],
    ],
)
def test_a_stream_has_one_end(segments):
    stream = Stream(0)
    stream.add(*segments[0])
    with pytest.raises(Unanalysable):
        stream.add(*segments[1])
