"""Where a command gets its facts and contracts: a file, or the cloud."""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from flowtap.model import limits
from ftc.cli import render
from ftc.compile.books import StoredBook
from ftc.compile.contract import Stored
from ftc.engine.evaluation import Facts
from ftc.errors import FtcError
from ftc.facts import snapshot
from ftc.language.source import Source
from ftc.placement.pool import Pool
from ftc.scope import Scope

if TYPE_CHECKING:
    from openstack.connection import Connection

    from flowtap.client.api import Client


class StoredPolicy(NamedTuple):
    id: str
    label: str
    mode: str


class Saved:
    def __init__(self, options: argparse.Namespace) -> None:
        if options.project or options.all_projects:
            raise FtcError(
                "--facts fixes the projects; give --project or --all-projects to "
                "ftc snapshot instead"
            )
        self._path = options.facts
        self._snapshot = snapshot.read(options.facts)
        self.scope = self._snapshot.scope

    def facts(self, tables: Iterable[str], *, for_plan: bool = False) -> Facts:
        return self._snapshot.facts

    def contracts(self, owners: Collection[str] | None) -> list[Stored]:
        if self._snapshot.contracts is None:
            render.note(f"{self._path} lists no contracts; assuming that none exist")
        found = self._snapshot.contracts or ()
        return [s for s in found if owners is None or s.contract.owner in owners]

    def known_contracts(self) -> Collection[Stored]:
        return self._snapshot.contracts or ()

    def books(self, owners: Collection[str] | None) -> list[StoredBook]:
        return [b for b in self._snapshot.books if owners is None or b.owner in owners]

    def pools(self, contracts: Iterable[Stored]) -> list[Pool]:
        return list(self._snapshot.pools) if self.scope.admin else []

    def now(self) -> float:
        return self._snapshot.taken_at


class Live:
    """Imports openstacksdk, which takes a second, only when it is used."""

    def __init__(self, options: argparse.Namespace) -> None:
        from ftc.cloud import session

        self.connection: Connection = session.connect(options.cloud())
        self.scope: Scope = session.choose_scope(
            self.connection, options.project, options.all_projects
        )

    @cached_property
    def client(self) -> "Client":
        from flowtap.client.api import Client

        return Client(self.connection)

    def facts(self, tables: Iterable[str], *, for_plan: bool = False) -> Facts:
        from ftc.cloud import inventory

        return inventory.fetch(self.connection, tables, self.scope, for_plan=for_plan)

    def contracts(self, owners: Collection[str] | None) -> list[Stored]:
        from ftc.cloud import contracts

        return contracts.owned(self.client, self.scope, owners)

    def books(self, owners: Collection[str] | None) -> list[StoredBook]:
        from ftc.cloud import books

        return books.owned(self.client, self.scope, owners)

    def known_contracts(self) -> Collection[Stored]:
        return self.contracts(None)

    def links(self) -> list[dict[str, Any]]:
        from ftc.cloud import listing
        from ftc.cloud.session import failing_as

        ours = {"project_id": self.scope.project_id} if self.scope.project_id else {}
        network = self.connection.network
        with failing_as("list the links"), self.client.extension_required():
            return list(
                listing.pages(network, "/flowtap-links", "flowtap_links", **ours)
            )

    def logs(
        self, monitor: str, names: Iterable[str], warn: Callable[[str], None]
    ) -> Iterator[dict[str, Any]]:
        from ftc.cloud.session import failing_as

        project_id = self.scope.project_id
        terms: dict[str, Any] = {"project_id": project_id} if project_id else {}
        with failing_as(f"read the logs of the monitor {monitor}"):
            found = self.client.find_monitor(monitor, project_id)
            terms |= {"logs": list(names), "limit": limits.LOG_RECORDS[-1]}
            yield from (
                each["record"] for each in self.client.logs(found, warn, **terms)
            )

    def policy_with(self, text: str) -> StoredPolicy | None:
        from ftc.cloud.session import failing_as

        if self.scope.project_id is None:
            return None
        with failing_as("list the stored policies"):
            for each in self.client.policies(project_id=self.scope.project_id):
                if Source.from_text("", each.text).text.split() == text.split():
                    return StoredPolicy(each.id, f"'{each.name or each.id}'", each.mode)
        return None

    def pools(self, contracts: Iterable[Stored]) -> list[Pool]:
        """Those that place these contracts' sources; none but for an admin."""
        from ftc.cloud import pools

        sources = defaultdict(set)
        for stored in contracts:
            if self.scope.admin and stored.contract.monitor_id:
                sources[stored.contract.monitor_id].add(stored.contract.src_port_id)
        placed = pools.placed_monitors(self.connection) if sources else []
        return [
            pools.fetch(self.connection, id_, sources[id_])
            for id_ in sorted(sources.keys() & placed)
        ]

    def now(self) -> float:
        return time.time()


def of(options: argparse.Namespace) -> Saved | Live:
    return Saved(options) if options.facts is not None else Live(options)
