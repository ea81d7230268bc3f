"""Simulated machines: sets of namespaces in which to run commands and open sockets.

Every process of a lab is in one IPC namespace, pinned by a file. That is how
``down`` finds them all, whatever forked, daemonised or crashed in between.
"""

import contextlib
import os
import shlex
import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from flowtap import namespaces
from flowtap.lab import layout, processes
from flowtap.lab.errors import LabError

Argv = Sequence[str | os.PathLike[str]]

# A host gets its own /sys (to list its own devices) and /run (for the agents'
# namespaces and locks), and no name server (so that look-ups fail at once). New
# namespaces inherit the machine's IPv4 settings, which must not leak in.
_BOOT = """
set -e
mount -n -t sysfs sysfs /sys
cd {root}
mount -n -t tmpfs -o mode=755 tmpfs /run
mkdir -p {root} /run/netns /run/lock
mount -n --no-canonicalize --rbind . {root}
cd /
[ ! -e /etc/resolv.conf ] || mount -n --bind /dev/null /etc/resolv.conf
echo {name} > /proc/sys/kernel/hostname
ip link set lo up
cd /proc/sys/net
echo 0 > ipv4/ip_forward
for scope in all default; do
    echo 0 > ipv4/conf/$scope/rp_filter
    echo 1 > ipv4/conf/$scope/arp_ignore
done
echo 1 > ipv6/conf/default/addr_gen_mode
echo 0 > ipv6/conf/default/accept_ra
cd /
setsid sleep infinity </dev/null >/dev/null 2>&1 &
echo $!
"""


def environment() -> dict[str, str]:
    """The caller's environment, less what would point a command out of the lab."""
    env = {
        key: value
        for key, value in os.environ.items()
        if not key.startswith(("OS_", "OVS_")) and not key.lower().endswith("_proxy")
    }
    path = env.get("PATH", os.defpath)
    env["PATH"] = f"{layout.SCRIPTS}:{path}:/usr/sbin:/sbin"
    return env


def check(argv: Argv, what: str = "", **kwargs: Any) -> str:
    """Run a command that must succeed, and return its output."""
    kwargs.setdefault("env", environment())
    if "input" not in kwargs:
        kwargs["stdin"] = subprocess.DEVNULL
    done = subprocess.run(argv, capture_output=True, text=True, **kwargs)
    if done.returncode:
        raise LabError(
            f"{what or shlex.join(map(str, argv))} failed with status "
            f"{done.returncode}: {(done.stderr or done.stdout).strip()[-2000:]}"
        )
    return str(done.stdout)


def pin_membership(files: layout.Layout) -> None:
    pin = files.root / "ipc"
    pin.touch()
    check(["unshare", f"--ipc={pin}", "true"])


def kill_membership(files: layout.Layout) -> None:
    pin = files.root / "ipc"
    if pin.exists():
        processes.kill_members("ipc", pin)
        # This fails only where a crash came before the mount.
        subprocess.run(["umount", "--lazy", pin], capture_output=True)


class Host:
    """One machine of the lab. A sleeping process holds its namespaces."""

    def __init__(
        self, files: layout.Layout, name: str, env: Mapping[str, str] | None = None
    ) -> None:
        self._files = files
        self._name = name
        self._env = {"FLOWTAP_LAB": files.root.name, **(env or {})}
        self._holder = processes.Record(files.record(f"host-{name}"))

    def boot(self) -> None:
        script = _BOOT.format(root=layout.ROOT, name=shlex.quote(self._name))
        join = ["nsenter", f"--ipc={self._files.root / 'ipc'}"]
        new = ["unshare", "--net", "--uts", "--mount", "--propagation=slave"]
        pid = check([*join, *new, "sh", "-c", script], f"making {self._name}")
        self._holder.write(int(pid))

    def destroy(self) -> None:
        if self.exists():
            processes.kill_members("uts", Path(f"/proc/{self.pid}/ns/uts"))
        self._holder.path.unlink(missing_ok=True)

    def exists(self) -> bool:
        return self._holder.pid is not None

    @property
    def pid(self) -> int:
        """A process in this host's namespaces, for ``ip link ... netns``."""
        pid = self._holder.pid
        if pid is None:
            raise LabError(
                f"lab {self._files.root.name} has no running {self._name}; "
                "see 'flowtap-lab status'"
            )
        return pid

    def command(self, argv: Argv, cwd: str | os.PathLike[str] | None = None) -> Argv:
        """The command line that becomes ``argv`` on this host, with the same pid."""
        if isinstance(argv, str) or not argv:
            raise LabError(f"a command is a list of one or more words, not {argv!r}")
        enter = ["nsenter", f"--target={self.pid}", "--net", "--uts", "--ipc"]
        # Entering a mount namespace resets the working directory.
        resume = ["sh", "-c", 'cd "$0" && exec "$@"', os.path.abspath(cwd or ".")]
        return [*enter, "--mount", *resume, *argv]

    def environment(self, extra: Mapping[str, str] | None = None) -> dict[str, str]:
        return {**environment(), **self._env, **(extra or {})}

    def run(self, argv: Argv, **kwargs: Any) -> subprocess.CompletedProcess[Any]:
        """As ``subprocess.run``, capturing text. ``env`` adds to the environment."""
        if kwargs.pop("capture_output", True):
            kwargs = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **kwargs}
        return subprocess.run(**self._arguments(argv, kwargs))

    def popen(self, argv: Argv, **kwargs: Any) -> subprocess.Popen[Any]:
        """As ``subprocess.Popen``, in text mode. ``env`` adds to the environment."""
        return subprocess.Popen(**self._arguments(argv, kwargs))

    def _arguments(self, argv: Argv, kwargs: dict[str, Any]) -> dict[str, Any]:
        return {
            "text": True,
            **kwargs,
            "args": self.command(argv, kwargs.get("cwd")),
            "env": self.environment(kwargs.get("env")),
        }

    def check(
        self, argv: Argv, env: Mapping[str, str] | None = None, fds: Sequence[int] = ()
    ) -> str:
        """Run a command that must succeed, and return its output."""
        what = f"on {self._name}, {shlex.join(map(str, argv))}"
        command = self.command(argv, "/")
        return check(command, what, env=self.environment(env), pass_fds=fds)

    def configure(self, *commands: str) -> None:
        """Run shell commands, made of the lab's own words, until one fails."""
        self.check(["sh", "-ec", "\n".join(commands)])

    def spawn(
        self, argv: Argv, log: Path, env: Mapping[str, str], fds: Sequence[int] = ()
    ) -> int:
        """Start a daemon that is no child of the caller, and return its pid."""
        script = 'setsid "$@" </dev/null >>"$0" 2>&1 & echo $!'
        return int(self.check(["sh", "-c", script, log, *argv], env, fds))

    def socket(
        self,
        family: int = socket.AF_INET,
        type: int = socket.SOCK_STREAM,
        proto: int = 0,
    ) -> socket.socket:
        """A socket on this host, for use from any thread of the calling process."""
        with self.network():
            if family != socket.AF_PACKET:
                return socket.socket(family, type, proto)
            raw = _PacketSocket(family, type, proto)
        raw.host = self
        return raw

    def network(self) -> contextlib.AbstractContextManager[None]:
        """Put the calling thread, and no other, on this host's network for a while."""
        return namespaces.entered(f"/proc/{self.pid}/ns/net")


class _PacketSocket(socket.socket):
    """Python looks a device's name up in the caller's namespace, not the socket's."""

    host: Host

    def bind(self, address: Any, /) -> None:
        with self.host.network():
            super().bind(address)

    def sendto(self, *args: Any) -> int:
        with self.host.network():
            return super().sendto(*args)
