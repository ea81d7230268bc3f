"""Where a command gets its facts and contracts: a file, the cloud, or a cluster."""

import argparse
import os
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from flowtap.model import limits
from ftc.cli import render
from ftc.compile.books import StoredBook
from ftc.compile.contract import Stored
from ftc.engine.evaluation import Facts
from ftc.errors import FtcError
from ftc.facts import snapshot
from ftc.language import schema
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


class Cluster:
    """A cluster alone, which has no ports and stores no contracts."""

    scope = Scope(schema.CLUSTER)

    def __init__(self, options: argparse.Namespace) -> None:
        path = options.kubeconfig or os.environ.get("KUBECONFIG")
        if not path:
            raise FtcError(
                "the policy reads kubernetes: tables; give --kubeconfig or set "
                "KUBECONFIG, or work offline with --facts"
            )
        if not options.kubeconfig and os.pathsep in path:
            raise FtcError("KUBECONFIG lists several files; give one with --kubeconfig")
        try:
            from ftc.cluster.api import Api
        except ModuleNotFoundError as error:
            raise FtcError(
                f"reading a cluster needs {error.name}; "
                "install networking-flowtap[pods]"
            ) from None
        self._api = Api(Path(path))

    def tables(self, tables: Iterable[str]) -> Facts:
        """Those of them that are a cluster's."""
        from ftc.cluster import inventory

        wanted = schema.CLUSTER_TABLES.intersection(tables) | schema.POD_TABLES
        return inventory.fetch(self._api, wanted)

    def facts(self, tables: Iterable[str], *, for_plan: bool = False) -> Facts:
        return {**schema.NO_CLOUD, **self.tables(tables)}

    def pod_links(self, namespace: str) -> list[dict[str, Any]]:
        import msgspec

        from ftc.cluster import notices

        return list(map(msgspec.to_builtins, notices.read_links(self._api, namespace)))

    def contracts(self, owners: Collection[str] | None) -> list[Stored]:
        return []

    def known_contracts(self) -> Collection[Stored]:
        return ()

    def books(self, owners: Collection[str] | None) -> list[StoredBook]:
        return []

    def pools(self, contracts: Iterable[Stored]) -> list[Pool]:
        return []

    def now(self) -> float:
        return time.time()


class Saved:
    def __init__(self, options: argparse.Namespace, named: Collection[str]) -> None:
        if options.kubeconfig:
            raise FtcError("--facts works offline; give --kubeconfig to ftc snapshot")
        if options.project or options.all_projects:
            raise FtcError(
                "--facts fixes the projects; give --project or --all-projects to "
                "ftc snapshot instead"
            )
        self._path = options.facts
        self._snapshot = snapshot.read(options.facts)
        self.scope = self._snapshot.scope
        self._facts = self._snapshot.facts
        self.has_cloud = schema.PORTS in self._facts or not _only_cluster(named)
        if not self.has_cloud:
            self._facts = {**schema.NO_CLOUD, **self._facts}

    def facts(self, tables: Iterable[str], *, for_plan: bool = False) -> Facts:
        return self._facts

    def contracts(self, owners: Collection[str] | None) -> list[Stored]:
        if self._snapshot.contracts is None and self.has_cloud:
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

    def __init__(
        self, options: argparse.Namespace, cluster: Cluster | None = None
    ) -> None:
        from ftc.cloud import session

        self.cluster = cluster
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

        tables = set(tables)
        of_cluster = self.cluster.tables(tables) if self.cluster else {}
        rest = tables - of_cluster.keys()
        found = inventory.fetch(self.connection, rest, self.scope, for_plan=for_plan)
        return {**found, **of_cluster}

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


Inventory = Saved | Live | Cluster


def of(options: argparse.Namespace, named: Collection[str]) -> Inventory:
    """``named`` are the tables that the policies' text reads."""
    return Saved(options, named) if options.facts is not None else live(options, named)


def live(options: argparse.Namespace, named: Collection[str]) -> Live | Cluster:
    if schema.CLUSTER_TABLES.isdisjoint(named) and not options.kubeconfig:
        return Live(options)
    cluster = Cluster(options)
    # With a login it asks the cloud, where an earlier text may have left contracts.
    has_login = (
        *(options.has_cloud_options, options.project, options.all_projects),
        *map(os.environ.get, ("OS_CLOUD", "OS_AUTH_URL")),
    )
    if schema.CLUSTER_TABLES.issuperset(named) and not any(has_login):
        return cluster
    return Live(options, cluster)


def _only_cluster(named: Collection[str]) -> bool:
    return bool(named) and schema.CLUSTER_TABLES.issuperset(named)
