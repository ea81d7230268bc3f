"""Pass the frames that may be fragments through the daemon on their way to Zeek."""

import contextlib
import socket
import struct
import threading
import time

from flowtap.monitor.host.fragment_ids import FragmentIds

LANE = "odd"
# What plainly is no fragment stays in the kernel.
ROUTES = (
    ("vlan type ip ip version 4 ip frag-off & 0x3fff == 0", "data"),
    ("vlan type ip6 ip6 version 6 ip6 nexthdr { 6, 17, 58 }", "data"),
    ("vlan type arp", "data"),
    ("", LANE),
)

_ALL_PROTOCOLS = 3
_SOL_PACKET, _STATISTICS, _AUXDATA = 263, 6, 8
_SO_RCVBUFFORCE = 33
_AUXILIARY = struct.Struct("=16xHH")


class Detour:
    def __init__(self, source: str, target: str) -> None:
        self._in = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        self._in.setsockopt(_SOL_PACKET, _AUXDATA, 1)
        with contextlib.suppress(PermissionError):
            self._in.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 2**22)
        self._in.bind((source, _ALL_PROTOCOLS))
        self._out = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        self._out.bind((target, 0))
        self._refused = 0
        self._overflowed = 0
        threading.Thread(target=self._run, daemon=True).start()

    def lost(self) -> int:
        statistics = self._in.getsockopt(_SOL_PACKET, _STATISTICS, 8)
        self._overflowed += int(struct.unpack("=II", statistics)[1])
        return self._overflowed + self._refused

    def _run(self) -> None:
        ids = FragmentIds()
        while True:
            try:
                data, extras, _, _ = self._in.recvmsg(2**16, 64)
                control, kind = _AUXILIARY.unpack(extras[0][2])
                tag = struct.pack("!HH", kind, control)
                frame = bytearray(data[:12] + tag + data[12:])
                if ids.separate(frame, time.monotonic()):
                    self._out.send(frame)
                    continue
            except OSError:
                time.sleep(0.01)
            self._refused += 1
