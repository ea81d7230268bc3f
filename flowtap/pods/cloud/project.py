"""The project's tables, contracts and books, each read again when it changes."""

import time
from collections.abc import Callable, Collection
from typing import Generic, TypeVar

from openstack import exceptions

from flowtap.client.api import Client
from ftc.cloud import books, contracts, inventory
from ftc.cloud.session import failing_as
from ftc.compile.books import StoredBook
from ftc.compile.contract import Stored
from ftc.engine.evaluation import Facts
from ftc.errors import CloudError
from ftc.scope import Scope

# No mark shows a change in Nova, or in a network that another project shares.
_REREAD_SECONDS = 60

_T = TypeVar("_T")


class Kept(Generic[_T]):
    """A value that is made again when its inputs differ, or it has grown old."""

    _value: _T

    def __init__(self, seconds: float) -> None:
        self._seconds, self._until = seconds, 0.0
        self._inputs: object = None

    def get(self, inputs: object, make: Callable[[], _T]) -> _T:
        if inputs != self._inputs or time.monotonic() >= self._until:
            self._until = 0
            self._value = make()
            self._inputs, self._until = inputs, time.monotonic() + self._seconds
        return self._value


class Project:
    """It raises `FtcError`. One thread may call `tables`, and another `owned`."""

    def __init__(self, client: Client, scope: Scope, owner: str) -> None:
        self.client, self.scope, self.owner = client, scope, owner
        self._tables = Kept[Facts](_REREAD_SECONDS)
        self._contracts = Kept[list[Stored]](_REREAD_SECONDS)
        self._books = Kept[list[StoredBook]](_REREAD_SECONDS)

    def marks(self) -> dict[str, str]:
        with failing_as("ask Neutron what has changed"):
            try:
                return self.client.marks()
            except exceptions.NotFoundException:
                raise CloudError(
                    "this cloud's Neutron has no FlowTap plugin that knows of pods; "
                    "its operator must install or upgrade it"
                ) from None

    def tables(self, names: Collection[str], marks: dict[str, str]) -> Facts:
        """With those that a plan needs."""

        def fetch() -> Facts:
            connection = self.client.connection
            found = inventory.fetch(connection, names, self.scope, for_plan=True)
            return {table: frozenset(rows) for table, rows in found.items()}

        return self._tables.get((marks["tables"], names), fetch)

    def owned(self) -> tuple[list[Stored], list[StoredBook]]:
        marks, whose = self.marks(), (self.client, self.scope, [self.owner])
        return (
            self._contracts.get(marks["contracts"], lambda: contracts.owned(*whose)),
            self._books.get(marks["books"], lambda: books.owned(*whose)),
        )
