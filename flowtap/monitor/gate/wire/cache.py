"""Python's side of ``cache.bpf.c``: the tags, the flows, and the kernel's shares."""

import mmap
import struct
import time
from importlib import resources
from typing import Final

from flowtap import bpf
from flowtap.model.monitor import PROBE_SOURCE, PROBE_TYPE
from flowtap.monitor.gate.wire.packet import IPV4, WRAP, Key, Packet
from flowtap.monitor.gate.wire.stack import PORT, Stack

TAGS: Final = 4096
#: The mark of a frame for Python names its queue. Lane N has 2N, and 2N + COPIES.
PROBES: Final = 1
COPIES: Final = 1
#: What Zeek sees of a flow that passes.
SHOW_NOTHING: Final = 0
SHOW_ALL: Final = 1
SHOW_SAMPLES: Final = 2
#: A gate that is dead or stands still passes nothing after so long.
LEASE_SECONDS: Final = 3

_SETTINGS: Final = struct.Struct("=QIIIII2s2s8s")
_SHARE: Final = struct.Struct("=qqq")
_LIMITS: Final = struct.Struct("=qq")
_COUNTS: Final = struct.Struct("=QQQ")
_WORD: Final = struct.Struct("=I")
_SKEWS: Final = struct.Struct("=II")
_KEY: Final = struct.Struct("!16s16sHHHHB?2x")
_FLOW: Final = struct.Struct("=4xIIII4xQ")
_END: Final = struct.Struct("=IIIIHH4xI16xI24s")
_PROGRESS: Final = struct.Struct("=III8xH2xIIII32x")
_ENVELOPE: Final = struct.Struct("=12s2s4sB?4s")
_LANE_AT: Final = _SHARE.size + _COUNTS.size
_TAG_BYTES: Final = _LANE_AT + 2 * _WORD.size


def key_of(tag: int, key: Key) -> bytes:
    inner, protocol, own, own_port, peer, peer_port = key
    is_ipv6 = len(own) == 16
    return _KEY.pack(own, peer, own_port, peer_port, tag, inner, protocol, is_ipv6)


def end_of(syn: Packet, other: Packet, scale: int, widest: int) -> bytes:
    """An end of a stream that has just shaken hands."""
    frame, at = syn.frame, syn.network
    hops, dont_fragment = frame[at + 7], False
    if syn.ethertype == IPV4:
        hops, dont_fragment = frame[at + 8], bool(frame[at + 6] & 0x40)
    envelope = _ENVELOPE.pack(
        *(frame[:12], frame[14:16], frame[16 : at - 2]),
        *(hops, dont_fragment, frame[at : at + 4]),
    )
    seq, ack = syn.next_seq, other.next_seq
    widest = min(widest >> scale, 0xFFFF)
    window = min(syn.window >> scale, widest)
    return _END.pack(seq, ack, seq, ack, window, widest, seq, ack, envelope)


class End:
    """How far one end of a flow has come. ``struct end`` explains the numbers."""

    def __init__(self, value: bytes, at: int) -> None:
        numbers = _PROGRESS.unpack_from(value, at)
        self.next: int = numbers[0]
        self.ack: int = numbers[1]
        self.sent: int = numbers[2]
        self.heard = bool(numbers[3])
        self.mark: int = numbers[4]
        self.held: int = numbers[5] + numbers[6] + numbers[7]


class Entry:
    """A flow as the kernel had it a moment ago."""

    def __init__(self, value: bytes) -> None:
        head = _FLOW.unpack_from(value)
        self.is_stream = bool(head[0])
        self._seen: int = head[4]
        self._vm = End(value, _FLOW.size)
        self._peer = End(value, _FLOW.size + _END.size)

    def sender(self, inbound: bool) -> End:
        return self._peer if inbound else self._vm

    @property
    def held(self) -> int:
        return self._vm.held + self._peer.held

    @property
    def idle_seconds(self) -> float:
        return (time.monotonic_ns() - self._seen) / 1e9


class Share:
    """The socket memory of a port or a project, which the kernel counts and bounds."""

    def __init__(self, memory: mmap.mmap, at: int) -> None:
        self._memory, self._at = memory, at
        self.size = self._streams = self._forgiven = 0
        self._forgiven = self.held

    @property
    def held(self) -> int:
        counted: int = _SHARE.unpack_from(self._memory, self._at)[0]
        return counted - self._forgiven

    def resize(self, size: int) -> None:
        """Its last quarter is for the segments that receivers are waiting for."""
        self.size, ceiling = size, self._forgiven + size
        _LIMITS.pack_into(self._memory, self._at + 8, ceiling - size // 4, ceiling)

    def join(self) -> None:
        self._streams += 1

    def leave(self, held: int) -> None:
        """Only the kernel writes the count, so the limits rise by what a stream had."""
        self._streams -= 1
        if forgiven := (held if self._streams else self.held):
            self._forgiven += forgiven
            self.resize(self.size)


class Tag:
    """A tag whose frames this gate takes."""

    def __init__(self, memory: mmap.mmap, number: int, lane: int) -> None:
        self._memory, self._at = memory, number * _TAG_BYTES
        self.number = number
        self.share = Share(memory, self._at)
        self.epoch = 0
        self._counted = self._counts()
        self._write(0, lane)
        self.renew()

    def _write(self, word: int, value: int) -> None:
        _WORD.pack_into(self._memory, self._at + _LANE_AT + word * _WORD.size, value)

    def _counts(self) -> tuple[int, int, int]:
        packets, size, crowded = _COUNTS.unpack_from(
            self._memory, self._at + _SHARE.size
        )
        return packets, size, crowded

    def count(self) -> tuple[int, int, int]:
        """Since the last call: frames, bytes, and frames dropped for a full share."""
        old, new = self._counted, self._counts()
        self._counted = new
        return new[0] - old[0], new[1] - old[1], new[2] - old[2]

    def renew(self) -> None:
        """No flow of it passes until it has been entered again."""
        self.epoch += 1
        self._write(1, self.epoch)

    def close(self) -> None:
        self._write(0, 0)


class Cache:
    def __init__(
        self, interface: int, way_back: int, stack: Stack, worker: int, flows: int
    ) -> None:
        # A compiled module's __file__ is not reliable.
        source = resources.files("flowtap.monitor.gate.wire") / "cache.bpf.o"
        with resources.as_file(source) as path:
            self._object = bpf.Object(path, flows=flows, streams=flows, tunnels=flows)
        self._settings = self._object.map("settings").memory()
        self._tags = self._object.map("tags").memory()
        self._lanes = self._object.map("lanes").memory()
        self._flows = self._object.map("flows")
        self._streams = self._object.map("streams")
        self._tunnels = self._object.map("tunnels")
        self._settings[: _SETTINGS.size] = _SETTINGS.pack(
            *(0, way_back, stack.device, stack.side_device, stack.network, worker == 0),
            *(PORT.to_bytes(2), PROBE_TYPE.to_bytes(2)),
            bytes.fromhex(PROBE_SOURCE.replace(":", "")),
        )
        self._object.attach("sort", stack.device)
        self._object.attach("from_stack", stack.device, egress=True)
        self._filter = self._object.attach("from_wire", interface, priority=worker + 1)

    def renew_lease(self) -> None:
        # As one word, since the kernel reads it meanwhile.
        memoryview(self._settings)[:8].cast("Q")[0] = (
            time.monotonic_ns() + LEASE_SECONDS * 10**9
        )

    def tag(self, number: int, lane: int) -> Tag:
        return Tag(self._tags, number, lane)

    def lane_share(self, lane: int) -> Share:
        return Share(self._lanes, lane * _SHARE.size)

    def let_pass(self, key: bytes, epoch: int, shown: int) -> None:
        head = _FLOW.pack(0, epoch, shown, 0, time.monotonic_ns())
        self._flows.put(key, head + bytes(2 * _END.size))

    def add_stream(
        self, key: bytes, stream: int, reach: int, vm: bytes, peer: bytes
    ) -> None:
        self._streams.put(_WORD.pack(stream), key)
        head = _FLOW.pack(stream, 0, SHOW_NOTHING, reach, time.monotonic_ns())
        self._flows.put(key, head + vm + peer)

    def set_skews(self, stream: int, to_vm: int, to_peer: int) -> None:
        self._tunnels.put(_WORD.pack(stream), _SKEWS.pack(to_vm % WRAP, to_peer % WRAP))

    def drop_skews(self, stream: int) -> None:
        self._tunnels.discard(_WORD.pack(stream))

    def entry(self, key: bytes) -> Entry:
        value = self._flows.get(key)
        assert value
        return Entry(value)

    def remove(self, key: bytes, stream: int = 0) -> Entry:
        last = self.entry(key)
        self._flows.discard(key)
        if stream:
            self._streams.discard(_WORD.pack(stream))
        return last

    def close(self) -> None:
        self._filter.detach()
        self._object.close()
