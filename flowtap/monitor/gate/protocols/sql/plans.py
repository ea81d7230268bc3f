"""The effects of each skeleton, remembered for one project."""

from typing import Final

from flowtap.monitor.gate.protocols.sql.effects import Plan
from flowtap.monitor.gate.protocols.sql.mysql import statements as of_mysql
from flowtap.monitor.gate.protocols.sql.postgres import statements as of_postgres

CACHE_BYTES: Final = 8 * 2**20
MAX_STATEMENT: Final = 2**20
# Steps of judging for one call. A few bytes can run a large prepared statement.
MAX_WORK: Final = 2**18

MARIADB: Final = 0
MYSQL: Final = 1
POSTGRES: Final = 2
# MariaDB, whose sql_mode may be ORACLE.
ORACLE: Final = 3


class Plans:
    def __init__(self) -> None:
        # By server. When the recent ones fill half of the room, they replace the
        # older ones.
        self._recent: list[dict[bytes, Plan]] = [{}, {}, {}, {}]
        self._older: list[dict[bytes, Plan]] = [{}, {}, {}, {}]
        self._size = 0

    def of(self, skeleton: bytes, server: int) -> Plan:
        plan = self._recent[server].get(skeleton)
        if plan is not None:
            return plan
        plan = self._older[server].get(skeleton)
        if plan is None and server == POSTGRES:
            plan = of_postgres.plan(skeleton)
        elif plan is None:
            plan = of_mysql.plan(skeleton, server == MYSQL, server == ORACLE)
        if plan.size < CACHE_BYTES // 16:
            self._size += plan.size
            if self._size > CACHE_BYTES // 2:
                self._older, self._recent = self._recent, [{}, {}, {}, {}]
                self._size = plan.size
            self._recent[server][skeleton] = plan
        return plan
