"""Hand back Suricata's resets, each with the direction bit that it needs.

Suricata tags them with the right VLAN id, but always with priority 0.
"""

import ipaddress
import socket
import struct
import threading
import time
from collections.abc import Iterable, Mapping
from typing import Any

_ALL_PROTOCOLS = 3
_SOL_PACKET, _AUXDATA = 263, 8
_AUXILIARY = struct.Struct("=16xHH")
_TO_VM = 0x2000
# Where a frame has its destination: the MAC address, and by its type the IP address.
_MAC = slice(0, 6)
_IP = {b"\x08\x00": slice(30, 34), b"\x86\xdd": slice(38, 54)}


class Resets:
    def __init__(self) -> None:
        self._ports: Mapping[int, tuple[bytes, set[bytes]]] = {}
        self._is_started = False

    def assign(self, assignments: Iterable[Mapping[str, Any]]) -> None:
        self._ports = {
            one["vlan_id"]: (
                bytes.fromhex((one["mac_address"] or "").replace(":", "")),
                {ipaddress.ip_address(each).packed for each in one["ip_addresses"]},
            )
            for one in assignments
        }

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
                if kind and (port := self._ports.get(tag)):
                    control = tag | (_TO_VM if _is_for(data, *port) else 0)
                    departures.send(
                        data[:12] + struct.pack("!HH", kind, control) + data[12:]
                    )
            except OSError:
                time.sleep(0.1)


def _is_for(frame: bytes, mac: bytes, addresses: set[bytes]) -> bool:
    """A VM may use more addresses than it is assigned, and a pod is given no MAC."""
    if mac:
        return frame[_MAC] == mac
    return frame[_IP.get(frame[12:14], _MAC)] in addresses
