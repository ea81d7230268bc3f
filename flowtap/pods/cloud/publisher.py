"""Keep the cloud's tables in the ConfigMap from which the nodes read them."""

import base64
import gzip

from flowtap.pods.cloud.follower import Follower
from flowtap.pods.cloud.project import Kept
from ftc.cluster import notices
from ftc.cluster.api import Api
from ftc.cluster.mirror import Mirror
from ftc.engine.evaluation import Facts
from ftc.errors import LimitError
from ftc.facts import snapshot
from ftc.scope import Scope

_CONFIG_MAP_BYTES = 2**20
# The watch may take this long to tell of a write.
_ECHO_SECONDS = 3


class Publisher:
    """It also puts back a ConfigMap that someone has changed or deleted."""

    def __init__(
        self, api: Api, namespace: str, scope: Scope, follower: Follower
    ) -> None:
        self._api, self._namespace, self._scope = api, namespace, scope
        self._follower = follower
        self._written = Kept[None](_ECHO_SECONDS)
        self._mirror = Mirror(api, notices.cloud(namespace), lambda: None)
        self._mirror.start()

    def step(self) -> None:
        if not (self._follower.inputs and self._mirror.is_read):
            return
        facts = self._follower.inputs.published
        if list(self._mirror.items().values()) != [facts]:
            self._written.get(facts, lambda: self._write(facts))

    def _write(self, facts: Facts) -> None:
        data = base64.b64encode(packed(facts, self._scope)).decode()
        item = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": notices.CLOUD_MAP},
            "binaryData": {notices.CLOUD_KEY: data},
        }
        self._api.apply(notices.cloud(self._namespace).path, item)


def packed(facts: Facts, scope: Scope) -> bytes:
    data = gzip.compress(snapshot.dumps(snapshot.Snapshot(facts, scope)).encode(), 6)
    if len(data) > _CONFIG_MAP_BYTES:
        largest = max(facts, key=lambda table: len(facts[table]))
        raise LimitError(
            f"the cloud's tables take {len(data):,} bytes when compressed, and a "
            f"ConfigMap holds {_CONFIG_MAP_BYTES:,}, so the nodes keep the old ones",
            f"have the policy read fewer; {largest} has {len(facts[largest]):,} rows",
        )
    return data
