"""With a packet ring or without, each frame is read once and in order, or counted."""

import random
import select
import socket
import struct

import pytest

from flowtap.monitor.gate import lanes, ring
from flowtap.monitor.gate.assignments import Assignment
from flowtap.monitor.gate.link import Inlet
from tests.gate.rig import PATIENCE, Namespace
from tests.harness.waiting import holds

TAG = 7


def frame(number, size, tag=TAG):
    head = b"\2" * 12 + struct.pack("!HHH", 0x8100, tag, 0x88B5)
    return head + random.Random(number).randbytes(size - len(head))


@pytest.fixture
def member():
    namespace = Namespace()
    namespace.run("""
        ip link add wire mtu 9000 type veth peer eth0 mtu 9000
        ip link set wire up; ip link set eth0 up""")
    yield namespace
    namespace.close()


@pytest.fixture
def wire(member):
    with member.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
        raw.bind(("wire", 0))
        yield raw


@pytest.fixture(params=[True, False], ids=["ring", "queue"])
def inlet(request, member):
    opened = member.call(Inlet, "eth0", request.param)
    assert opened.has_ring == request.param
    opened.take_tags([TAG])
    yield opened
    opened.close()


def drain(inlet, seconds=0.2):
    frames = []
    while select.select([inlet], [], [], seconds)[0]:
        if received := inlet.receive():
            frames.append(received[0])
    return frames


def test_frames_around_a_slots_size_keep_their_order_for_two_laps(wire, inlet):
    sizes = [60, 9000, *range(ring.SLOT_BYTES - 120, ring.SLOT_BYTES + 8)]
    for turn in range(2 * ring.SLOTS // len(sizes) + 1):
        sent = [frame(turn * 10_000 + size, size) for size in sizes]
        for each in sent:
            wire.send(each)
        read = []
        for _ in sent:
            assert select.select([inlet], [], [], PATIENCE)[0]
            read.append(inlet.receive()[0])
        assert read == sent
    assert (inlet.receive(), inlet.overflowed()) == (None, 0)


@pytest.mark.parametrize("size", [1500, 9000])
def test_a_flood_is_read_whole_or_counted(wire, inlet, size):
    sent = [frame(number, size) for number in range(3 * ring.SLOTS)]
    for each in sent:
        wire.send(each)
    read = drain(inlet)
    assert 0 < len(read) < len(sent)
    assert read == sent[: len(read)]
    assert inlet.overflowed() == len(sent) - len(read)
    wire.send(sent[-1])
    assert (drain(inlet), inlet.overflowed()) == (sent[-1:], 0)


def test_a_link_that_went_down_leaves_no_frame_behind(member, wire):
    inlet = member.call(Inlet, "eth0", True)
    inlet.take_tags([TAG])
    sent = [frame(number, size) for number, size in enumerate((9000, 60, 9000))]
    for each in sent:
        wire.send(each)
    member.run("ip link set eth0 down; ip link set eth0 up")
    assert drain(inlet) == sent
    inlet.close()


@pytest.fixture
def crowd(member):
    """More projects than rings."""
    tags = range(1, lanes.RINGS + 3)
    made = lanes.Lanes("eth0")
    assigned = {n: Assignment(n, f"port-{n}", f"project-{n}", "", ()) for n in tags}
    member.call(made.assign, assigned)
    yield made, tags
    made.assign({})


def test_projects_beyond_the_rings_are_served_too(wire, crowd):
    made, tags = crowd
    rings = 0
    for tag in tags:
        wire.send(frame(tag, 100, tag))
        assert select.select([made], [], [], PATIENCE)[0]
        inlet = made.next_to_read().inlet
        assert inlet.receive()[0] == frame(tag, 100, tag)
        rings += inlet.has_ring
    assert rings == lanes.RINGS


def test_a_link_that_went_down_does_not_keep_the_gate_busy(member, crowd):
    made, _ = crowd
    member.run("ip link set eth0 down; ip link set eth0 up")
    assert made.next_to_read()
    assert holds(lambda: made.next_to_read() is None, 1)
