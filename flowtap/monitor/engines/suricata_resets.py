"""Hand back Suricata's resets, each with the direction bit that it needs.

Suricata tags them with the right VLAN id, but always with priority 0.
"""

import socket
import struct
import threading
import time
from collections.abc import Mapping

_ALL_PROTOCOLS = 3
_SOL_PACKET, _AUXDATA = 263, 8
_AUXILIARY = struct.Struct("=16xHH")
_TO_VM = 0x2000


class Resets:
    def __init__(self) -> None:
        #: The MAC address of each tag's port.
        self.macs: Mapping[int, bytes] = {}
        self._is_started = False

    def start(self, source: str, target: str) -> None:
        if self._is_started:
            return
        self._is_started = True
        arrivals = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        arrivals.setsockopt(_SOL_PACKET, _AUXDATA, 1)
        arrivals.bind((source, _ALL_PROTOCOLS))
        departures = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        departures.bind((target, 0))
        arguments = (arrivals, departures)
        threading.Thread(target=self._run, args=arguments, daemon=True).start()

    def _run(self, arrivals: socket.socket, departures: socket.socket) -> None:
        while True:
            try:
                data, extras, _, _ = arrivals.recvmsg(2048, 64)
                tag, kind = _AUXILIARY.unpack(extras[0][2])
                if kind and (mac := self.macs.get(tag)):
                    control = tag | (_TO_VM if data[:6] == mac else 0)
                    departures.send(
                        data[:12] + struct.pack("!HH", kind, control) + data[12:]
                    )
            except OSError:
                time.sleep(0.1)
