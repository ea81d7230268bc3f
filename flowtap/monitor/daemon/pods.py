"""The node's flowtap-pods as the registrar of a member that serves pods."""

import logging
import socket
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from keystoneauth1.adapter import Adapter
from oslo_config import cfg

from flowtap import pod_sync
from flowtap.model.monitor import Mode
from flowtap.monitor.daemon.registrar import Member, Monitor, Record, Rejected, Unknown
from flowtap.monitor.errors import MonitorError
from flowtap.monitor.host.wiring import Interface

LOG = logging.getLogger(__name__)

_PATIENCE_SECONDS = 5


class Pods:
    name = "flowtap-pods"
    gives_interface = True
    # A new pod is closed until the member has its rules.
    poll_interval = 0.1
    # The node makes the links itself.
    link_interval = 0.0
    barbican: Adapter | None = None

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        options = conf.member
        if not options.mode:
            raise MonitorError("[member] pods_socket needs mode: inline or passive")
        for option in ("port_id", "return_interface", "return_port_id"):
            if options[option]:
                raise MonitorError(
                    f"[member] {option} is for a member in Neutron; unset it, or "
                    "pods_socket"
                )
        self._path: str = options.pods_socket
        self._join = join = pod_sync.Join(
            options.monitor, Mode(options.mode), options.interface
        )
        self.seat: Sequence[str | None]
        self.seat = self.name, join.monitor, join.mode, join.interface
        self._reporting = threading.Lock()
        self._has_left = False

    def interfaces(self) -> tuple[Interface, Interface]:
        interface = Interface(self._join.interface, "interface")
        return interface, interface

    def find_monitor(self) -> Monitor:
        """It exists by having members."""
        return Monitor(self._join.monitor, self._join.mode is Mode.INLINE, tagged=True)

    def register(self, monitor: Monitor) -> str:
        """A node has one member of each monitor, so the two share their name."""
        with open("/proc/self/ns/net", "rb") as network:
            self._call(self._join, [network.fileno()])
        LOG.info("Joined %s as monitor %s", self.name, monitor.id)
        return monitor.id

    def assignments(self, member: Member, version: str | None) -> Mapping[str, Any]:
        answer = self._call(pod_sync.Poll(member.id, version))
        return {"version": answer.version, "assignments": answer.assignments}

    def report(self, member: Member, report: Mapping[str, Any]) -> None:
        with self._reporting:
            if not self._has_left:
                self._call(pod_sync.Report(member.id, dict(report)))

    def leave(self, member: Member) -> None:
        """Otherwise pods that may fail open would wait until our silence is noticed."""
        with self._reporting:
            self._has_left = True
            self._call(pod_sync.Report(member.id, {"running": False, "loaded": []}))

    def post_alerts(self, member: Member, alerts: list[Record]) -> None:
        self._call(pod_sync.Alerts(member.id, alerts))

    def post_links(self, member: Member, links: list[Record]) -> None:
        """None are collected."""

    def exchange_log_pages(self, member: Member, pages: list[Record]) -> list[Record]:
        """Only Neutron has searches."""
        return []

    def _call(
        self, call: pod_sync.MemberCall, descriptors: Sequence[int] = ()
    ) -> pod_sync.Answer:
        """Raises `OSError` while the daemon is away."""
        line = msgspec.json.encode(call) + b"\n"
        try:
            with socket.socket(socket.AF_UNIX) as link, link.makefile("rb") as replies:
                link.settimeout(_PATIENCE_SECONDS)
                link.connect(self._path)
                sent = socket.send_fds(link, [line], descriptors) if descriptors else 0
                if rest := line[sent:]:
                    link.sendall(rest)
                answer = msgspec.json.decode(replies.readline(), type=pod_sync.Answer)
        except (OSError, msgspec.DecodeError) as error:
            raise OSError(f"no answer at {self._path}: {error}") from None
        if answer.is_unknown:
            raise Unknown(f"{self.name} has lost this member, which joins again")
        if answer.error:
            raise Rejected(f"{self.name} says: {answer.error}")
        return answer
