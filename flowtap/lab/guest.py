"""What a guest's operating system does to its network interface."""

import ipaddress
import os
import socket
import struct
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from flowtap.lab.errors import LabError
from flowtap.lab.fabric import no_offloads
from flowtap.lab.host import Host
from flowtap.lab.processes import patience, wait_for

_RARP = 0x8035

_DHCP_SCRIPT = """\
#!/bin/sh
[ "$1" = bound ] || exit 0
ip address replace "$ip/$mask" dev "$interface"
[ -z "$router" ] || ip route replace default via "${router%% *}"
"""


class Address(NamedTuple):
    #: With its prefix length.
    cidr: str
    gateway: str | None = None

    @property
    def version(self) -> int:
        return ipaddress.ip_interface(self.cidr).version


def parse_address(text: str) -> Address:
    try:
        return Address(ipaddress.ip_interface(text).with_prefixlen)
    except ValueError:
        raise LabError(f"{text!r} is not an address like 203.0.113.1/24") from None


def addresses_of(
    port: Mapping[str, Any], subnets: Mapping[str, Mapping[str, Any]]
) -> list[Address]:
    found = []
    for fixed in port["fixed_ips"]:
        subnet = subnets[fixed["subnet_id"]]
        length = subnet["cidr"].partition("/")[2]
        found.append(Address(f"{fixed['ip_address']}/{length}", subnet["gateway_ip"]))
    return found


def bring_up(
    guest: Host, device: str, addresses: Iterable[Address], mac: str | None = None
) -> None:
    """Replace a device's addresses. It sends nothing of its own unless it has IPv6."""
    addresses = list(addresses)
    knobs = f"/proc/sys/net/ipv6/conf/{device}"
    commands = [
        f"ip address flush dev {device}",
        f"echo 1 > {knobs}/disable_ipv6",
        no_offloads(device),
    ]
    if mac:
        commands.append(f"ip link set {device} address {mac}")
    if any(address.version == 6 for address in addresses):
        commands += [
            f"echo 0 > {knobs}/accept_dad",
            f"echo 0 > {knobs}/addr_gen_mode",
            f"echo 0 > {knobs}/disable_ipv6",
        ]
    commands.append(f"ip link set {device} up")
    for address in addresses:
        flags = "nodad" if address.version == 6 else ""
        commands.append(f"ip address add {address.cidr} dev {device} {flags}")
    # The first address of each family decides its default route.
    own = {None, *(address.cidr.partition("/")[0] for address in addresses)}
    gateways = {a.version: a.gateway for a in addresses[::-1] if a.gateway not in own}
    commands += [
        f"ip -{version} route replace default via {gateway} dev {device} onlink"
        for version, gateway in gateways.items()
    ]
    guest.configure(*commands)


def add_vlan_device(guest: Host, vlan: int, mtu: int) -> str:
    name = f"eth0.{vlan}"
    add = ["ip", "link", "add", name, "link", "eth0", "type", "vlan", "id", str(vlan)]
    if guest.run(add).returncode:
        relay = [sys.executable, "-m", "flowtap.lab.vlan_device", name, str(vlan)]
        guest.spawn(relay, Path(os.devnull), {})
        wait_for(name, lambda: not guest.run(["ip", "link", "show", name]).returncode)
    guest.configure(f"ip link set {name} mtu {mtu}")
    return name


def lease(guest: Host, directory: Path) -> None:
    """Get eth0's IPv4 address and default route by DHCP, once."""
    script = directory / "udhcpc.sh"
    script.write_text(_DHCP_SCRIPT)
    # The lab's own directory is often on a file system that forbids execution.
    guest.configure(
        f"install -m 755 {script} /run/udhcpc.sh",
        f"busybox udhcpc -i eth0 -s /run/udhcpc.sh -f -q -n -T 1 -t {patience()}",
    )


def announce(guest: Host, mac: str) -> None:
    """Send the RARP request by which QEMU tells switches where a guest now is."""
    own = bytes.fromhex(mac.replace(":", ""))
    header = struct.pack("!HHHBBH", _RARP, 1, 0x0800, 6, 4, 3)
    frame = b"\xff" * 6 + own + header + (own + bytes(4)) * 2
    with guest.network(), socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
        raw.sendto(frame.ljust(60, b"\0"), ("eth0", _RARP))
