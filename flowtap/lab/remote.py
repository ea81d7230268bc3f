"""From inside a QEMU guest, use control planes that run outside it.

Emulation makes Keystone and Neutron's server too slow, and they never touch the
datapath. So ``tools/kernel`` keeps them outside, behind ``remote_server``, and
a VXLAN link joins the two halves of each lab's management network.
"""

import os
import xmlrpc.client
from typing import Any

from flowtap.lab import layout
from flowtap.lab.errors import LabError
from flowtap.lab.fabric import MANAGEMENT, Fabric
from flowtap.lab.host import check
from flowtap.lab.services import Service

PORT = 8000
#: The guest's control host only runs clients.
CLIENT_ADDRESS = "198.18.0.2"
#: Where the guest sees the other side's lab directories.
_LABS = layout.ROOT / ".remote"


def address() -> str | None:
    """Where the control planes are, if they are not on this machine."""
    return os.environ.get("FLOWTAP_LAB_REMOTE")


def call(method: str, *args: Any) -> Any:
    url = f"http://{address()}:{PORT}"
    try:
        with xmlrpc.client.ServerProxy(url, allow_none=True) as server:
            return getattr(server, method)(*args)
    except xmlrpc.client.Fault as fault:
        raise LabError(f"outside the guest: {fault.faultString}") from None


def join(fabric: Fabric, vni: int, peer: str) -> None:
    """Extend the management segment to the lab's other half."""
    device = ["ip", "link", "add", "other-half", "netns", str(fabric.pid)]
    tunnel = ["type", "vxlan", "id", str(vni), "remote", peer, "dstport", "4789"]
    check([*device, "mtu", "9000", *tunnel])
    fabric.configure(f"ip link set other-half master {MANAGEMENT} up")


class RemoteService(Service):
    """A daemon of the control plane, seen from the guest."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.log_path = _LABS / self.log_path.relative_to(layout.ROOT)

    def _call(self, method: str, *args: Any) -> Any:
        return call("service", self.files.root.name, self.name, method, *args)

    def is_running(self) -> bool:
        return bool(self._call("is_running"))

    def start(self, wait: bool = True) -> None:
        self._call("start", wait)

    def stop(self) -> None:
        self._call("stop")

    def kill(self) -> None:
        self._call("kill")
