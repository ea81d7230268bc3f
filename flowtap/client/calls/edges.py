"""The client's methods for edges, their shards and their addresses."""

from collections.abc import Iterator
from typing import Any

from openstack import exceptions
from openstack.connection import Connection

from flowtap.client.calls.collection import Collection, id_of
from flowtap.client.calls.waiting import NotYet, wait
from flowtap.client.resources import FlowTapEdge, FlowTapEdgeAddress, FlowTapShard
from flowtap.model.contract import Status


class EdgeCalls:
    connection: Connection

    @property
    def _edges(self) -> Collection[FlowTapEdge]:
        return Collection(self.connection, FlowTapEdge)

    @property
    def _shards(self) -> Collection[FlowTapShard]:
        return Collection(self.connection, FlowTapShard)

    def create_edge(self, **attrs: Any) -> FlowTapEdge:
        return self._edges.create(attrs)

    def edges(self, **filters: Any) -> Iterator[FlowTapEdge]:
        return self._edges.each(filters)

    def get_edge(self, edge: FlowTapEdge | str) -> FlowTapEdge:
        return self._edges.get(edge)

    def find_edge(self, name_or_id: str | None = None) -> FlowTapEdge:
        """Without a name, the cloud's only edge."""
        if name_or_id is not None:
            return self._edges.find(name_or_id)
        found = list(self.edges())
        if not found:
            raise exceptions.NotFoundException("There is no edge that you can see")
        if len(found) > 1:
            raise exceptions.DuplicateResource(
                f"There are {len(found)} edges; name one"
            )
        return found[0]

    def update_edge(self, edge: FlowTapEdge | str, **attrs: Any) -> FlowTapEdge:
        return self._edges.update(edge, attrs)

    def delete_edge(self, edge: FlowTapEdge | str, ignore_missing: bool = True) -> None:
        self._edges.delete(edge, ignore_missing)

    def wait_for_edge(
        self, edge: FlowTapEdge | str, timeout: float = 60
    ) -> FlowTapEdge:
        """Until all its shards that are not drained have confirmed its mode."""

        def poll() -> FlowTapEdge:
            now = self.get_edge(edge)
            if now.status != Status.ACTIVE:
                raise NotYet(f"{now.label} is {now.status}: {now.status_detail}")
            return now

        return wait(poll, timeout)

    def export_edge(
        self, edge: FlowTapEdge | str, count: int = 25
    ) -> list[dict[str, Any]]:
        """The rules that admit the most packets. They hold for ``EXPORT_SECONDS``."""
        return list(
            self._edges.call("POST", edge, "export", json={"count": count})["rules"]
        )

    def shards(self, **filters: Any) -> Iterator[FlowTapShard]:
        return self._shards.each(filters)

    def find_shard(
        self, host_or_id: str, edge: FlowTapEdge | str | None = None
    ) -> FlowTapShard:
        shards = self.shards(**{} if edge is None else {"edge_id": id_of(edge)})
        found = [each for each in shards if host_or_id in (each.id, each.host)]
        if not found:
            raise exceptions.NotFoundException(
                f"No shard has the host or ID '{host_or_id}'"
            )
        if len(found) > 1:
            raise exceptions.DuplicateResource(
                f"{len(found)} edges have a shard '{host_or_id}'; name the edge too"
            )
        return found[0]

    def drain_shard(
        self, shard: FlowTapShard | str, drained: bool = True
    ) -> FlowTapShard:
        return self._shards.update(shard, {"drained": drained})

    def delete_shard(
        self, shard: FlowTapShard | str, ignore_missing: bool = True
    ) -> None:
        self._shards.delete(shard, ignore_missing)

    def edge_addresses(self, **filters: Any) -> Iterator[FlowTapEdgeAddress]:
        """Without their rules, unless ``address`` names them."""
        return Collection(self.connection, FlowTapEdgeAddress).each(filters)

    def get_edge_address(self, address: str, **packet: Any) -> FlowTapEdgeAddress:
        """With a packet's ``source``, ``protocol`` and ``port``, it has a ``trace``."""
        found = self.edge_addresses(address=address, **packet) if address else iter(())
        for each in found:
            return each
        raise exceptions.NotFoundException(
            f"No edge guards an address '{address}' of yours"
        )
