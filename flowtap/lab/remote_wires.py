"""Give each device that a node's switch uses a twin in the QEMU guest.

Run on the node as ``python -m flowtap.lab.remote_wires NODE``. The twin is a VXLAN
device with the same name, MTU and state. Every frame that the device receives goes
to the twin and nowhere else, and what the switch sends on the twin leaves the device.
"""

import contextlib
import json
import os
import socket
import sys
from typing import NamedTuple

import ovs.db.idl
import ovs.poller

from flowtap.lab import remote
from flowtap.lab.errors import LabError
from flowtap.lab.fabric import MANAGEMENT, SEGMENTS, no_offloads, splicing
from flowtap.lab.host import check

_SCHEMA = "/usr/share/openvswitch/vswitch.ovsschema"
# Not 4789 or 4790, which the switch's own tunnels take.
_UDP_PORT = 8472
_RTMGRP_LINK = 1
_RETRY_MS = 1000


class Device(NamedTuple):
    name: str
    mtu: int
    state: str


def _devices(names: set[str]) -> dict[int, Device]:
    """By interface index, which tells a new device from an old one of its name."""
    return {
        link["ifindex"]: Device(
            link["ifname"], link["mtu"], "up" if "UP" in link["flags"] else "down"
        )
        for link in json.loads(check(["ip", "-json", "link"]))
        if link["ifname"] in names
    }


class Wires:
    def __init__(self, node: int) -> None:
        self._node = node
        self._twins: dict[int, Device] = {}

    def follow(self, wanted: dict[int, Device]) -> None:
        for number in self._twins.keys() - wanted.keys():
            self._remove(number)
        for number, device in wanted.items():
            if number not in self._twins:
                self._add(number, device)
            elif self._twins[number] != device:
                self._inside(
                    f"ip link set {device.name} mtu {device.mtu} {device.state}"
                )
                self._twins[number] = device

    def _add(self, number: int, device: Device) -> None:
        wire = f"wire{number}"
        tunnel = f"type vxlan id {number} dstport {_UDP_PORT} nolearning noudpcsum"
        self._inside(
            f"ip link add {device.name} mtu {device.mtu} {device.state} {tunnel}"
            f" remote {remote.outer_address(self._node)}",
            no_offloads(device.name),
        )
        self._twins[number] = device
        commands = [
            f"ip link add {wire} mtu {remote.MTU - 100} {tunnel}"
            f" remote {remote.inner_address(self._node)}",
            f"echo 1 > /proc/sys/net/ipv6/conf/{wire}/disable_ipv6",
            no_offloads(wire),
            f"ip link set {wire} up",
            *splicing(wire, device.name),
        ]
        try:
            check(["sh", "-ec", "\n".join(commands)])
        except LabError:
            self._remove(number)
            raise

    def _remove(self, number: int) -> None:
        self._inside(f"ip link del {self._twins.pop(number).name}")
        check(["ip", "link", "del", f"wire{number}"])

    def _inside(self, *commands: str) -> None:
        remote.check(remote.on_node(self._node, ["sh", "-ec", "\n".join(commands)]))


def main(node: int) -> None:
    schema = ovs.db.idl.SchemaHelper(_SCHEMA)
    schema.register_columns("Interface", ["name", "type"])
    database = ovs.db.idl.Idl(f"unix:{os.environ['OVS_RUNDIR']}/db.sock", schema)
    links = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
    links.bind((0, _RTMGRP_LINK))
    wires = Wires(node)
    while True:
        with contextlib.suppress(OSError):
            while links.recv(1, socket.MSG_DONTWAIT):
                pass
        database.run()
        rows = database.tables["Interface"].rows.values()
        names = {row.name for row in rows if row.type in ("", "system")}
        poller = ovs.poller.Poller()
        try:
            wires.follow(_devices(names.union(SEGMENTS) - {MANAGEMENT}))
        except (LabError, OSError) as error:  # A device went while it was being wired.
            print(error, flush=True)
            poller.timer_wait(_RETRY_MS)
        database.wait(poller)
        poller.fd_wait(links.fileno(), ovs.poller.POLLIN)
        poller.block()


if __name__ == "__main__":
    main(int(sys.argv[1]))
