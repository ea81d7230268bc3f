"""Read br-int's ports from the agent's copy of OVSDB, and add our tunnel to them."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from ovsdbapp.backend.ovs_idl import event, idlutils

from flowtap_agent.compile.topology import DEAD_VLAN, Bridge, SwitchPort
from flowtap_agent.neutron_private import ovsdb_lock, watch_rows

TUNNEL_PORT = "flowtap-vxlan"
#: Why a port must pass no frame unless FlowTap's flows are in the switch.
REDIRECTED, WAITING = "redirected", "waiting"

_CLOSED, _GUARDED = "flowtap-closed", "flowtap-guarded"

# Interfaces also change with every update of their statistics.
_COLUMNS = {
    "Bridge": ("ports", "datapath_id", "other_config", "mcast_snooping_enable"),
    "Port": ("tag", "other_config"),
    "Interface": ("ofport", "external_ids", "mtu"),
}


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
        if old is None or any(hasattr(old, name) for name in _COLUMNS[self.table]):
            self._callback()
        return False


class _Plug(_Observer):
    def __init__(self, idl: Any, callback: Callable[[str, int, bool], None]) -> None:
        super().__init__("Interface")
        self._idl = idl
        self._callback = callback

    def match_fn(self, kind: str, row: Any, old: Any) -> bool:
        if old is None or hasattr(old, "ofport") or hasattr(old, "external_ids"):
            port_id, ofport = row.external_ids.get("iface-id"), _optional(row.ofport)
            if port_id and ofport and ofport > 0:
                # A soft reboot makes the device anew, and leaves its port wired.
                is_new = not self._is_wired(row.name)
                if is_new or hasattr(old, "ofport"):
                    self._callback(port_id, ofport, is_new)
        return False

    def _is_wired(self, name: str) -> bool:
        port = idlutils.row_by_value(self._idl, "Port", "name", name, None)
        return port is not None and _optional(port.tag) not in (None, DEAD_VLAN)


def _optional(column: list[Any]) -> Any:
    return column[0] if column else None


class Ovsdb:
    """Reads never wait for ovsdb-server, so they work while it is down."""

    def __init__(self, bridge: Any) -> None:
        self._api = bridge.ovsdb
        self._lock = ovsdb_lock(self._api)
        self.name: str = bridge.br_name

    def watch(self, callback: Callable[[], None]) -> None:
        """The callback must not wait, since the connection waits for it."""
        changes = [_Change(table, callback) for table in _COLUMNS]
        watch_rows(self._api, changes)

    def before_wiring(self, callback: Callable[[str, int, bool], None]) -> None:
        """Call ahead of any write of Neutron's, when a port gets an ofport.

        It is given the port's id, the ofport, and whether Neutron has yet to wire it.
        """
        plug = _Plug(self._api.idl, callback)
        watch_rows(self._api, [plug])

    def _row(self) -> Any:
        return idlutils.row_by_value(self._api.idl, "Bridge", "name", self.name, None)

    def dpid(self) -> int | None:
        with self._lock:
            row = self._row()
            text = row and _optional(row.datapath_id)
        return int(text, 16) if text else None

    def read(self) -> Bridge:
        with self._lock:
            row = self._row()
            if row is None:
                return Bridge()
            ports = sorted(self._ports(row.ports), key=lambda port: port.ofport)
            aging = row.other_config.get("mac-aging-time", "")
            snooping = row.mcast_snooping_enable
        return Bridge(
            tuple(port for port in ports if port.name != TUNNEL_PORT),
            next((port.ofport for port in ports if port.name == TUNNEL_PORT), None),
            int(aging) if aging.isdecimal() else Bridge.mac_aging,
            snooping,
        )

    def read_port(self, name: str) -> SwitchPort | None:
        with self._lock:
            row = idlutils.row_by_value(self._api.idl, "Port", "name", name, None)
            return next(self._ports([row] if row else []), None)

    def _ports(self, rows: list[Any]) -> Iterator[SwitchPort]:
        for port in rows:
            config = port.other_config
            physical = config.get("physical_network")
            segment = config.get("segmentation_id", "")
            for interface in port.interfaces:
                ofport = _optional(interface.ofport)
                if ofport is None or ofport < 1 or interface.name == self.name:
                    continue
                ids = interface.external_ids
                yield SwitchPort(
                    interface.name,
                    ofport,
                    _optional(port.tag),
                    ids.get("iface-id"),
                    _optional(interface.mtu),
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

    def set_listener(self, target: str, is_wanted: bool) -> None:
        """Have the switch connect to it too, beside Neutron's controller."""
        with self._lock:
            row = self._row()
            found = [c for c in (row.controller if row else ()) if c.target == target]
            # Neutron's log extension limits every controller that it finds.
            limited = [c.uuid for c in found if c.controller_rate_limit]
            ids = [c.uuid for c in found]
        api = self._api
        if not is_wanted and ids:
            api.db_remove("Bridge", self.name, "controller", *ids).execute(True)
        elif is_wanted and limited:
            for id in limited:
                api.db_clear("Controller", id, "controller_rate_limit").execute(True)
        elif is_wanted and not ids:
            with api.transaction(check_error=True) as txn:
                columns = {"target": target, "type": "service", "max_backoff": 1000}
                made = txn.add(api.db_create("Controller", **columns))
                txn.add(api.db_add("Bridge", self.name, "controller", made))

    def remove_tunnel(self) -> None:
        self._api.del_port(TUNNEL_PORT, self.name).execute(check_error=True)

    def add_tunnel(self, address: str, udp_port: int) -> None:
        """One port reaches every node, since each flow gives its own address."""
        options = {
            "local_ip": address,
            "remote_ip": "flow",
            "key": "flow",
            "dst_port": str(udp_port),
            # The kernel would fragment a large probe, which would then cross, yet drop
            # a frame as large that holds IPv6 or has the DF bit.
            "df_default": "true",
        }
        with self._api.transaction(check_error=True) as txn:
            txn.add(self._api.add_port(self.name, TUNNEL_PORT, may_exist=True))
            txn.add(
                self._api.db_set(
                    "Interface", TUNNEL_PORT, ("type", "vxlan"), ("options", options)
                )
            )
            # NORMAL floods no network to it, and drops what comes from it if our
            # flows are ever missing.
            txn.add(
                self._api.db_set(
                    "Port",
                    TUNNEL_PORT,
                    ("tag", DEAD_VLAN),
                    ("vlan_mode", "trunk"),
                    ("trunks", [DEAD_VLAN]),
                )
            )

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
