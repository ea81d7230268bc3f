"""Make two network devices fit to be the ends of the wire."""

import socket
import subprocess

from flowtap.edge.errors import EdgeError


def indexes(outside: str, inside: str) -> tuple[int, int]:
    if outside == inside:
        raise EdgeError(f"--outside and --inside are both {inside}. Name two devices")
    known = {name: index for index, name in socket.if_nameindex()}
    for name in (outside, inside):
        if name not in known:
            raise EdgeError(f"there is no device {name!r}, only {', '.join(known)}")
    return known[outside], known[inside]


def prepare(*names: str) -> None:
    """XDP loses a VLAN tag that the card takes off, and cannot send merged frames."""
    for name in names:
        for command in (
            ["ethtool", "--features", name, "rxvlan", "off", "lro", "off"],
            ["ip", "link", "set", "dev", name, "promisc", "on", "up"],
        ):
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                raise EdgeError(f"{' '.join(command)} failed: {done.stderr.strip()}")
