"""The program that runs in a guest: ``python3 -c SOURCE VERB ARGUMENTS-AS-JSON``.

It needs only Python 3.8, and writes no file. ``serve``, ``watch`` and ``relay`` return
once they listen, and leave a daemon that ``ask`` talks to.

A message is a word. A server answers ``word`` with ``word.reply``.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import select
import socket
import struct
import sys
from collections.abc import Callable
from typing import Any

# Abstract, so it belongs to the guest's network namespace and leaves nothing behind.
_CONTROL = "\0flowtap-tempest"
_MESSAGE = re.compile(rb"<<([\w.-]+)>>")
_KINDS = {"tcp": socket.SOCK_STREAM, "udp": socket.SOCK_DGRAM}

# From linux/if_ether.h and linux/if_packet.h.
_ETH_P_ALL = 3
_SOL_PACKET, _ADD_MEMBERSHIP, _AUXDATA, _MR_PROMISC = 263, 1, 8, 1
_VLAN_VALID = 0x10


def _pack(word: str) -> bytes:
    return f"<<{word}>>".encode()


def _unpack(data: bytes) -> str | None:
    found = _MESSAGE.search(data)
    return found[1].decode() if found else None


def _daemon(sockets: list[socket.socket], take: Callable[[socket.socket], Any]) -> None:
    """Keep what ``take`` makes of each readable socket, until told to stop."""
    control = socket.socket(socket.AF_UNIX)
    control.bind(_CONTROL)
    control.listen()
    if os.fork():
        return
    os.setsid()
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nowhere, stream)
    seen = []
    while True:
        ready = select.select([*sockets, control], [], [])[0]
        for each in ready:
            if each is not control:
                with contextlib.suppress(OSError):
                    seen.append(take(each))
        if ready == [control]:
            with control.accept()[0] as asker:
                stop = asker.recv(16) == b"stop"
                asker.sendall(json.dumps([each for each in seen if each]).encode())
                if stop:
                    for each in (*sockets, control):
                        each.close()
                    os._exit(0)
                seen.clear()


def ask(order: str) -> Any:
    """What the daemon has seen since it was last asked. ``stop`` also ends it."""
    with socket.socket(socket.AF_UNIX) as control:
        control.connect(_CONTROL)
        control.sendall(order.encode())
        return json.load(control.makefile())


def serve(ports: list[int]) -> None:
    """Answer messages over TCP and UDP, and remember their words."""
    sockets = []
    for port in ports:
        for kind in _KINDS.values():
            sockets.append(socket.socket(socket.AF_INET, kind))
            sockets[-1].bind(("", port))
            if kind == socket.SOCK_STREAM:
                sockets[-1].listen()

    def answer(listener: socket.socket) -> str | None:
        if listener.type == socket.SOCK_DGRAM:
            data, peer = listener.recvfrom(2048)
            listener.sendto(_pack(f"{_unpack(data)}.reply"), peer)
        else:
            with listener.accept()[0] as connection:
                connection.settimeout(5)
                data = connection.recv(2048)
                connection.sendall(_pack(f"{_unpack(data)}.reply"))
        return _unpack(data)

    _daemon(sockets, answer)


def send(address: str, messages: list[list[Any]], patience: float) -> list[str]:
    """Send each (protocol, port, word), and return the words that were answered."""
    answered = []
    for protocol, port, word in messages:
        peer = socket.socket(socket.AF_INET, _KINDS[protocol])
        with peer, contextlib.suppress(OSError):
            peer.settimeout(patience)
            peer.connect((address, port))
            peer.sendall(_pack(word))
            if _unpack(peer.recv(2048)) == f"{word}.reply":
                answered.append(word)
    return answered


def _wire(mac: str) -> socket.socket:
    name, index = next(
        (name, index) for index, name in socket.if_nameindex() if _mac_of(name) == mac
    )
    wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    wire.setsockopt(_SOL_PACKET, _AUXDATA, 1)
    # Frames keep the addresses of the watched VM.
    promiscuous = struct.pack("iHH8x", index, _MR_PROMISC, 0)
    wire.setsockopt(_SOL_PACKET, _ADD_MEMBERSHIP, promiscuous)
    wire.bind((name, _ETH_P_ALL))
    return wire


def _mac_of(device: str) -> str:
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
        raw.bind((device, 0))
        return str(raw.getsockname()[4].hex(":"))


def _receive(wire: socket.socket) -> tuple[bytes, int | None]:
    """A frame and its tag, which Linux takes out. Our own frames are left empty."""
    frame, extras, _, source = wire.recvmsg(65536, socket.CMSG_SPACE(20))
    if source[2] == socket.PACKET_OUTGOING:
        return b"", None
    status, tag = struct.unpack_from("I12xH", extras[0][2])
    return frame, tag if status & _VLAN_VALID else None


def _describe(frame: bytes, tag: int | None, address: str) -> dict[str, Any] | None:
    """An IPv4 packet to or from that address, and the port at that end."""
    ends = [frame[26:30], frame[30:34]]
    watched = socket.inet_aton(address)
    if frame[12:14] != b"\x08\x00" or watched not in ends:
        return None
    protocol = {6: "tcp", 17: "udp"}.get(frame[23], "other")
    ports = struct.unpack_from("!HH", frame.ljust(80), 14 + 4 * (frame[14] & 15))
    return {
        "protocol": protocol,
        "port": ports[ends.index(watched)],
        "word": _unpack(frame),
        "vlan_id": None if tag is None else tag & 0xFFF,
    }


def watch(mac: str, address: str) -> None:
    """Remember that address's packets, as an intrusion detector would."""
    _daemon([_wire(mac)], lambda wire: _describe(*_receive(wire), address))


def relay(mac: str, address: str, forbidden: str) -> None:
    """Also hand tagged frames back, but for those that hold the forbidden text."""

    def judge(wire: socket.socket) -> Any:
        frame, tag = _receive(wire)
        if tag is not None and forbidden.encode() not in frame:
            wire.send(frame[:12] + struct.pack("!HH", 0x8100, tag) + frame[12:])
        return _describe(frame, tag, address)

    _daemon([_wire(mac)], judge)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
