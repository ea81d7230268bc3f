"""A VM whose frames a test can send, record and hand back."""

import collections
import select
import socket
import struct
import threading

from tests.harness import frames
from tests.harness.waiting import SLOWNESS, holds, quiet

_ALL_PROTOCOLS = 3
_SOL_PACKET, _AUXDATA, _RCVBUFFORCE = 263, 8, 33
_VLAN_VALID = 1 << 4


def _identity(frame):
    """What stays the same in a frame under every kind of delivery."""
    return frames.untagged(frame)[6:]


class Guest:
    def __init__(self, host, name, mac, ips, mtu, port_id=None, device="eth0"):
        self.vm, self.name, self.mac, self.mtu = host, name, mac, mtu
        self.port_id = port_id
        self.ip = next((ip for ip in ips if "." in ip), None)
        self.ip6 = next((ip for ip in ips if ":" in ip), None)
        self.on_tagged = None
        """What an inline appliance does with a tagged frame."""
        self.forget()
        self._out = host.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        self._out.bind((device, 0))
        self._in = host.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        self._in.setsockopt(_SOL_PACKET, _AUXDATA, 1)
        self._in.setsockopt(socket.SOL_SOCKET, _RCVBUFFORCE, 1 << 25)
        self._in.bind((device, _ALL_PROTOCOLS))
        self._closing = False
        self._thread = threading.Thread(target=self._record, daemon=True)
        self._thread.start()

    def __repr__(self):
        return self.name

    def forget(self):
        self.sent, self.received = [], []
        self._by_identity = collections.defaultdict(list)

    def send(self, *several):
        for frame in several:
            self._out.send(bytes(frame))

    def hand_back(self):
        self.on_tagged = self.send

    def copies(self, frame):
        """The received frames that are this one, whatever their tags and recipient."""
        return list(self._by_identity.get(_identity(bytes(frame)), ()))

    def close(self):
        self._closing = True
        self._thread.join()
        self._in.close()
        self._out.close()

    def _record(self):
        while not self._closing:
            if not select.select([self._in], [], [], 0.2)[0]:
                continue
            try:
                frame, extra, _, address = self._in.recvmsg(70000, 64)
            except OSError:  # The link went down.
                continue
            # Linux takes the outer tag off, and tells of it apart.
            status, *_, tci, tpid = struct.unpack("IIIHHHH", extra[0][2])
            if status & _VLAN_VALID:
                frame = frame[:12] + struct.pack("!HH", tpid, tci) + frame[12:]
            if address[2] == socket.PACKET_OUTGOING:
                self.sent.append(frame)
                continue
            self.received.append(frame)
            self._by_identity[_identity(frame)].append(frame)
            if self.on_tagged and frames.is_tagged(frame):
                self.on_tagged(frame)


class Trial:
    """Send frames, then check all at once where each of them went."""

    def __init__(self):
        self._expected = []

    def __enter__(self):
        return self

    def send(self, sender, frame, reaches=(), misses=(), note=""):
        """`reaches` has guests that get the same bytes once, or (guest, bytes)."""
        frame = bytes(frame)
        wanted = {guest: [] for guest in misses}
        for target in reaches:
            guest, form = target if isinstance(target, tuple) else (target, frame)
            wanted.setdefault(guest, []).append(form)
        label = f"{len(self._expected)}: from {sender} {note}"
        self._expected += [(label, frame, g, forms) for g, forms in wanted.items()]
        sender.send(frame)

    def _faults(self):
        return [
            f"{label}: {guest} got {len(got)} of {len(forms)}"
            + (f", as {got[0][:40].hex()}" if got else "")
            for label, frame, guest, forms in self._expected
            if sorted(got := guest.copies(frame)) != sorted(forms)
        ]

    def __exit__(self, kind, *_):
        if kind is None:
            assert self._expected
            holds(lambda: not self._faults(), seconds=5 * SLOWNESS)
            quiet()
            assert not self._faults(), "\n".join(self._faults())


def check(sender, frame, reaches=(), misses=()):
    with Trial() as trial:
        trial.send(sender, frame, reaches, misses)
