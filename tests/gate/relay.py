"""Stands in for the switch: takes each frame past the gate, once for each end.

Run with the tags of the VMs, two to a network. A line of JSON on standard input sets
the share of frames to lose, to delay and to repeat, at each hop. With ``open`` it
takes the gate out of the way.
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
