"""Neutron as the registrar of a member that is a VM."""

import contextlib
import logging
import socket
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from keystoneauth1 import loading
from keystoneauth1.adapter import Adapter
from openstack import exceptions
from openstack.connection import Connection
from oslo_config import cfg

from flowtap.client.api import Client
from flowtap.client.resources import FlowTapMonitor
from flowtap.model.contract import Delivery
from flowtap.model.ids import as_uuid
from flowtap.model.monitor import Mode
from flowtap.monitor.config import AUTH_GROUP
from flowtap.monitor.daemon import identity
from flowtap.monitor.daemon.keeper import NAME
from flowtap.monitor.daemon.registrar import (
    Deleted,
    Member,
    Monitor,
    Record,
    Rejected,
    Unknown,
)
from flowtap.monitor.errors import MonitorError
from flowtap.monitor.host.wiring import Interface

LOG = logging.getLogger(__name__)


class Neutron:
    name = "Neutron"
    gives_interface = False

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._options = options = conf.member
        if options.mode:
            raise MonitorError(
                "[member] mode needs pods_socket; in Neutron the monitor has its own"
            )
        auth = loading.load_auth_from_conf_options(conf, AUTH_GROUP)
        if auth is None:
            raise MonitorError(
                f"[{AUTH_GROUP}] auth_type is not set; put the member's login in "
                f"/etc/{NAME}/{NAME}.conf"
            )
        login = loading.load_session_from_conf_options(conf, AUTH_GROUP, auth=auth)
        where = {key: conf[AUTH_GROUP][key] for key in ("region_name", "interface")}
        self._client = Client(Connection(session=login, app_name=NAME, **where))
        self.barbican: Adapter | None = Adapter(
            login, service_type="key-manager", version="1", **where
        )
        self.poll_interval: float = options.poll_interval
        self.link_interval: float = options.link_interval

        self._arrivals = self._way_back = Interface(options.interface, "interface")
        self._return_port_id = None
        if options.return_interface not in (None, "", options.interface):
            self._way_back = Interface(options.return_interface, "return_interface")
            self._return_port_id = self._find_port(self._way_back, "return_port_id")
        elif options.return_port_id:
            raise MonitorError(
                "[member] return_port_id needs a return_interface of its own"
            )
        self._port_id = self._find_port(self._arrivals, "port_id")
        self.seat: Sequence[str | None]
        self.seat = options.monitor, self._port_id, self._return_port_id

    def _find_port(self, interface: Interface, option: str) -> str:
        if given := self._options[option]:
            return str(given).lower()
        mac = interface.read("address")
        return identity.find_port(mac, self._options.network_data, option)

    def interfaces(self) -> tuple[Interface, Interface]:
        return self._arrivals, self._way_back

    def find_monitor(self) -> Monitor:
        name = self._options.monitor
        try:
            found = self._look_up(name)
        except (exceptions.NotFoundException, exceptions.DuplicateResource) as error:
            raise MonitorError(
                f"{error.message}; check [member] monitor, and that the user has the "
                "role flowtap_monitor in the monitor's project"
            ) from None
        inline = found.mode == Mode.INLINE
        if self._return_port_id and not inline:
            raise MonitorError(
                f"monitor {name} is passive and takes no frames back; unset "
                "[member] return_interface"
            )
        return Monitor(found.id, inline, found.delivery == Delivery.VLAN)

    def _look_up(self, name: str) -> FlowTapMonitor:
        """A credential for one monitor may get that one by its id, but list none."""
        if not as_uuid(name):
            return self._client.find_monitor(name)
        try:
            return self._client.get_monitor(name)
        except exceptions.NotFoundException:
            with contextlib.suppress(exceptions.HttpException):
                return self._client.find_monitor(name)
            raise

    def register(self, monitor: Monitor) -> str:
        """Find the port's member, or else create it."""
        port_id, return_port_id = self._port_id, self._return_port_id
        member = self._find_member(monitor.id)
        if member is None:
            member = self._client.create_member(
                monitor.id,
                name=self._options.name or socket.gethostname(),
                port_id=port_id,
                weight=self._options.weight,
                **({"return_port_id": return_port_id} if return_port_id else {}),
            )
        if member.return_port_id != return_port_id:
            raise MonitorError(
                f"port {port_id} is member {member.id} with the return port "
                f"{member.return_port_id}, not {return_port_id}; correct [member] "
                "return_interface, or delete that member"
            )
        LOG.info("Port %s is member %s of monitor %s", port_id, member.id, monitor.id)
        return str(member.id)

    def _find_member(self, monitor_id: str) -> Any:
        members = self._client.members(monitor_id, port_id=self._port_id)
        return next((m for m in members if m.port_id == self._port_id), None)

    def assignments(self, member: Member, version: str | None) -> Mapping[str, Any]:
        try:
            return self._client.assignments(*member, version)
        except exceptions.NotFoundException as error:
            if self._find_member(member.monitor_id):
                raise Unknown(error) from None
            raise Deleted from None

    def report(self, member: Member, report: Mapping[str, Any]) -> None:
        self._client.report(*member, report)

    def leave(self, member: Member) -> None:
        """The switches find out by their probes, and Neutron by the silence."""

    def post_alerts(self, member: Member, alerts: list[Record]) -> None:
        ids = {"monitor_id": member.monitor_id, "member_id": member.id}
        with _validated():
            self._client.create_alerts([alert | ids for alert in alerts])

    def post_links(self, member: Member, links: list[Record]) -> None:
        with _validated():
            self._client.report_links(*member, links)

    def exchange_log_pages(self, member: Member, pages: list[Record]) -> list[Record]:
        return self._client.exchange_log_pages(*member, pages)


@contextlib.contextmanager
def _validated() -> Iterator[None]:
    try:
        yield
    except exceptions.BadRequestException as error:
        raise Rejected(error) from None
