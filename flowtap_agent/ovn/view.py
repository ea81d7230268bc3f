"""Show the front bridge to the compiler as it is about to be. Pure.

A port's flows are then in the switch before the port is, and stay until it has left.
"""

import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from flowtap.sync import Source
from flowtap_agent.compile.topology import DEAD_VLAN, Bridge, SwitchPort, Wire
from flowtap_agent.ovn import seating
from flowtap_agent.ovn.seating import Need, Place, Seat, Vif

# From here on, OpenFlow 1.0 reserves the numbers.
_END_OFPORT = 0xFF00
# The compiler asks only whether a port has a VLAN that is not the dead one.
_LIVE_VLAN = 1


def bridge(
    seats: Mapping[Vif, Seat],
    wanted: Mapping[str, Need],
    sources: Collection[Source],
    tunnel: int | None,
) -> Bridge:
    devices = {port.port_id: port for port in _devices(seats, wanted)}
    ports = [*devices.values(), *_subports(devices, sources)]
    disabled = {port_id for source in sources for port_id in source.disabled}
    ports = [replace(p, vlan=DEAD_VLAN) if p.port_id in disabled else p for p in ports]
    return Bridge(tuple(sorted(ports, key=lambda port: port.ofport)), tunnel)


def _devices(
    seats: Mapping[Vif, Seat], wanted: Mapping[str, Need]
) -> Iterator[SwitchPort]:
    for vif, coming in seats.items():
        slot = next(
            (s.slot for s in (coming, vif.seat) if s.place is Place.FRONT), None
        )
        if slot is None or vif.ofport is None:
            continue
        wire = Wire(seating.device_ofport(slot), seating.patch_ofport(slot))
        yield SwitchPort(
            vif.name,
            wire.device,
            _LIVE_VLAN,
            vif.port_id,
            vif.mtu,
            vif.is_patch,
            held=wanted.get(vif.port_id) is Need.HELD,
            wire=wire,
        )


def _subports(
    parents: Mapping[str | None, SwitchPort], sources: Iterable[Source]
) -> Iterator[SwitchPort]:
    """Each has a number that follows from its id, and so seldom changes."""
    known = {
        (each.parent_id, each.vlan_id): each.port_id
        for source in sources
        for each in source.subports
    }
    numbers = range(seating.FREE_OFPORT, _END_OFPORT)
    taken: set[int] = set()
    for (parent_id, vlan_id), port_id in sorted(known.items()):
        parent = parents.get(parent_id)
        if parent is None or parent.wire is None or len(taken) == len(numbers):
            continue
        index = zlib.crc32(port_id.encode()) % len(numbers)
        while index in taken:
            index = (index + 1) % len(numbers)
        taken.add(index)
        yield replace(
            parent,
            name=f"{parent.name}.{vlan_id}",
            ofport=numbers[index],
            port_id=port_id,
            wire=replace(parent.wire, vlan_id=vlan_id),
        )
