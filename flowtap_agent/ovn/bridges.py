"""The daemon's connection to OVSDB, and its two bridges there."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ovsdbapp.backend.ovs_idl import command, connection, idlutils
from ovsdbapp.schema.open_vswitch import impl_idl

from flowtap.sync import PARKING_BRIDGE
from flowtap_agent.compile.topology import DEAD_VLAN
from flowtap_agent.ovn.errors import StartError
from flowtap_agent.ovn.rows import Rows
from flowtap_agent.ovn.seating import Place, Seat, Vif
from flowtap_agent.switch.ovsdb import TUNNELS, WATCHED, Ovsdb, is_news

FRONT_BRIDGE = "br-flowtap"

_TIMEOUT_SECONDS = 30
_INTERFACE_COLUMNS = (
    "name",
    "type",
    "options",
    "ofport_request",
    *WATCHED["Interface"],
)


class _Replica(connection.OvsdbIdl):
    on_change: Callable[[], None] | None = None

    def notify(self, event: str, row: Any, updates: Any = None) -> None:
        table = row._table.name
        if self.on_change and table in WATCHED and is_news(table, updates):
            self.on_change()


class _Reseat(command.BaseCommand):
    """Its result is whether the rows were still as the seats were chosen for."""

    def __init__(
        self, api: Any, names: Mapping[Place, str], moves: Mapping[Vif, Seat]
    ) -> None:
        super().__init__(api)
        self._names, self._moves = names, moves

    def run_idl(self, txn: Any) -> None:
        rows = Rows(self.api.idl, self._names)
        found = {vif.name: vif for vif in rows.vifs()}
        self.result = True
        for vif, seat in self._moves.items():
            if found.get(vif.name, vif if vif.seat == Seat() else None) == vif:
                rows.reseat(txn, vif, seat)
            else:
                self.result = False


class FrontBridge(Ovsdb):
    def __init__(self, rundir: Path) -> None:
        address = f"unix:{rundir}/db.sock"
        try:
            schema = idlutils.get_schema_helper(address, "Open_vSwitch")
        except Exception as error:  # ovsdbapp raises nothing more exact.
            raise StartError(
                f"cannot reach ovsdb-server at {address}. Start Open vSwitch, or set "
                "[flowtap] ovs_rundir"
            ) from error
        for table in ("Open_vSwitch", "Bridge", "Port", "Controller"):
            schema.register_table(table)
        schema.register_columns("Interface", list(_INTERFACE_COLUMNS))
        self._replica = _Replica(address, schema)
        api = impl_idl.OvsdbIdl(connection.Connection(self._replica, _TIMEOUT_SECONDS))
        super().__init__(api, FRONT_BRIDGE)
        with self._lock:
            roots = api.tables["Open_vSwitch"].rows.values()
            #: What ovn-controller is told of this node.
            self.chassis = {k: v for row in roots for k, v in row.external_ids.items()}
        self._names = {
            Place.INTEGRATION: self.chassis.get("ovn-bridge", "br-int"),
            Place.PARKING: PARKING_BRIDGE,
            Place.FRONT: FRONT_BRIDGE,
        }

    def watch(self, callback: Callable[[], None]) -> None:
        """The callback must not wait, since the connection waits for it."""
        self._replica.on_change = callback

    def switch_version(self) -> str:
        with self._lock:
            roots = self._api.tables["Open_vSwitch"].rows.values()
            return next((version for row in roots for version in row.ovs_version), "")

    def datapath_type(self) -> str:
        name = self._names[Place.INTEGRATION]
        with self._lock:
            if (row := self._find("Bridge", name)) is None:
                raise StartError(f"there is no bridge {name}. Start ovn-controller")
            return str(row.datapath_type or "system")

    def create(self) -> None:
        api, datapath = self._api, self.datapath_type()
        with self._lock:
            # One that ML2/OVS has left in br-int would keep us from having ours.
            tunnels, front = [self._find("Port", name) for name in TUNNELS], self._row()
            astray = [t.name for t in tunnels if t and not (front and t in front.ports)]
        with api.transaction(check_error=True) as txn:
            for name in astray:
                txn.add(api.del_port(name))
            for name, mode in (
                (FRONT_BRIDGE, "standalone"),
                (PARKING_BRIDGE, "secure"),
            ):
                txn.add(api.add_br(name, datapath_type=datapath))
                txn.add(api.set_fail_mode(name, mode))
                # In-band control would switch some frames by flows that we cannot see.
                config = "other_config", {"disable-in-band": "true"}
                txn.add(api.db_set("Bridge", name, config))
                txn.add(api.db_set("Port", name, ("trunks", [DEAD_VLAN])))

    def destroy(self) -> None:
        with self._api.transaction(check_error=True) as txn:
            for name in (FRONT_BRIDGE, PARKING_BRIDGE):
                txn.add(self._api.del_br(name))

    def vifs(self) -> list[Vif]:
        with self._lock:
            return sorted(Rows(self._api.idl, self._names).vifs(), key=lambda v: v.name)

    def reseat(self, moves: Mapping[Vif, Seat]) -> bool:
        """Return once the switch has obeyed. False if a row had changed meanwhile."""
        return bool(_Reseat(self._api, self._names, moves).execute(True, False))
