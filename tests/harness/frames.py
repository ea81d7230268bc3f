"""Build and take apart Ethernet frames."""

import os
import struct

from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether

BROADCAST = "ff:ff:ff:ff:ff:ff"
FROM_VM, TO_VM = 0, 1


def token(size=24):
    """A payload that makes a frame unlike any other."""
    return os.urandom(size)


def ether(sender, recipient, **fields):
    return Ether(**{"src": sender.mac, "dst": recipient.mac, **fields})


def ip(sender, recipient, version=4, **fields):
    if version == 4:
        return IP(**{"src": sender.ip, "dst": recipient.ip, **fields})
    return IPv6(**{"src": sender.ip6, "dst": recipient.ip6, **fields})


def udp(sender, recipient, dport=5000, sport=40000, size=24, version=4, **eth):
    packet = ip(sender, recipient, version) / UDP(sport=sport, dport=dport)
    return bytes(ether(sender, recipient, **eth) / packet / token(size))


def syn(sender, recipient, dport):
    sport = 20000 + int.from_bytes(token(2)) % 40000
    segment = TCP(sport=sport, dport=dport, seq=int.from_bytes(token(4)))
    return bytes(ether(sender, recipient) / ip(sender, recipient) / segment / token())


def full_size(sender, recipient, **fields):
    return udp(sender, recipient, size=sender.mtu - 28, **fields)


def tagged(frame, vlan_id, priority=0, tpid=0x8100):
    return frame[:12] + struct.pack("!HH", tpid, priority << 13 | vlan_id) + frame[12:]


def is_tagged(frame):
    return frame[12:14] in (b"\x81\x00", b"\x88\xa8")


def untagged(frame):
    while is_tagged(frame):
        frame = frame[:12] + frame[16:]
    return frame
