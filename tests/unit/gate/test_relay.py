"""The compiled loop passes nothing that the Python path would stop or heed."""

import random

import pytest
from scapy.layers.inet import IP, TCP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Dot1Q, Ether

from flowtap.monitor.gate.errors import Unanalysable
from flowtap.monitor.gate.packet import (
    ACK,
    FIN,
    NEEDS_CHECKSUM,
    NO_OFFLOAD,
    OFFLOAD,
    RST,
    SYN,
    Packet,
)
from flowtap.monitor.gate.track import Track, name_of

_relay = pytest.importorskip("flowtap.monitor.gate._relay")

TAG = 7
NETWORKS = [IP(src="10.0.0.1", dst="10.0.0.2"), IPv6(src="fd00::1", dst="fd00::2")]
pytestmark = pytest.mark.parametrize("network", NETWORKS, ids=["4", "6"])


def segment(network, data=b"odd", flags="A", seq=100):
    link = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02") / Dot1Q(vlan=TAG)
    return bytes(link / network / TCP(flags=flags, seq=seq, ack=500) / data)


def takes(tracks, frame, offload=(0, 0, 0, 0, 0, 0)):
    """As Linux hands a frame over, with its tag apart."""
    received = OFFLOAD.pack(*offload) + frame[:12] + frame[16:]
    return _relay.takes(tracks, int.from_bytes(frame[14:16]), received)


def tracks_for(frame, **fields):
    return {name_of(Packet(frame).parse()): Track(**{"open": True, **fields})}


def test_a_track_follows_the_numbers_through_their_wrap(network):
    tracks = tracks_for(segment(network), next=2**32 - 50)
    frames = [
        segment(network, bytes(n), seq=seq) for n, seq in ((60, 2**32 - 50), (5, 0))
    ]
    assert all(takes(tracks, frame) for frame in frames)
    (track,) = tracks.values()
    assert (track.frames, track.bytes) == (2, sum(map(len, frames)))
    assert (track.next, track.ack) == (10, 500)
    track.open = False
    assert not takes(tracks, frames[0])


@pytest.mark.parametrize("flags", ["", "S", "SA", "FA", "RA", "R"])
def test_what_changes_a_connection_is_left_to_python(network, flags):
    assert not takes(tracks_for(segment(network)), segment(network, flags=flags))


def test_it_agrees_with_python_on_damaged_frames(network):
    chance, whole = random.Random(1), segment(network)
    sound, tracks, taken = Packet(whole).parse(), tracks_for(whole), 0
    for _ in range(20_000):
        frame = bytearray(whole + bytes(chance.choice((0, 0, 3))))
        for _ in range(chance.randrange(3)):
            frame[chance.randrange(14, len(frame))] ^= 1 << chance.randrange(8)
        frame = bytes(frame[: chance.choice((None, chance.randrange(18, len(frame))))])
        flags, segmenting = chance.choice((0, NEEDS_CHECKSUM)), chance.choice((0, 0, 1))
        start = sound.transport + chance.choice((0, 0, 0, 20))
        offset = chance.choice((16, 16, 16, 6))
        if not takes(tracks, frame, (flags, segmenting, 0, 0, start - 4, offset)):
            continue
        taken += 1
        offload = OFFLOAD.pack(flags, segmenting, 0, 0, start, offset)
        packet = Packet(frame, offload if flags or segmenting else NO_OFFLOAD)
        try:
            packet.parse().verify()
        except Unanalysable as error:
            pytest.fail(f"{frame.hex()} has {error}")
        assert (packet.key, packet.tag, packet.inbound) == (sound.key, TAG, False)
        assert not (packet.fragment or packet.oddity)
        assert packet.flags & (SYN | FIN | RST | ACK) == ACK
    assert taken > 1000
