"""Read and mark br-int's ports, in the Neutron agent's copy of OVSDB."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from ovsdbapp.backend.ovs_idl import event, idlutils

from flowtap_agent.compile.topology import DEAD_VLAN, Bridge, SwitchPort
from flowtap_agent.neutron_private import watch_rows
from flowtap_agent.switch.ovsdb import (
    TUNNEL_PORT,
    TUNNELS,
    WATCHED,
    Ovsdb,
    is_news,
    optional,
)

#: Why a port must pass no frame unless FlowTap's flows are in the switch.
REDIRECTED, WAITING = "redirected", "waiting"

_CLOSED, _GUARDED = "flowtap-closed", "flowtap-guarded"


class _Observer(event.RowEvent):
    """Does its work in `match_fn`, which runs in the connection's own thread.

    It never matches, or ovsdbapp would format and copy the row. For a bridge that
    means all its ports, each time that one is plugged.
    """

    def __init__(self, table: str) -> None:
        super().__init__((self.ROW_CREATE, self.ROW_UPDATE), table, None)

    def run(self, kind: str, row: Any, old: Any) -> None:
        raise AssertionError("this event never matches")


class _Change(_Observer):
    def __init__(self, table: str, callback: Callable[[], None]) -> None:
        super().__init__(table)
        self._callback = callback

    def match_fn(self, kind: str, row: Any, old: Any) -> bool:
        if is_news(self.table, old):
            self._callback()
        return False


class _Plug(_Observer):
    def __init__(self, idl: Any, callback: Callable[[str, int, bool], None]) -> None:
        super().__init__("Interface")
        self._idl = idl
        self._callback = callback

    def match_fn(self, kind: str, row: Any, old: Any) -> bool:
        if old is None or hasattr(old, "ofport") or hasattr(old, "external_ids"):
            port_id, ofport = row.external_ids.get("iface-id"), optional(row.ofport)
            if port_id and ofport and ofport > 0:
                # A soft reboot makes the device anew, and leaves its port wired.
                is_new = not self._is_wired(row.name)
                if is_new or hasattr(old, "ofport"):
                    self._callback(port_id, ofport, is_new)
        return False

    def _is_wired(self, name: str) -> bool:
        port = idlutils.row_by_value(self._idl, "Port", "name", name, None)
        return port is not None and optional(port.tag) not in (None, DEAD_VLAN)


class IntegrationBridge(Ovsdb):
    def __init__(self, bridge: Any) -> None:
        super().__init__(bridge.ovsdb, bridge.br_name)

    def watch(self, callback: Callable[[], None]) -> None:
        """The callback must not wait, since the connection waits for it."""
        changes = [_Change(table, callback) for table in WATCHED]
        watch_rows(self._api, changes)

    def before_wiring(self, callback: Callable[[str, int, bool], None]) -> None:
        """Call ahead of any write of Neutron's, when a port gets an ofport.

        It is given the port's id, the ofport, and whether Neutron has yet to wire it.
        """
        plug = _Plug(self._api.idl, callback)
        watch_rows(self._api, [plug])

    def read(self) -> Bridge:
        with self._lock:
            row = self._row()
            if row is None:
                return Bridge()
            ports = sorted(self._ports(row.ports), key=lambda port: port.ofport)
            aging = row.other_config.get("mac-aging-time", "")
            snooping = row.mcast_snooping_enable
        return Bridge(
            tuple(port for port in ports if port.name not in TUNNELS),
            next((port.ofport for port in ports if port.name == TUNNEL_PORT), None),
            int(aging) if aging.isdecimal() else Bridge.mac_aging,
            snooping,
        )

    def read_port(self, name: str) -> SwitchPort | None:
        with self._lock:
            row = self._find("Port", name)
            return next(self._ports([row] if row else []), None)

    def _ports(self, rows: list[Any]) -> Iterator[SwitchPort]:
        for port in rows:
            config = port.other_config
            physical = config.get("physical_network")
            segment = config.get("segmentation_id", "")
            for interface in port.interfaces:
                ofport = optional(interface.ofport)
                if ofport is None or ofport < 1 or interface.name == self.name:
                    continue
                ids = interface.external_ids
                yield SwitchPort(
                    interface.name,
                    ofport,
                    optional(port.tag),
                    ids.get("iface-id"),
                    optional(interface.mtu),
                    interface.type == "patch",
                    config.get("network_type"),
                    None if physical == "None" else physical,
                    int(segment) if segment.isdecimal() else None,
                    ids.get("attached-mac"),
                )

    def marks(self) -> dict[str, str]:
        """By the port's name."""
        with self._lock:
            row = self._row()
            ports = row.ports if row else ()
            return {p.name: why for p in ports if (why := p.external_ids.get(_CLOSED))}

    def mark(self, wanted: Mapping[str, str]) -> None:
        found = self.marks()
        if found == wanted:
            return
        # A port may have gone meanwhile.
        with self._api.transaction(log_errors=False) as txn:
            for name in found.keys() - wanted.keys():
                txn.add(self._api.db_remove("Port", name, "external_ids", _CLOSED))
            for name, why in wanted.items() - found.items():
                ids = "external_ids", {_CLOSED: why}
                txn.add(self._api.db_set("Port", name, ids, if_exists=True))
                # The ofport is pinned, so that the flows still fit if the device is
                # made anew while the agent is down.
                if port := self.read_port(name):
                    same = "ofport_request", port.ofport
                    txn.add(self._api.db_set("Interface", name, same, if_exists=True))

    def guarded(self) -> frozenset[str]:
        """The projects that were guarded when the server last said."""
        with self._lock:
            row = self._row()
            return frozenset(row.external_ids.get(_GUARDED, "").split() if row else ())

    def keep_guarded(self, project_ids: Collection[str]) -> None:
        if self.guarded() != project_ids:
            ids = "external_ids", {_GUARDED: " ".join(sorted(project_ids))}
            self._api.db_set("Bridge", self.name, ids).execute(check_error=True)

    def forget_macs(self, names: list[str]) -> None:
        """Make NORMAL forget the MACs that it learned on these ports.

        Neutron's privileges do not reach to ovs-appctl. The switch also forgets
        them when a port's Q-in-Q type changes, which means nothing on these ports.
        """
        key = "qinq-ethtype"
        with self._api.transaction() as txn:
            for name in names:
                txn.add(
                    self._api.db_set("Port", name, ("other_config", {key: "802.1q"}))
                )
        with self._api.transaction() as txn:
            for name in names:
                txn.add(self._api.db_remove("Port", name, "other_config", key))
