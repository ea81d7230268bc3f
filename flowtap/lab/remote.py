"""Boot and reach the QEMU guest that lends a lab its kernel's datapath.

Emulation makes Python dozens of times slower, so the guest runs only each node's
ovs-vswitchd, in a network namespace named after the node. The rest of the node stays
outside. One more segment of the fabric joins the two halves.
"""

import json
import os
import shlex
import socket
from collections.abc import Sequence

from flowtap.lab import layout, processes
from flowtap.lab.errors import LabError
from flowtap.lab.fabric import Fabric

SEGMENT = "guest"
#: Room for the largest frame of a lab, with its tags, inside VXLAN.
MTU = 9200
_ADDRESS = "198.19.255.1"
_PORT = 8000
_TAP = "qemu"


def outer_address(node: int) -> str:
    return f"198.19.255.{10 + node}"


def inner_address(node: int) -> str:
    return f"198.19.255.{110 + node}"


def launcher() -> str | None:
    """The program by which ``tools/kernel`` offers to boot a guest."""
    return os.environ.get("FLOWTAP_LAB_GUEST")


def is_used_by(files: layout.Layout) -> bool:
    return files.record(SEGMENT).exists()


def boot(files: layout.Layout, fabric: Fabric, program: str) -> None:
    fabric.configure(
        f"ip link add {SEGMENT} up type bridge mcast_snooping 0",
        f"ip address add 198.19.255.2/24 dev {SEGMENT}",
        f"ip tuntap add {_TAP} mode tap",
        f"ip link set {_TAP} mtu {MTU} master {SEGMENT} up",
    )
    log, qemu = files.log(SEGMENT), processes.Record(files.record(SEGMENT))
    argv = [program, _TAP, f"{_ADDRESS}/24", str(MTU), str(_PORT)]
    qemu.write(fabric.spawn(argv, log, {}))

    def answers() -> bool:
        if qemu.pid is None:
            said = log.read_text(errors="replace")[-2000:]
            raise LabError(f"the QEMU guest ended while booting. It said:\n{said}")
        try:
            with fabric.network():
                check(["true"])
        except OSError:
            return False
        return True

    processes.wait_for(f"the QEMU guest; see {log}", answers)


def request(**fields: object) -> socket.socket:
    """Ask ``remote_server``. The calling thread must be on a node or the fabric."""
    connection = socket.create_connection((_ADDRESS, _PORT))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    body = json.dumps(fields).encode()
    connection.sendall(len(body).to_bytes(4) + body)
    return connection


def on_node(node: int, argv: Sequence[str]) -> list[str]:
    return ["nsenter", f"--net=/run/netns/{layout.host_name(node)}", *argv]


def check(argv: Sequence[str]) -> str:
    """Run a command that must succeed in the guest, and return all that it wrote."""
    with request(argv=argv) as connection, connection.makefile("rb") as stream:
        connection.settimeout(processes.patience())
        output, _, status = stream.read().decode(errors="replace").rpartition("\0")
    if status != "0":
        raise LabError(
            f"in the QEMU guest, {shlex.join(argv)} failed with status "
            f"{status or 'unknown'}: {output.strip()[-2000:]}"
        )
    return output
