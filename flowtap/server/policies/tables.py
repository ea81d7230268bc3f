"""The tables that a stored policy would be given, read from Neutron's own plugins."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from neutron_lib import context as n_context
from neutron_lib.plugins import constants, directory

from flowtap.server.monitors import db as monitors_db
from ftc.facts import neutron as neutron_tables
from ftc.facts.neutron import Item
from ftc.language import schema
from ftc.language.values import Row


class _Project:
    """As one of its members sees it."""

    def __init__(self, project_id: str) -> None:
        self._id = project_id
        self._context = n_context.Context(
            project_id=project_id, roles=["member", "reader"], overwrite=False
        )
        self._core = directory.get_plugin()
        self._l3 = directory.get_plugin(constants.L3)

    def _own(self, getter: Any) -> list[Item]:
        return list(getter(self._context, filters={"project_id": [self._id]}))

    @cached_property
    def ports(self) -> list[Item]:
        return self._own(self._core.get_ports)

    @cached_property
    def networks(self) -> list[Item]:
        return list(self._core.get_networks(self._context))

    @cached_property
    def subnets(self) -> list[Item]:
        return list(self._core.get_subnets(self._context))

    @cached_property
    def security_groups(self) -> list[Item]:
        return self._own(self._core.get_security_groups)

    @cached_property
    def routers(self) -> list[Item]:
        return self._own(self._l3.get_routers) if self._l3 else []

    @cached_property
    def floating_ips(self) -> list[Item]:
        return self._own(self._l3.get_floatingips) if self._l3 else []

    @cached_property
    def monitors(self) -> list[Item]:
        return list(monitors_db.search(self._context, None))


def read(project_id: str, tables: Iterable[str]) -> dict[str, list[Row]]:
    """Those of the tables that are Neutron's."""
    project = _Project(project_id)
    found = {}
    for table in {*tables, *schema.MONITOR_TABLES}:
        if table in neutron_tables.TABLES:
            rows = neutron_tables.TABLES[table](project)
        elif table in neutron_tables.MONITOR_TABLES:
            rows = neutron_tables.MONITOR_TABLES[table](project.monitors)
        else:
            continue
        found[table] = neutron_tables.converted(table, rows, admin=False)
    return found
