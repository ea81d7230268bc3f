"""Schema migrations, run by ``neutron-db-manage``."""

from typing import Any

VERSION_TABLE = "alembic_version_flowtap"


def is_ours(item: Any, name: str | None, kind: str, *_: Any) -> bool:
    """Keep alembic's comparisons away from Neutron's own tables."""
    return kind != "table" or str(name).startswith("flowtap")
