"""Give contracts their numbers, channels and VLAN ids."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from flowtap.model import limits
from flowtap.model.contract import Delivery
from flowtap.server import errors
from flowtap.server.core.rotation import free_numbers
from flowtap.server.core.watch import Channel, Watch
from flowtap.server.db import locks
from flowtap.server.db.models import FlowTap, FlowTapChannel, FlowTapCursor, FlowTapPort

_POOLS = {
    "contracts": (range(1, 2**32), FlowTap.number),
    "channels": (limits.CHANNEL_NUMBERS, FlowTapChannel.number),
}
_VLAN_IDS = range(1, limits.TAGGED_SOURCES + 1)


class Numbers:
    """The pools, locked until the transaction ends. Make it before `Watches`."""

    def __init__(self, session: Session) -> None:
        self._session = session
        locks.lock(session, FlowTapCursor.pool, _POOLS)
        self._cursors: dict[str, FlowTapCursor] = {}
        self._laps: dict[str, Iterator[int]] = {}

    def take(self, pool: str) -> int:
        # Read no sooner, since the ports must be locked before any read.
        self._cursors = self._cursors or locks.locked_rows(
            self._session, FlowTapCursor.pool, _POOLS
        )
        cursor = self._cursors[pool]
        numbers, column = _POOLS[pool]
        number = self._next(pool, numbers, cursor.last, column)
        if number is None:
            raise errors.FlowTapLimitExceeded(
                subject="The cloud", limit=len(numbers), unit=pool
            )
        cursor.last = number
        return number

    def connect(self, watch: Watch, ports: Mapping[str, FlowTapPort]) -> Watch:
        """Add the channels and VLAN ids that are missing; their ends are locked."""
        channels = {(c.dst_port_id, c.provider): c for c in watch.channels}
        for contract in watch.contracts:
            key = contract.dst_port_id, contract.terms.provider
            channel = channels.get(key) or Channel(self.take("channels"), *key)
            if contract.terms.delivery is Delivery.VLAN and channel.vlan_id is None:
                vlan_id = self._vlan_id(ports[contract.dst_port_id])
                channel = replace(channel, vlan_id=vlan_id, since=None)
            channels[key] = channel
        return replace(watch, channels=tuple(channels.values()))

    def _vlan_id(self, port: FlowTapPort) -> int:
        vlan_id = self._next(
            port.port_id,
            _VLAN_IDS,
            port.last_vlan_id,
            FlowTapChannel.vlan_id,
            FlowTapChannel.dst_port_id == port.port_id,
        )
        if vlan_id is None:
            raise errors.FlowTapVlansExhausted(port.port_id, len(_VLAN_IDS))
        port.last_vlan_id = vlan_id
        return vlan_id

    def _next(
        self, lap: str, pool: range, last: int, column: Any, *where: Any
    ) -> int | None:
        def taken(window: range) -> set[int]:
            inside = column.between(window[0], window[-1])
            return set(self._session.scalars(sa.select(column).where(inside, *where)))

        return next(self._laps.setdefault(lap, free_numbers(pool, last, taken)), None)
