"""Read the seats of a node's interfaces from OVSDB's rows, and write new ones there.

While the front bridge has no flows, as after a restart of the switch, it is an ordinary
learning switch. A device and its patch then reach each other if they share a VLAN, and
no two other ports ever do.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from ovsdbapp.backend.ovs_idl import idlutils

from flowtap_agent.ovn import seating
from flowtap_agent.ovn.seating import Patch, Place, Seat, Vif
from flowtap_agent.switch.ovsdb import optional

# What the two ends of a device's patch have before the device's name.
_OUTER, _INNER = "ftf-", "fti-"
_PORT_ID, _RESERVED = "iface-id", "flowtap-reserved-for"
# ovn-controller releases a port when any row with its id has no device, on whatever
# bridge, and does not claim the patch again. So a joined device has the id here.
_JOINED_AS = "flowtap-joined-as"
# Each plug by os-vif sets it to "active".
_STATUS, _LEFT = "iface-status", "flowtap-left"
_INSTALLED = ("ovn-installed", "ovn-installed-ts")
_VLAN_COLUMNS = ("tag", "trunks", "vlan_mode")
# This mode carries a guest's own tags too.
_VLAN_MODE = "dot1q-tunnel"


class Rows:
    """Use it only under the connection's lock."""

    def __init__(self, idl: Any, names: Mapping[Place, str]) -> None:
        self._idl = idl
        self._bridges = {
            place: row
            for place, name in names.items()
            if (row := self._find("Bridge", name))
        }

    def _find(self, table: str, name: str) -> Any:
        return idlutils.row_by_value(self._idl, table, "name", name, None)

    def vifs(self) -> Iterator[Vif]:
        ports = {
            port.name: (place, port)
            for place, bridge in self._bridges.items()
            for port in bridge.ports
        }
        for name, (place, port) in ports.items():
            if name.startswith(_OUTER) and (device := name[len(_OUTER) :]) not in ports:
                yield Vif(device, "", Seat(patch=Patch.SPENT))
            elif not name.startswith((_OUTER, _INNER)):
                yield from self._vif(place, port)

    def _vif(self, place: Place, port: Any) -> Iterator[Vif]:
        interface = port.interfaces[0]
        ids = interface.external_ids
        port_id = ids.get(_PORT_ID) or ids.get(_JOINED_AS) or ids.get(_RESERVED)
        # A move would make an internal port's device anew, without its addresses.
        if not port_id or interface.type == "internal":
            return
        outer, inner = (self._find("Port", end + port.name) for end in (_OUTER, _INNER))
        patch, slot = Patch.NONE, None
        if outer and inner and _PORT_ID in inner.interfaces[0].external_ids:
            patch = Patch.JOINED if _PORT_ID not in ids else Patch.FRESH
        if (outer or inner) and (
            patch is Patch.NONE or ids.keys() >= {_PORT_ID, _JOINED_AS}
        ):
            patch = Patch.SPENT
        if place is Place.FRONT:
            request = optional(interface.ofport_request)
            slot = seating.slot_of(request, seating.device_ofport)
        elif outer:
            request = optional(outer.interfaces[0].ofport_request)
            slot = seating.slot_of(request, seating.patch_ofport)
        is_open = patch.is_live and outer.tag == port.tag
        closed = place is Place.FRONT and not is_open
        ofport = optional(interface.ofport)
        yield Vif(
            port.name,
            port_id,
            Seat(place, slot, patch, closed, ids.get(_STATUS) == _LEFT),
            ofport if ofport and ofport > 0 else None,
            optional(interface.mtu),
            not {_PORT_ID, _JOINED_AS} & ids.keys(),
            interface.type == "patch",
        )

    def reseat(self, txn: Any, vif: Vif, seat: Seat) -> None:
        old = vif.seat
        is_rejoined = old.patch is Patch.SPENT and seat.patch.is_live
        if seat.patch is Patch.NONE or is_rejoined:
            self._remove(Place.FRONT, _OUTER + vif.name)
            self._remove(Place.INTEGRATION, _INNER + vif.name)
        if seat.place is Place.NOWHERE:
            self._remove(old.place, vif.name)
            return
        if old.place is Place.NOWHERE:
            port = self._add(txn, seat.place, vif.name)
            port.interfaces[0].external_ids = {_RESERVED: vif.port_id}
        else:
            port = self._find("Port", vif.name)
            self._mark(port.interfaces[0], vif, seat)
            if seat.place is not old.place:
                self._bridges[old.place].delvalue("ports", port)
                self._bridges[seat.place].addvalue("ports", port)
        if seat.place is Place.FRONT:
            self._seat_in_front(txn, port, vif, seat)
        elif seat.place is Place.INTEGRATION:
            self._seat_in_br_int(port, old, seat)

    def _mark(self, interface: Any, vif: Vif, seat: Seat) -> None:
        # If the switch or os-vif has changed either meanwhile, the transaction fails.
        interface.verify("ofport")
        interface.verify("external_ids")
        ids = dict(interface.external_ids)
        if vif.ofport is not None or not vif.is_reserved:
            for key in (_PORT_ID, _JOINED_AS, _RESERVED):
                ids.pop(key, None)
            ids[_JOINED_AS if seat.patch is Patch.JOINED else _PORT_ID] = vif.port_id
        if seat.left != vif.seat.left:
            ids[_STATUS] = _LEFT if seat.left else "active"
        if vif.ofport is None:
            ids = {key: value for key, value in ids.items() if key not in _INSTALLED}
        interface.external_ids = ids

    def _seat_in_front(self, txn: Any, port: Any, vif: Vif, seat: Seat) -> None:
        assert seat.slot is not None
        interface, outer = port.interfaces[0], None
        if seat.patch.is_live and not vif.seat.patch.is_live:
            outer = self._join(txn, port, vif)
        elif seat.patch.is_live:
            outer = self._find("Port", _OUTER + vif.name)
        if vif.ofport is not None and vif.seat.place is not Place.FRONT:
            interface.ofport = [seating.device_ofport(seat.slot)]
        interface.ofport_request = [seating.device_ofport(seat.slot)]
        _set_vlan(port, seat.slot)
        if outer:
            outer.interfaces[0].ofport_request = [seating.patch_ofport(seat.slot)]
            _set_vlan(outer, seat.slot + seating.SLOTS * seat.closed)

    def _join(self, txn: Any, port: Any, vif: Vif) -> Any:
        """Make the patch, and return its end on the front bridge."""
        outer = self._add(txn, Place.FRONT, _OUTER + vif.name, _INNER + vif.name)
        inner = self._add(txn, Place.INTEGRATION, _INNER + vif.name, _OUTER + vif.name)
        ids = port.interfaces[0].external_ids | {_PORT_ID: vif.port_id}
        ids.pop(_JOINED_AS, None)
        inner.interfaces[0].external_ids = ids
        if vif.seat.place is Place.INTEGRATION:
            # With the device's own ofport from the first instant, OVN changes no flow
            # and keeps the port's connections.
            _set_ofport(inner, vif.ofport)
            # A cloud that is moving to OVN still has the flows of ML2/OVS in br-int.
            for column in _VLAN_COLUMNS:
                setattr(inner, column, getattr(port, column))
        return outer

    def _seat_in_br_int(self, port: Any, old: Seat, seat: Seat) -> None:
        if old.place is Place.FRONT:
            for column in _VLAN_COLUMNS:
                setattr(port, column, [])
        if seat.patch is not Patch.SPENT:
            if old.slot is not None:
                port.interfaces[0].ofport_request = []
            return
        # A deleted patch would free its ofport too late, so it goes in the next step.
        inner = self._find("Port", _INNER + port.name)
        ofport = optional(inner.interfaces[0].ofport)
        _set_ofport(port, ofport if ofport and ofport > 0 else None)
        _set_ofport(inner, seat.slot and seating.patch_ofport(seat.slot))
        ids = inner.interfaces[0].external_ids
        installed = {key: ids[key] for key in _INSTALLED if key in ids}
        port.interfaces[0].external_ids |= installed
        inner.interfaces[0].external_ids = {}

    def _add(self, txn: Any, place: Place, name: str, peer: str = "") -> Any:
        interface = txn.insert(self._idl.tables["Interface"])
        port = txn.insert(self._idl.tables["Port"])
        interface.name = port.name = name
        if peer:
            interface.type, interface.options = "patch", {"peer": peer}
        port.interfaces = [interface]
        self._bridges[place].addvalue("ports", port)
        return port

    def _remove(self, place: Place, name: str) -> None:
        if place in self._bridges and (port := self._find("Port", name)):
            self._bridges[place].delvalue("ports", port)


def _set_ofport(port: Any, ofport: int | None) -> None:
    interface = port.interfaces[0]
    interface.ofport = interface.ofport_request = [ofport] if ofport else []


def _set_vlan(port: Any, vlan: int) -> None:
    port.tag, port.trunks, port.vlan_mode = [vlan], [], [_VLAN_MODE]
