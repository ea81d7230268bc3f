"""Refuse to serve from a database that lacks FlowTap's tables or columns."""

import sqlalchemy as sa
from neutron_lib.db import api as db_api
from neutron_lib.db import model_base

from flowtap.server.db import migration


def require() -> None:
    """Otherwise every agent's call would fail, and new ports would stay held."""
    found = sa.inspect(db_api.CONTEXT_READER.get_engine())
    present = set(found.get_table_names())
    for table in model_base.BASEV2.metadata.tables.values():
        if not migration.is_ours(table, table.name, "table"):
            continue
        lacking = f"the table {table.name}"
        if table.name in present:
            columns = {column["name"] for column in found.get_columns(table.name)}
            if not (names := sorted(set(table.columns.keys()) - columns)):
                continue
            lacking = f"the column {table.name}.{names[0]}"
        raise RuntimeError(
            f"Neutron's database lacks {lacking}. Run neutron-db-manage --subproject "
            "networking-flowtap upgrade heads, or take flowtap out of service_plugins."
        )
