"""Run the real ``flowtap-monitor`` in a lab's VM.

    daemon = monitor.start(lab, vm, monitor_id, "suricata", cpu_limit=0.1)
    daemon.member_id, daemon.records(project_id, "eve")
    daemon.stop()

The member is passive or inline as that monitor's ``mode`` says. The engine is
"zeek", "suricata", "none" for the gate alone, or None for the daemon's default.
"""

import contextlib
import json
import os
import shutil
import signal
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil
from openstack.exceptions import SDKException

from flowtap.client.api import Client
from flowtap.client.calls.credentials import MonitorCredential
from flowtap.lab import guest, layout, processes, users
from flowtap.lab.errors import LabError
from flowtap.lab.fabric import MANAGEMENT
from flowtap.lab.host import Host
from flowtap.lab.vm import Vm
from flowtap.monitor import config
from flowtap.monitor.daemon import keeper

if TYPE_CHECKING:
    from flowtap.lab.lab import Lab

_MANAGEMENT_NIC = "mgmt0"
_RETURN_NIC = "eth1"
_LIMITS = ("cpu_limit", "memory_limit_mb")
_ADDRESSES = range(100, 200)

# A host's own /sys covers the machine's cgroups, which limits need.
_WITH_CGROUPS = """
umount -n /sys
mkdir -p /run/cgroups
mount -n --rbind /sys/fs/cgroup /run/cgroups
mount -n -t sysfs sysfs /sys
mount -n --rbind /run/cgroups /sys/fs/cgroup
umount -n --lazy /run/cgroups
exec "$@"
"""


def start(
    lab: "Lab",
    vm: Vm,
    monitor: str,
    engine: str | None = None,
    *,
    return_vm: Vm | None = None,
    wait: bool = True,
    login: Mapping[str, str] | None = None,
    **options: object,
) -> "Daemon":
    """Make the VM's port a member of the monitor: one of admin's, or of ``login``'s.

    ``options`` are the daemon's, of any section, such as ``cpu_limit``,
    ``zeek_scripts`` or ``weight``. For a two-armed member, ``return_vm`` gives its
    port and its NIC to ``vm``. A later call for the same VM finds the same state.
    """
    connect_to_api(lab, vm)
    member = {"monitor": monitor, "interface": "eth0", "port_id": vm.port_id}
    if return_vm:
        member |= {"return_interface": _RETURN_NIC, "return_port_id": return_vm.port_id}
        if not _has(vm, _RETURN_NIC):
            return_vm.configure(
                f"ip link set eth0 down; ip link set eth0 name {_RETURN_NIC}",
                f"ip link set {_RETURN_NIC} netns {vm.pid}",
            )
    login = login or {"auth_type": "password", **users.credentials("monitor")}
    directory = lab.files.root / "monitors" / f"{vm.name}-{vm.port_id[:8]}"
    daemon = Daemon(vm, directory, login, engine, **{**member, **options})
    daemon.start(wait)
    return daemon


def login_for(lab: "Lab", vm: Vm) -> dict[str, str]:
    """That of the user ``monitor``, who is given its role in the port's project."""
    admin: Any = lab.connect("admin")
    project_id = admin.network.get_port(vm.port_id).project_id
    user, keystone = "monitor", admin.identity
    (role,) = users.USERS[user].roles
    found = keystone.find_user(user), keystone.find_role(role)
    keystone.assign_project_role_to_user(project_id, *found)
    login = {"auth_type": "password", **users.credentials(user)}
    del login["project_name"]
    return login | {"project_id": project_id}


def credential_for(lab: "Lab", monitor: str, user: str) -> MonitorCredential:
    """As that user would make it, with no help from an admin."""
    client = Client(lab.connect(user))
    try:
        return client.create_monitor_credential(client.find_monitor(monitor))
    except SDKException as error:
        raise LabError(f"{user} cannot run {monitor}: {error.message}") from None


def _has(host: Host, device: str) -> bool:
    return host.run(["ip", "link", "show", "dev", device]).returncode == 0


def connect_to_api(lab: "Lab", vm: Vm) -> None:
    """Give the VM a second NIC, on the management network."""
    if _has(vm, _MANAGEMENT_NIC):
        return
    # The name of the cable's end reserves the address, until the VM is deleted.
    for number in _ADDRESSES:
        end = f"monitor-{number}"
        try:
            lab.fabric.cable(end, vm, _MANAGEMENT_NIC, lab.options.mtu)
        except LabError:
            if _has(lab.fabric, end):
                continue
            raise
        lab.fabric.attach(end, MANAGEMENT)
        network = layout.CONTROL_ADDRESS.rpartition(".")[0]
        guest.bring_up(vm, _MANAGEMENT_NIC, [guest.Address(f"{network}.{number}/24")])
        return
    raise LabError(f"a lab has room for {len(_ADDRESSES)} monitor VMs; delete some")


def _family(pid: int | None) -> list[psutil.Process]:
    if pid:
        with contextlib.suppress(psutil.Error):
            top = psutil.Process(pid)
            return [top, *top.children(recursive=True)]
    return []


class Daemon:
    """One ``flowtap-monitor`` on a host, with all its files in one directory."""

    def __init__(
        self,
        host: Host,
        directory: Path,
        login: Mapping[str, str],
        engine: str | None,
        **options: object,
    ) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.host = host
        self.state_directory = directory / "state"
        self.log_directory = directory / "logs"
        #: What the daemon and its engine print.
        self.output = directory / "output.log"
        self.config_file = directory / "flowtap-monitor.conf"
        self._record = processes.Record(directory / "pid")
        self._cgroups: list[str] = []
        self._sections: dict[str, dict[str, object]] = {
            "member": {
                "state_directory": self.state_directory,
                "report_interval": 2,
                "link_interval": 2,
            },
            # A short buffer shows overload soon; and the machine may be very busy.
            "engine": {"name": engine, "buffer_mb": 1, "hang_timeout": 20}
            # A VM of the lab has no cgroup of its own.
            | dict.fromkeys(_LIMITS, 0),
            "logs": {"directory": self.log_directory},
            config.AUTH_GROUP: dict(login),
        }
        self.configure(**options)

    def configure(self, **options: object) -> None:
        """Change options for the next start. None gives an option its default."""
        # Where two sections have a name, it means the first one's.
        groups = {
            o.dest: group for group, opts in config.list_opts()[::-1] for o in opts
        }
        for name, value in options.items():
            if name not in groups:
                raise LabError(f"flowtap-monitor has no option {name!r}")
            self._sections[groups[name]][name] = value
        lines = []
        for section, values in self._sections.items():
            lines.append(f"[{section}]")
            for name, value in values.items():
                # A tuple is for an option that is repeated.
                text = ",".join(map(str, value)) if isinstance(value, list) else value
                texts = text if isinstance(text, tuple) else [text]
                lines += [f"{name} = {each}" for each in texts if each is not None]
        self.config_file.write_text("\n".join(lines) + "\n")

    def start(self, wait: bool = True) -> None:
        if self.pid:
            raise LabError(
                f"the daemon of {self.config_file} is running; stop it first"
            )
        (self.state_directory / "status.json").unlink(missing_ok=True)
        argv = ["flowtap-monitor", "--config-file", str(self.config_file)]
        if any(self._sections["engine"][name] != 0 for name in _LIMITS):
            argv = ["unshare", "--mount", "sh", "-ec", _WITH_CGROUPS, "sh", *argv]
        self._record.write(self.host.spawn(argv, self.output, {}))
        if wait:
            self.wait()

    def wait(self) -> None:
        """Until it is a member and its engine works. Raises if the daemon ends."""

        def ready() -> bool:
            if not self.pid:
                said = self.output.read_text()[-3000:]
                raise LabError(f"flowtap-monitor has ended:\n{said}")
            status = self.status
            pids = (pid for name, pid in status.items() if name.endswith("_pid"))
            return bool(status.get("member_id")) and all(pids)

        processes.wait_for(f"flowtap-monitor; see {self.output}", ready)

    def reload(self) -> None:
        """As ``systemctl reload``, but wait until the old daemon has ended."""
        self.wait()
        old, start = self.status["daemon_pid"], self.output.stat().st_size
        self._signal(signal.SIGHUP, _family(self.pid)[:1])

        def done() -> bool:
            said = self.output.read_bytes()[start:].decode(errors="replace")
            if keeper.FAILED in said or not self.pid:
                raise LabError(f"flowtap-monitor was not reloaded:\n{said[-3000:]}")
            return bool(self.status.get("daemon_pid", old) != old)

        processes.wait_for(f"the reload; see {self.output}", done)

    @property
    def status(self) -> dict[str, Any]:
        """The daemon's ``status.json``, with its last ``report``; or empty."""
        try:
            status = json.loads((self.state_directory / "status.json").read_text())
        except FileNotFoundError:
            return {}
        self._cgroups = status["cgroups"]
        return dict(status)

    @property
    def member_id(self) -> str:
        saved = json.loads((self.state_directory / "member.json").read_text())
        return str(saved["member_id"])

    @property
    def pid(self) -> int | None:
        return self._record.pid

    @property
    def engine_pid(self) -> int | None:
        """Suricata's or passive Zeek's, or else the gate's, while it works."""
        return self.status.get("engine_pid")

    @property
    def gate_pid(self) -> int | None:
        """An inline member's gate's, while it works."""
        return self.status.get("gate_pid")

    def records(self, project_id: str | None, log: str) -> list[dict[str, Any]]:
        """A project's log, such as "conn" or "eve". None stands for the operator."""
        owner = f"projects/{project_id}" if project_id else "operator"
        files = (self.log_directory / owner).glob(f"{log}.*")
        return [
            json.loads(line)
            for path in sorted(files, key=lambda p: (len(p.suffixes) == 1, p))
            # The last piece is empty, or a line that is still being written.
            for line in path.read_text().split("\n")[:-1]
        ]

    def stop(self) -> None:
        """In order: when it returns, the open connections are in the logs."""
        self.resume()
        self._end(processes.patience())

    def kill(self) -> None:
        """The daemon and its engine at once, as when the VM loses power."""
        self._signal(signal.SIGKILL, self._processes())
        self._end(0)

    def pause(self) -> None:
        """Freeze the daemon and its engine, as when the VM hangs."""
        self._signal(signal.SIGSTOP, self._processes())

    def resume(self) -> None:
        self._signal(signal.SIGCONT, self._processes()[::-1])

    def kill_engine(self) -> None:
        """The daemon restarts it."""
        self._signal(signal.SIGKILL, _family(self.pid and self.engine_pid))

    def pause_engine(self) -> None:
        """The daemon restarts it after ``hang_timeout``."""
        self._signal(signal.SIGSTOP, _family(self.pid and self.engine_pid))

    def kill_gate(self) -> None:
        """With its Zeek, if it has one. The daemon restarts it."""
        self._signal(signal.SIGKILL, _family(self.pid and self.gate_pid))

    def pause_gate(self) -> None:
        """The daemon restarts it after ``hang_timeout``."""
        self._signal(signal.SIGSTOP, _family(self.pid and self.gate_pid))

    def remove(self) -> None:
        """Kill it, and delete its state and its logs."""
        self.kill()
        shutil.rmtree(self.output.parent)

    def _processes(self) -> list[psutil.Process]:
        self._cgroups = self.status.get("cgroups", self._cgroups)
        return _family(self.pid)

    def _signal(self, number: int, targets: list[psutil.Process]) -> None:
        for target in targets:
            with contextlib.suppress(psutil.NoSuchProcess):
                target.send_signal(number)

    def _end(self, grace: float) -> None:
        self._record.end(grace)
        # A daemon that was killed has left them, and they outlast the lab.
        deadline = time.monotonic() + 10
        for group in self._cgroups:
            while os.path.exists(group) and time.monotonic() < deadline:
                with contextlib.suppress(OSError):
                    os.rmdir(group)
                time.sleep(0.05)
