"""The private network namespace, in which the devices of all stacks are."""

import contextlib
import errno
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

from pyroute2 import IPRoute, NetlinkError

from flowtap import namespaces
from flowtap.pods.errors import PodsError


@contextlib.contextmanager
def netlink(aim: str, namespace: str | Path | None = None) -> Iterator[IPRoute]:
    """The thread is in that namespace meanwhile. None is the host's."""
    with contextlib.ExitStack() as undo:
        try:
            if namespace:
                undo.enter_context(namespaces.entered(namespace))
            yield undo.enter_context(IPRoute(groups=0))
        except NetlinkError as error:
            raise PodsError(f"cannot {aim}: {error.args[1]}") from None
        except OSError as error:
            raise PodsError(f"cannot {aim}: {error}") from None


def run(*argv: str | Path, text: str = "") -> str:
    try:
        done = subprocess.run(argv, input=text, capture_output=True, text=True)
    except FileNotFoundError:
        raise PodsError(f"the command {argv[0]} is not installed") from None
    if done.returncode:
        raise PodsError(f"{argv[0]} failed: {done.stderr.strip()}")
    return done.stdout


class Home:
    """A bind mount holds it, and so all of the stack, while no daemon runs."""

    def __init__(self, state: Path) -> None:
        self.path = state / "net"

    @property
    def exists(self) -> bool:
        namespaces = Path("/proc/self/ns/net").stat().st_dev
        return self.path.exists() and self.path.stat().st_dev == namespaces

    def create(self) -> None:
        if self.exists:
            return
        self.path.touch()
        # Or each device would get an address, and speak for itself.
        quiet = "echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6 || true"
        run("unshare", f"--net={self.path}", "sh", "-c", quiet)

    def destroy(self) -> None:
        if self.exists:
            run("umount", "--lazy", self.path)
        self.path.unlink(missing_ok=True)

    def entered(self) -> contextlib.AbstractContextManager[None]:
        return namespaces.entered(self.path)

    def devices(self) -> set[int]:
        with self.entered():
            return {index for index, _ in socket.if_nameindex()}

    def delete(self, *devices: int) -> None:
        """They may have gone already, with their other ends."""
        with netlink("delete a device", self.path) as links:
            for index in devices:
                try:
                    links.link("del", index=index)
                except NetlinkError as error:
                    if error.code != errno.ENODEV:
                        raise
