"""Carry an agent's calls to the server, through the broker or the API."""

import time
from collections.abc import Mapping
from typing import Any, Protocol

import oslo_messaging
from keystoneauth1.adapter import Adapter
from neutron_lib import context as neutron_context
from neutron_lib import rpc

from flowtap import sync

_LONGEST_CALL = 120
_MOST_PATIENCE = 60


class Transport(Protocol):
    #: Whether the server can tell the agent of a change.
    hears_casts: bool

    def call(self, method: str, arguments: Mapping[str, Any]) -> Any: ...


class Rpc:
    hears_casts = True

    def __init__(self, patience: float) -> None:
        target = oslo_messaging.Target(topic=sync.SERVER_TOPIC, version=sync.VERSION)
        self._client = rpc.get_client(target)
        self._context = neutron_context.get_admin_context_without_session()
        self._patience = self._least_patience = patience

    def call(self, method: str, arguments: Mapping[str, Any]) -> Any:
        # A server that is at work on a call keeps it alive, so the wait can be short.
        # It grows for one whose queue is long, or no call would ever be answered.
        client = self._client.prepare(
            timeout=_LONGEST_CALL,
            call_monitor_timeout=self._patience,
        )
        start = time.monotonic()
        try:
            answer = client.call(self._context, method, **arguments)
        except oslo_messaging.MessagingTimeout:
            self._patience = min(2 * self._patience, _MOST_PATIENCE)
            raise
        ample = max(2 * (time.monotonic() - start), self._least_patience)
        self._patience = min(self._patience, ample)
        return answer


class Api:
    hears_casts = False

    def __init__(self, neutron: Adapter) -> None:
        self._neutron = neutron

    def call(self, method: str, arguments: Mapping[str, Any]) -> Any:
        body = {"method": method, "arguments": arguments}
        return self._neutron.post(f"/v2.0/{sync.API_PATH}", json=body).json()["answer"]
