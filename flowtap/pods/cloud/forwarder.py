"""Send Neutron the alerts and links that nodes have left in the cluster.

Each has a running total, of which Neutron adds only what is new. So it does no harm to
send one again, and nothing needs to be remembered across a restart.
"""

import logging
from collections.abc import Collection
from http import HTTPStatus
from typing import Any

import msgspec
from openstack.exceptions import HttpException

from flowtap.client.api import Client
from flowtap.model import limits
from flowtap.model.alert import printable
from flowtap.pod_sync import Alert, Link
from flowtap.pods.cloud.cluster import ClusterTables
from ftc.cloud.session import failing_as
from ftc.cluster import notices
from ftc.cluster.api import Api
from ftc.cluster.mirror import Mirror
from ftc.language import schema
from ftc.language.values import Row

LOG = logging.getLogger(__name__)

_AT_ONCE = min(limits.ALERTS_IN_A_REQUEST, limits.LINKS_IN_A_REQUEST)
_REFUSALS = HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE

#: An alert with its series, or a link with none.
_Item = tuple[Alert | Link, str]


class Forwarder:
    def __init__(
        self, api: Api, namespace: str, cluster: ClusterTables, client: Client
    ) -> None:
        self._cluster, self._client = cluster, client
        self._events = Mirror(api, notices.alerts(), lambda: None)
        self._leases = Mirror(api, notices.links(namespace), lambda: None)
        self._events.start()
        self._leases.start()
        self._done: object = None
        self._sent: dict[str, set[_Item]] = {"alerts": set(), "links": set()}

    def step(self) -> None:
        events, leases = found = self._events.items(), self._leases.items()
        if found == self._done or (facts := self._cluster.facts(())) is None:
            return
        held = facts[schema.POD_IPS]
        alerts: set[_Item] = {
            (alert, name)
            for (namespace, name), alert in events.items()
            # Whoever may write a namespace's Events must not speak for another's pods.
            if alert.pod.startswith(f"{namespace}/")
        }
        links: set[_Item] = {(link, "") for some in leases.values() for link in some}
        for kind, items in ("alerts", alerts), ("links", links):
            self._sent[kind] &= items
            due = sorted(items - self._sent[kind], key=lambda item: item[0].last_seen)
            for at in range(0, len(due), _AT_ONCE):
                some = due[at : at + _AT_ONCE]
                with failing_as(f"send Neutron the pods' {kind}"):
                    self._send(kind, [_report(*item, held) for item in some])
                self._sent[kind].update(some)
        self._done = found

    def _send(self, kind: str, reports: list[dict[str, Any]]) -> None:
        """A request is all or nothing, so halve it until an offender stands alone."""
        try:
            self._client.report_pods(**{kind: reports})
        except HttpException as error:
            if error.status_code not in _REFUSALS:
                raise
            if half := len(reports) // 2:
                self._send(kind, reports[:half])
                self._send(kind, reports[half:])
            else:
                pod = printable(reports[0]["pod"], 320)
                LOG.warning(
                    "Dropping one of the %s of %s: %s", kind, pod, error.details
                )


def _report(seen: Alert | Link, series: str, held: Collection[Row]) -> dict[str, Any]:
    """``held`` has each pod's uid with each of its addresses."""
    ends = (seen.src_ip, seen.src_service), (seen.dst_ip, seen.dst_service)
    own = next((name for ip, name in ends if (seen.pod_uid, ip) in held), "")
    return msgspec.structs.asdict(seen) | {"pod_service": own, "series": series}
