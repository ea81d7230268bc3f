"""Run a QEMU guest, and control planes for the labs inside it, until it ends.

Run as ``python -m flowtap.lab.remote_server TAP ADDRESS/30 QEMU...``, in a
network namespace of its own.
"""

import ipaddress
import itertools
import signal
import subprocess
import sys
import xmlrpc.server
from typing import Any

from flowtap.lab import remote
from flowtap.lab.errors import LabError
from flowtap.lab.host import check
from flowtap.lab.lab import Lab
from flowtap.lab.node import Node
from flowtap.lab.options import Options
from flowtap.lab.services import Service


class ControlPlane(Lab):
    """The half of a lab that has no nodes."""

    def nodes(self) -> list[Node]:
        return []

    def services(self) -> list[Service]:
        return [service for service in super().services() if service.node is None]


class ControlPlanes:
    """What the guest may ask for. It reaches only the labs that it brought up."""

    def __init__(self, guest: str) -> None:
        self.labs: dict[str, Lab] = {}
        self._guest = guest
        self._vnis = itertools.count(1)

    def up(self, name: str, options: str) -> int:
        lab = ControlPlane(name)
        lab.up(Options.from_json(options))
        self.labs[name] = lab
        vni = next(self._vnis)
        remote.join(lab.fabric, vni, self._guest)
        return vni

    def down(self, name: str) -> None:
        if name in self.labs:
            self.labs.pop(name).down()

    def service(self, name: str, service: str, method: str, *args: Any) -> Any:
        if method not in ("is_running", "start", "stop", "kill"):
            raise LabError(f"a service has no method {method}")
        return getattr(self.labs[name].service(service), method)(*args)


def main(tap: str, cidr: str, *qemu: str) -> int:
    own = ipaddress.ip_interface(cidr).ip
    check(["ip", "tuntap", "add", tap, "mode", "tap"])
    check(["ip", "link", "set", tap, "mtu", "9100", "up"])
    check(["ip", "address", "add", cidr, "dev", tap])
    planes = ControlPlanes(guest=str(own + 1))
    server = xmlrpc.server.SimpleXMLRPCServer(
        (str(own), remote.PORT), logRequests=False, allow_none=True
    )
    server.register_instance(planes)
    server.timeout = 0.5
    guest = subprocess.Popen(qemu)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: guest.terminate())
    try:
        while guest.poll() is None:
            server.handle_request()
    finally:
        guest.kill()
        for lab in planes.labs.values():
            lab.down()
    return guest.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
