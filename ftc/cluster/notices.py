"""The objects in which FlowTap's daemons leave word for each other.

Each has a function that makes it for `Api.apply`, and a `Kind` that reads it, once with
`Api.list` or for good with a `Mirror`. One that cannot be read is logged and left out.
"""

import base64
import gzip
import logging
import zlib
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

import msgspec

from flowtap.pod_sync import Alert, Announcement, Link
from ftc.cluster.api import Api, ClusterError, Kind
from ftc.engine.evaluation import Facts
from ftc.errors import FtcError
from ftc.facts import kubernetes, snapshot
from ftc.facts.kubernetes import Node

LOG = logging.getLogger(__name__)

NAMESPACE = "flowtap"
CLOUD_MAP = "flowtap-cloud"
CLOUD_KEY = "facts.json.gz"
#: The label that says which of these an object is, and the annotation that holds it.
LABEL = "flowtap.openstack.org/holds"
ANNOTATION = "flowtap.openstack.org/content"

# Kubernetes allows 256 KiB in all of an object's annotations.
_ANNOUNCEMENT_BYTES = 250 * 1024
_LINKS_BYTES = 64 * 1024
_LINKS = 5000
_UNPACKED_BYTES = 64 * 2**20
_MESSAGE_CHARACTERS = 1000

_T = TypeVar("_T")


class Notice(NamedTuple):
    """The arguments of `Api.apply`."""

    collection: str
    item: dict[str, Any]


class Announced(NamedTuple):
    node: str
    announcement: Announcement


class _Metadata(msgspec.Struct):
    name: str
    annotations: dict[str, str] = msgspec.field(default_factory=dict)


class _Object(msgspec.Struct, rename="camel"):
    metadata: _Metadata
    binary_data: dict[str, bytes] = msgspec.field(default_factory=dict)

    @property
    def content(self) -> str:
        return self.metadata.annotations[ANNOTATION]


def announcements(namespace: str) -> Kind[Announced]:
    return _kind(_leases(namespace), "node", _announced)


def links(namespace: str) -> Kind[list[Link]]:
    """Each node's."""

    def read(lease: _Object) -> list[Link]:
        data = _unpacked(base64.b64decode(lease.content, validate=True))
        return msgspec.json.decode(data, type=list[Link])

    return _kind(_leases(namespace), "links", read)


def alerts() -> Kind[Alert]:
    """A repeat rewrites its Event: the count is the total since ``first_seen``."""
    return _kind(
        "/api/v1/events", "alert", lambda e: msgspec.json.decode(e.content, type=Alert)
    )


def cloud(namespace: str) -> Kind[Facts]:
    """At most one, with the tables that ``flowtap-pods cloud`` has published."""

    def read(item: _Object) -> Facts:
        text = _unpacked(item.binary_data[CLOUD_KEY]).decode()
        facts = snapshot.loads(text, CLOUD_KEY).facts
        return {table: frozenset(rows) for table, rows in facts.items()}

    path = f"/api/v1/namespaces/{namespace}/configmaps"
    selectors = {"fieldSelector": f"metadata.name={CLOUD_MAP}"}
    return Kind(path, _Object, _leniently(read), selectors)


def read_links(api: Api, namespace: str) -> list[Link]:
    return [link for some in api.list(links(namespace))[0].values() for link in some]


def announcement_text(announcement: Announcement) -> str:
    text = msgspec.json.encode(announcement)
    if len(text) > _ANNOUNCEMENT_BYTES:
        raise ClusterError(
            f"the announcement of this node's {len(announcement.pods):,} pods and "
            f"{len(announcement.members):,} monitors has {len(text):,} bytes, and a "
            f"Lease holds {_ANNOUNCEMENT_BYTES:,}; have its monitors serve fewer pods"
        )
    return text.decode()


def of_announcement(namespace: str, node: Node, announcement: Announcement) -> Notice:
    return _lease(namespace, node, "node", announcement_text(announcement))


def of_links(namespace: str, node: Node, found: Iterable[Link]) -> Notice:
    """As many as fit. The pods with the most links lose their oldest first."""
    seen: Counter[str] = Counter()

    def turn(link: Link) -> int:
        seen[link.pod_uid] += 1
        return seen[link.pod_uid]

    kept = sorted(sorted(found, key=lambda link: -link.last_seen), key=turn)[:_LINKS]
    while True:
        text = base64.b64encode(gzip.compress(msgspec.json.encode(kept), 6, mtime=0))
        if len(text) <= _LINKS_BYTES:
            return _lease(namespace, node, "links", text.decode())
        del kept[len(kept) * _LINKS_BYTES * 9 // (len(text) * 10) :]


def of_alert(name: str, alert: Alert) -> Notice:
    """An Event of the alert's pod, which ``kubectl describe`` shows."""
    namespace, _, pod = alert.pod.partition("/")
    event = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": _metadata(name, "alert", msgspec.json.encode(alert).decode()),
        "involvedObject": {
            "apiVersion": "v1",
            "kind": "Pod",
            "namespace": namespace,
            "name": pod,
            "uid": alert.pod_uid,
        },
        "type": "Warning",
        "reason": f"FlowTap{alert.verdict.title()}",
        "message": _message(alert)[:_MESSAGE_CHARACTERS],
        "source": {"component": "flowtap-pods", "host": alert.node},
        "count": min(alert.count, 2**31 - 1),
        "firstTimestamp": _timestamp(alert.first_seen),
        "lastTimestamp": _timestamp(alert.last_seen),
    }
    return Notice(f"/api/v1/namespaces/{namespace}/events", event)


def _message(alert: Alert) -> str:
    client, server = (
        f"{service} ({ip})" if service and ip else service or ip
        for service, ip in (
            (alert.src_service, alert.src_ip),
            (alert.dst_service, alert.dst_ip),
        )
    )
    words = (
        alert.protocol,
        client and f"from {client}",
        server and f"to {server}",
        alert.dst_port and f"port {alert.dst_port}",
    )
    flow = " ".join(str(word) for word in words if word)
    return ": ".join(filter(None, (alert.rule, flow, alert.request, alert.detail)))


def _timestamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _announced(lease: _Object) -> Announced:
    """The name says whose it is, as that is what admission holds a node to."""
    holds, _, node = lease.metadata.name.partition(".")
    if holds != "node":
        raise ValueError("its name is not node.NODE")
    announcement = msgspec.json.decode(lease.content, type=Announcement)
    texts = [ip for pod in announcement.pods.values() for ip in pod.addresses]
    for text in filter(None, (announcement.address, *texts)):
        if not kubernetes.address(text):
            raise ValueError(f"{text[:60]!r} is not an address")
    return Announced(node, announcement)


def _leases(namespace: str) -> str:
    return f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"


def _lease(namespace: str, node: Node, holds: str, text: str) -> Notice:
    metadata = _metadata(f"{holds}.{node.name}", holds, text)
    # So that it goes with its node.
    owner = {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid}
    lease = {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {**metadata, "ownerReferences": [owner]},
        "spec": {"holderIdentity": node.name},
    }
    return Notice(_leases(namespace), lease)


def _metadata(name: str, holds: str, text: str) -> dict[str, Any]:
    return {"name": name, "labels": {LABEL: holds}, "annotations": {ANNOTATION: text}}


def _kind(path: str, holds: str, read: Callable[[_Object], _T]) -> Kind[_T]:
    return Kind(path, _Object, _leniently(read), {"labelSelector": f"{LABEL}={holds}"})


def _leniently(read: Callable[[_Object], _T]) -> Callable[[_Object], _T | None]:
    def trim(item: _Object) -> _T | None:
        name = item.metadata.name
        try:
            return read(item)
        except KeyError as error:
            LOG.warning("Ignoring %s, which lacks %s", name, error)
        except (ValueError, RecursionError, zlib.error, FtcError) as error:
            LOG.warning("Ignoring %s, which cannot be read: %s", name, error)
        return None

    return trim


def _unpacked(data: bytes) -> bytes:
    unpacker = zlib.decompressobj(zlib.MAX_WBITS | 16)
    whole = unpacker.decompress(data, _UNPACKED_BYTES)
    if not unpacker.eof:
        raise ValueError(f"it is cut short, or over {_UNPACKED_BYTES >> 20} MiB")
    return whole
