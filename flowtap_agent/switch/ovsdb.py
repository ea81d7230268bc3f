"""What both back ends keep in OVSDB: the tunnel, and the listener for probes."""

from typing import Any

from ovsdbapp.backend.ovs_idl import idlutils

from flowtap_agent.compile.topology import DEAD_VLAN

TUNNEL_PORT = "flowtap-vxlan"

#: The columns that flows depend on. Others, such as statistics, change all the time.
WATCHED = {
    "Bridge": ("ports", "datapath_id", "other_config", "mcast_snooping_enable"),
    "Port": ("tag", "other_config"),
    "Interface": ("ofport", "external_ids", "mtu"),
}


def is_news(table: str, old: Any) -> bool:
    """``old`` has the columns that changed, and is None for a new row."""
    return old is None or any(hasattr(old, name) for name in WATCHED[table])


def optional(column: list[Any]) -> Any:
    return column[0] if column else None


class Ovsdb:
    """One bridge. Reads never wait for ovsdb-server, so they work while it is down."""

    def __init__(self, api: Any, name: str) -> None:
        self.name = name
        self._api = api
        # While it is held, the copy of the database does not change.
        self._lock = api.ovsdb_connection.lock

    def _find(self, table: str, name: str) -> Any:
        return idlutils.row_by_value(self._api.idl, table, "name", name, None)

    def _row(self) -> Any:
        return self._find("Bridge", self.name)

    def dpid(self) -> int | None:
        with self._lock:
            row = self._row()
            text = row and optional(row.datapath_id)
        return int(text, 16) if text else None

    def tunnel(self) -> int | None:
        """Its ofport."""
        with self._lock:
            row = self._find("Interface", TUNNEL_PORT)
            ofport = row and optional(row.ofport)
        return ofport if ofport and ofport > 0 else None

    def set_listener(self, target: str, is_wanted: bool) -> None:
        """Have the switch connect to it too, beside any other controller."""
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
