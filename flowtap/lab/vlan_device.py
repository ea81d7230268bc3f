"""A VLAN device on eth0, in user space, for kernels that lack 802.1Q.

Run as ``python -m flowtap.lab.vlan_device NAME VLAN``.
"""

import fcntl
import os
import select
import socket
import struct
import sys
from contextlib import suppress

_TUNSETIFF = 0x400454CA
_IFF_TAP_NO_PI = 0x1002
_ETH_P_ALL = 3
_SOL_PACKET, _PACKET_AUXDATA = 263, 8
_AUXDATA = struct.Struct("IIIHHHH")
_LARGEST = 65535


def relay(name: str, vlan: int) -> None:
    trunk = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    # The kernel strips a received tag, and reports it on the side.
    trunk.setsockopt(_SOL_PACKET, _PACKET_AUXDATA, 1)
    trunk.bind(("eth0", _ETH_P_ALL))
    tap = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tap, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _IFF_TAP_NO_PI))
    tag = struct.pack("!HH", 0x8100, vlan)
    while True:
        readable = select.select([tap, trunk.fileno()], [], [])[0]
        # Like a real device, lose frames while a link is down.
        with suppress(OSError):
            if trunk.fileno() in readable:
                frame, side, _, sender = trunk.recvmsg(_LARGEST, 64)
                tci = _AUXDATA.unpack(side[0][2])[5]
                if tci & 0xFFF == vlan and sender[2] != socket.PACKET_OUTGOING:
                    os.write(tap, frame)
        with suppress(OSError):
            if tap in readable:
                frame = os.read(tap, _LARGEST)
                trunk.send(frame[:12] + tag + frame[12:])


if __name__ == "__main__":
    relay(sys.argv[1], int(sys.argv[2]))
