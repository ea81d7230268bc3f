"""The client's methods for sinks."""

from collections.abc import Iterator
from typing import Any

from openstack.connection import Connection

from flowtap.client.calls.collection import Collection
from flowtap.client.calls.waiting import NotYet, wait
from flowtap.client.resources import FlowTapSink
from flowtap.model.contract import Status


class SinkCalls:
    connection: Connection

    @property
    def _sinks(self) -> Collection[FlowTapSink]:
        return Collection(self.connection, FlowTapSink)

    def create_sink(self, **attrs: Any) -> FlowTapSink:
        return self._sinks.create(attrs)

    def sinks(self, **filters: Any) -> Iterator[FlowTapSink]:
        return self._sinks.each(filters)

    def get_sink(self, sink: FlowTapSink | str) -> FlowTapSink:
        return self._sinks.get(sink)

    def find_sink(self, name_or_id: str) -> FlowTapSink:
        return self._sinks.find_own_first(name_or_id)

    def update_sink(self, sink: FlowTapSink | str, **attrs: Any) -> FlowTapSink:
        return self._sinks.update(sink, attrs)

    def delete_sink(self, sink: FlowTapSink | str, ignore_missing: bool = True) -> None:
        self._sinks.delete(sink, ignore_missing)

    def sink_secret(self, sink: FlowTapSink | str) -> str:
        """The key with which its webhooks are signed."""
        return str(self._sinks.call("GET", sink, "secret")["secret"])

    def wait_for_sink(
        self, sink: FlowTapSink | str, timeout: float = 60
    ) -> FlowTapSink:
        """Raises as `wait_for_policy` does."""

        def poll() -> FlowTapSink:
            now = self.get_sink(sink)
            if now.status != Status.ACTIVE:
                failed = [now.id] if now.status == Status.DOWN else []
                raise NotYet(
                    f"{now.label} is {now.status}: {now.status_detail}", failed
                )
            return now

        return wait(poll, timeout)
