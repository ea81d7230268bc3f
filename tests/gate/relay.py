"""Stands in for the switch: takes each frame past the gate, once for each end.

Run with the tags of the VMs, two to a network. A line of JSON on standard input sets
the share of frames to lose, to delay and to repeat, at each hop. With ``open`` it
takes the gate out of the way, and with ``mtu`` it is a router between two gates.
"""

import json
import random
import select
import socket
import struct
import sys
from contextlib import suppress

TO_VM = 0x2000
SOL_PACKET, AUXDATA, VNET_HDR, IGNORE_OUTGOING = 263, 8, 15, 23


def attach(interface):
    link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    for option in (AUXDATA, VNET_HDR, IGNORE_OUTGOING):
        link.setsockopt(SOL_PACKET, option, 1)
    link.setsockopt(socket.SOL_SOCKET, 33, 32 << 20)
    link.bind((interface, 3))
    return link


def tagged(frame, tci):
    flags, gso, _, size, start, offset = struct.unpack_from("=BBHHHH", frame)
    offload = struct.pack("=BBHHHH", flags & 1, gso, 0, size, start + 4, offset)
    return offload + frame[10:22] + struct.pack("!HH", 0x8100, tci) + frame[22:]


def length_of(frame):
    """Of each IP packet that the frame is, or will be cut into."""
    _, gso, _, size, start, _ = struct.unpack_from("=BBHHHH", frame)
    return start - 14 + (frame[start + 22] >> 4) * 4 + size if gso else len(frame) - 24


def too_big(frame, mtu):
    from scapy.layers import inet, inet6, l2

    link = l2.Ether(frame)
    ends = {"src": link.payload.dst, "dst": link.payload.src}
    if link.type == 0x0800:
        error = inet.IP(**ends) / inet.ICMP(type=3, code=4, nexthopmtu=mtu)
    else:
        error = inet6.IPv6(**ends) / inet6.ICMPv6PacketTooBig(mtu=mtu)
    return bytes(l2.Ether(src=link.dst, dst=link.src) / error / frame[14:114])


class Relay:
    def __init__(self, tags):
        self.vms = {tag: attach(f"vm{tag}") for tag in tags}
        self.member, self.second_arm = attach("member"), attach("back")
        self.faults, self.late = {}, []
        self.random = random.Random(6)

    def send(self, link, frame):
        copies = 1
        if "lose" in self.faults:
            if self.random.random() < self.faults["delay"]:
                self.late.append((link, frame))
                return
            copies += self.random.random() < self.faults["repeat"]
            copies -= self.random.random() < self.faults["lose"]
        with suppress(OSError):
            for _ in range(copies):
                link.send(frame)

    def returned(self, frame, tci):
        tag = tci & 0xFFF
        if tag not in self.vms:
            return
        if tci & TO_VM:
            self.send(self.vms[tag], frame)
        elif "mtu" in self.faults and length_of(frame) > self.faults["mtu"]:
            error = too_big(frame[10:], self.faults["mtu"])
            self.send(self.member, tagged(bytes(10) + error, tag | TO_VM))
        else:
            self.send(self.member, tagged(frame, tag ^ 1 | TO_VM))

    def run(self):
        tags = {link: tag for tag, link in self.vms.items()}
        links = [sys.stdin, self.member, self.second_arm, *tags]
        print("ready", flush=True)
        while True:
            ready = select.select(links, [], [], 0.002 if self.late else None)[0]
            if not ready or len(self.late) > 2:
                late, self.late = self.late, []
                for link, frame in reversed(late):
                    self.send(link, frame)
            for link in ready:
                if link is sys.stdin:
                    self.faults = json.loads(sys.stdin.readline() or sys.exit())
                    print("ready", flush=True)
                    continue
                with suppress(OSError):
                    for _ in range(32):
                        frame, side, _, _ = link.recvmsg(70000, 64, socket.MSG_DONTWAIT)
                        if "open" in self.faults:
                            if link in tags:
                                self.send(self.vms[tags[link] ^ 1], frame)
                        elif link in tags:
                            self.send(self.member, tagged(frame, tags[link]))
                        else:
                            tci = struct.unpack_from("=16xH", side[0][2])[0]
                            self.returned(frame, tci)


if __name__ == "__main__":
    Relay([int(tag) for tag in sys.argv[1:]]).run()
