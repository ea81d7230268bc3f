"""Turn an engine's command into one that runs in its cgroup and namespaces."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from flowtap.monitor.errors import MonitorError
from flowtap.monitor.host import commands
from flowtap.monitor.host.cgroup import Cgroup


class Confinement:
    def __init__(self, cgroup: Cgroup, isolate: bool, hidden: Sequence[Path]) -> None:
        self.cgroup = cgroup
        self._hidden = hidden
        #: The path of the engine's network namespace, which lasts as long as we do.
        self.network = _new_network() if isolate else None

    def command(self, argv: Sequence[str], privileges: Sequence[str]) -> list[str]:
        """Any step that fails ends the command, so the engine never runs unconfined."""
        setpriv = commands.find("setpriv")
        signal = "TERM"
        if self.network:
            kept = "".join(f",+{name}" for name in privileges)
            drop = [f"--bounding-set=-all{kept}", "--inh-caps=-all"]
            argv = [
                *(commands.find("nsenter"), f"--net={self.network}"),
                *(commands.find("unshare"), "--pid", "--ipc", "--uts", "--mount-proc"),
                "--kill-child=TERM",
                *_after(self._mounts(), [setpriv, *drop, "--no-new-privs", *argv]),
            ]
            signal = "KILL"  # unshare ignores SIGTERM.
        joins = [
            f"echo $$ > {shlex.quote(str(group / 'cgroup.procs'))}"
            for group in self.cgroup.directories
        ]
        return [setpriv, f"--pdeathsig={signal}", *_after(joins, argv)]

    def _mounts(self) -> list[str]:
        # This shows the engine's own interfaces, and covers the cgroups.
        mounts = ["mount -n -t sysfs -o ro flowtap /sys"]
        for path in self._hidden:
            cover = "-t tmpfs -o ro flowtap" if path.is_dir() else "--bind /dev/null"
            if path.exists():
                mounts.append(f"mount -n {cover} {shlex.quote(str(path))}")
        return mounts


def _after(steps: Sequence[str], argv: Sequence[str]) -> list[str]:
    return ["/bin/sh", "-ec", "\n".join([*steps, 'exec "$@"']), "confine", *argv]


def _new_network() -> str:
    with subprocess.Popen(
        [commands.find("unshare"), "--net", "/bin/sh", "-c", "echo; read _"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as holder:
        assert holder.stdout and holder.stderr
        if not holder.stdout.readline():
            raise MonitorError(
                f"cannot isolate the engine: {holder.stderr.read().strip()}; give the "
                "daemon CAP_SYS_ADMIN, or set [engine] isolate = false"
            )
        descriptor = os.open(f"/proc/{holder.pid}/ns/net", os.O_RDONLY)
    return f"/proc/{os.getpid()}/fd/{descriptor}"
