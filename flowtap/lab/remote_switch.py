"""Stand in, on a node, for its ovs-vswitchd in the QEMU guest.

Run as ``python -m flowtap.lab.remote_switch NODE``. It lives as long as the real one,
repeats its log, passes signals on, and offers its sockets where ovs-ofctl and
ovs-appctl look for them.
"""

import fcntl
import os
import shutil
import signal
import socket
import sys
import threading
from pathlib import Path

from flowtap.lab import layout, remote
from flowtap.lab.remote_server import join

OVSDB_PORT = 6640
#: Stands for SIGSTOP, which no process can catch and pass on.
PAUSE = signal.SIGTSTP
_BRIDGES = (
    "br-int",
    "br-tun",
    "br-flowtap",
    *(f"br-{name}" for name in layout.PHYSNETS),
)


def _offer(here: Path, there: str) -> None:
    here.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(here))
    listener.listen()

    def relay(client: socket.socket) -> None:
        with client, remote.request(socket=there) as connection:
            join(client, connection)

    def accept() -> None:
        while True:
            client, _ = listener.accept()
            threading.Thread(target=relay, args=(client,), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()


def main(node: int) -> None:
    here, there = Path(os.environ["OVS_RUNDIR"]), f"/run/{layout.host_name(node)}"
    for bridge in _BRIDGES:
        _offer(here / f"{bridge}.mgmt", f"{there}/{bridge}.mgmt")
    _offer(here / f"ovs-vswitchd.{os.getpid()}.ctl", f"{there}/ctl")
    database = f"tcp:{remote.outer_address(node)}:{OVSDB_PORT}"
    argv = [
        "env",
        f"OVS_RUNDIR={there}",
        str(shutil.which("ovs-vswitchd")),
        database,
        "--unixctl=ctl",
    ]
    with (
        (here / "ovs-vswitchd.pid").open("w") as pidfile,
        remote.request(argv=remote.on_node(node, argv)) as switch,
    ):
        # ovs-appctl trusts the file only while its writer holds the lock.
        fcntl.lockf(pidfile, fcntl.LOCK_EX)
        print(os.getpid(), file=pidfile, flush=True)

        def pass_on(number: int, _: object) -> None:
            switch.sendall(bytes([signal.SIGSTOP if number == PAUSE else number]))

        for number in (signal.SIGTERM, signal.SIGCONT, PAUSE):
            signal.signal(number, pass_on)
        for line in switch.makefile(errors="replace"):
            print(line.replace("\0", "exit status ").rstrip(), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]))
