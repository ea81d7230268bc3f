"""The `Source` of a node in a Kubernetes cluster."""

import threading
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import msgspec

from flowtap.collector import collector_paused
from flowtap.pod_sync import Alert, Announcement, Link
from flowtap.pods import machine
from flowtap.pods.errors import PodsError
from flowtap.pods.kubernetes.outbox import Outbox
from flowtap.pods.kubernetes.view import Objects, View
from flowtap.pods.world import Arrival, World
from ftc.cluster import inventory, notices
from ftc.cluster.api import Api, ClusterError, Kind
from ftc.cluster.mirror import Mirror
from ftc.facts.kubernetes import Node
from ftc.facts.kubernetes_objects import NetworkPolicy

_POLICY_GROUP = "/apis/policy.networking.k8s.io"
_WIDE_POLICIES = {
    "admin_policies": "v1alpha1/adminnetworkpolicies",
    "baseline_policies": "v1alpha1/baselineadminnetworkpolicies",
    "cluster_policies": "v1alpha2/clusternetworkpolicies",
}


class Kubernetes:
    """It starts to watch when it is made. No kubeconfig means its pod's account.

    An arrival is in no world until the API has told of its pod, since only that knows
    its labels. Raises `PodsError`.
    """

    def __init__(
        self,
        kubeconfig: Path | None,
        node: str,
        namespace: str,
        changed: Callable[[], None],
    ) -> None:
        try:
            self._api = api = Api(kubeconfig)
        except ClusterError as error:
            raise PodsError(str(error)) from None
        self._name, self._changed = node, changed
        self._view, self._lock = View(node, machine.name_servers()), threading.Lock()
        self._lease = namespace, f"node.{node}"
        self._other_leases: dict[Any, Any] | None = None
        policies = "/apis/networking.k8s.io/v1/networkpolicies"
        kinds = {
            **inventory.KINDS,
            "policies": inventory.whole(policies, NetworkPolicy),
            "cloud": notices.cloud(namespace),
            **{
                name: Kind(
                    f"{_POLICY_GROUP}/{path}", msgspec.Raw, bool, is_optional=True
                )
                for name, path in _WIDE_POLICIES.items()
            },
        }
        self._mirrors: dict[str, Mirror[Any]] = {
            name: Mirror(api, kind, self._tell) for name, kind in kinds.items()
        }
        leases = notices.announcements(namespace)
        self._mirrors["leases"] = Mirror(api, leases, self._tell_of_leases)
        self._outbox = Outbox(api, namespace, self._node, self._echo)
        for mirror in self._mirrors.values():
            mirror.start()

    def world(
        self, arrivals: Collection[Arrival], tables: Collection[str]
    ) -> World | None:
        if not self._is_read:
            return None
        with self._lock, collector_paused():
            now = Objects(**{name: m.items() for name, m in self._mirrors.items()})
            return self._view.world(now, arrivals, tables)

    def announce(self, announcement: Announcement) -> None:
        try:
            text = notices.announcement_text(announcement)
        except ClusterError as error:
            raise PodsError(str(error)) from None
        # A copy, as the caller may go on to change its dictionaries.
        self._outbox.announce(msgspec.json.decode(text, type=Announcement))

    def report(self, alerts: Sequence[Alert], links: Sequence[Link]) -> None:
        self._outbox.report(alerts, links)

    @property
    def problems(self) -> list[str]:
        """What fails at present, and is being tried again."""
        found = [mirror.failures.problem for mirror in self._mirrors.values()]
        if self._mirrors["nodes"].is_read and not self._node():
            found.append(f"the cluster has no node {self._name}; check --node")
        return [*filter(None, found), *self._outbox.problems]

    def close(self) -> None:
        """Its Leases stay, as the node's pods keep their stacks."""
        self._outbox.stop()
        for mirror in self._mirrors.values():
            mirror.stop()
        self._api.close()

    @property
    def _is_read(self) -> bool:
        return all(mirror.is_read for mirror in self._mirrors.values())

    def _tell(self) -> None:
        if self._is_read:
            self._changed()

    def _tell_of_leases(self) -> None:
        others = dict(self._mirrors["leases"].items())
        others.pop(self._lease, None)
        if others != self._other_leases:
            self._other_leases = others
            self._tell()

    def _node(self) -> Node | None:
        return self._mirrors["nodes"].items().get(("", self._name))

    def _echo(self) -> Announcement | None:
        own = self._mirrors["leases"].items().get(self._lease)
        return own.announcement if own else None
