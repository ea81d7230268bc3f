"""Parameters for the statements that are built once, when their module is imported.

To build a statement and find it in SQLAlchemy's cache takes longer than the database
takes to answer it. So those that every change, pull and report runs are constants.
"""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

IDS: sa.BindParameter[Any] = sa.bindparam("ids", expanding=True)
HOST: sa.BindParameter[str] = sa.bindparam("host")


def among(ids: Collection[str], **others: str) -> dict[str, Any]:
    """The values for a statement that has `IDS`."""
    return {IDS.key: list(ids), **others}
