"""The cluster's tables, kept up to date by watches."""

import threading
from collections.abc import Callable, Collection
from typing import Any

from flowtap.pods.kubernetes.view import Objects, View
from ftc.cluster import inventory, notices
from ftc.cluster.api import Api
from ftc.cluster.mirror import Mirror
from ftc.engine.evaluation import Facts
from ftc.facts import kubernetes
from ftc.language import schema


class ClusterTables:
    """For any thread. A kind of object is watched once a table has needed it."""

    def __init__(self, api: Api, namespace: str, changed: Callable[[], None]) -> None:
        self._api, self._changed = api, changed
        self._kinds = {**inventory.KINDS, "leases": notices.announcements(namespace)}
        self._mirrors: dict[str, Mirror[Any]] = {}
        # To the view of a node with no name, every node's announcement is news.
        self._view, self._lock = View(""), threading.Lock()

    def facts(self, tables: Collection[str]) -> Facts | None:
        """Those of these tables that are the cluster's. None until they are read."""
        wanted = schema.POD_TABLES | schema.CLUSTER_TABLES.intersection(tables)
        needs = {name for table in wanted for name in kubernetes.TABLES[table].needs}
        with self._lock:
            for name in {*needs, "leases"} - self._mirrors.keys():
                self._mirrors[name] = Mirror(
                    self._api, self._kinds[name], self._changed
                )
                self._mirrors[name].start()
            if not all(self._mirrors[name].is_read for name in (*needs, "leases")):
                return None
            found = {name: mirror.items() for name, mirror in self._mirrors.items()}
            none: dict[str, Any] = dict.fromkeys(Objects._fields, _NONE)
            world = self._view.world(Objects(**none | found), (), wanted)
        return world.facts


# Always the same object, so that the view sees no change in it.
_NONE: dict[Any, Any] = {}
