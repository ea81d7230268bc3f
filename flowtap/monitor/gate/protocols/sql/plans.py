"""The effects of each skeleton, remembered for one project."""

from typing import Final

from flowtap.monitor.gate.protocols.sql import literals, statements
from flowtap.monitor.gate.protocols.sql.effects import Plan

CACHE_BYTES: Final = 8 * 2**20


class Plans:
    def __init__(self) -> None:
        # By whether the server is MySQL. When the recent ones fill half of the room,
        # they replace the older ones.
        self._recent: list[dict[bytes, Plan]] = [{}, {}]
        self._older: list[dict[bytes, Plan]] = [{}, {}]
        self._size = 0

    def of(self, skeleton: bytes, dialect: int) -> Plan:
        server = 1 if dialect & literals.MYSQL else 0
        plan = self._recent[server].get(skeleton)
        if plan is not None:
            return plan
        plan = self._older[server].get(skeleton)
        if plan is None:
            plan = statements.plan(skeleton, server == 1)
        if plan.size < CACHE_BYTES // 16:
            self._size += plan.size
            if self._size > CACHE_BYTES // 2:
                self._older, self._recent, self._size = (
                    self._recent,
                    [{}, {}],
                    plan.size,
                )
            self._recent[server][skeleton] = plan
        return plan
