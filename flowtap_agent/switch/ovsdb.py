"""What both back ends keep in OVSDB: the tunnels, and the listener for probes."""

from typing import Any

from ovsdbapp.backend.ovs_idl import idlutils

from flowtap.model.remote import Encapsulation
from flowtap_agent.compile.topology import DEAD_VLAN

TUNNEL_PORT = "flowtap-vxlan"
#: The ports by which copies leave for sensors.
EXITS = {each: f"ftx-{each}" for each in Encapsulation}
VXLAN_UDP_PORT = 4789
# No header has room for this key, so the port takes no packet, with or without our
# flows. Nor can it take one from a tunnel of Neutron's on the same UDP port.
_IMPOSSIBLE_KEY = 1 << 40
_EXIT_OPTIONS = {
    Encapsulation.VXLAN: {"dst_port": str(VXLAN_UDP_PORT)},
    Encapsulation.GRE: {},
    Encapsulation.ERSPAN: {"erspan_ver": "1", "erspan_idx": "0"},  # Type II.
}
TUNNELS = (TUNNEL_PORT, *EXITS.values())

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


def _ofport(interface: Any) -> int | None:
    ofport = interface and optional(interface.ofport)
    return ofport if ofport and ofport > 0 else None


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
            return _ofport(self._find("Interface", TUNNEL_PORT))

    def exits(self) -> dict[Encapsulation, int | None]:
        """The ofport of each that exists, or None if the switch has refused it."""
        with self._lock:
            rows = {each: self._find("Interface", name) for each, name in EXITS.items()}
            return {each: _ofport(row) for each, row in rows.items() if row}

    def tunnel_ends(self) -> set[str]:
        """The far addresses of Neutron's or OVN's tunnels, on any bridge."""
        with self._lock:
            rows = self._api.tables["Interface"].rows.values()
            return {
                options.get("remote_ip")
                for options in (row.options for row in rows if row.type)
                if "flow" in (options.get("key"), options.get("in_key"))
            }

    def is_on_bridge(self, device: str) -> bool:
        """Whether the device is a bridge's own, or another internal port of one."""
        with self._lock:
            row = self._find("Interface", device)
            return bool(row and row.type == "internal")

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
        self._add(TUNNEL_PORT, "vxlan", options)

    def remove_exit(self, encapsulation: Encapsulation) -> None:
        self._api.del_port(EXITS[encapsulation]).execute(check_error=True)

    def add_exit(self, encapsulation: Encapsulation) -> None:
        """It has no ``local_ip``, so the route to each sensor chooses that."""
        options = {
            "remote_ip": "flow",
            "out_key": "flow",
            "in_key": str(_IMPOSSIBLE_KEY),
            # So that a router further on may fragment a copy, and need not drop it.
            "df_default": "false",
            **_EXIT_OPTIONS[encapsulation],
        }
        self._add(EXITS[encapsulation], encapsulation.value, options)

    def _add(self, name: str, kind: str, options: dict[str, str]) -> None:
        with self._api.transaction(check_error=True) as txn:
            txn.add(self._api.add_port(self.name, name, may_exist=True))
            txn.add(
                self._api.db_set(
                    "Interface", name, ("type", kind), ("options", options)
                )
            )
            # NORMAL floods no network to it, and drops what comes from it if our
            # flows are ever missing.
            txn.add(
                self._api.db_set(
                    "Port",
                    name,
                    ("tag", DEAD_VLAN),
                    ("vlan_mode", "trunk"),
                    ("trunks", [DEAD_VLAN]),
                )
            )
