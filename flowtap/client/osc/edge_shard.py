"""``openstack flowtap edge shard list``, ``drain``, ``delete``."""

import argparse

from flowtap.client.api import Client
from flowtap.client.osc import base
from flowtap.client.resources import FlowTapShard

_TABLE = base.Table(
    short={
        "id": "ID",
        "host": "Host",
        "status": "Status",
        "drained": "Drained",
        "addresses": "Addresses",
    },
    long={"edge_id": "Edge", "packets": "Packets", "seen_at": "Seen At"},
    in_words={
        "packets": lambda counts: "\n".join(f"{k}: {n}" for k, n in counts.items())
    },
)


def _add_edge(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--edge", metavar="<edge>", help="Only of this edge (name or ID)"
    )


def _find(client: Client, name: str, args: argparse.Namespace) -> FlowTapShard:
    return client.find_shard(
        name, None if args.edge is None else client.find_edge(args.edge)
    )


class ListShard(base.Lister):
    """List the machines that serve edges (admin only)."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_edge(parser)

    def take_action(self, args: argparse.Namespace) -> base.Shown:
        query = (
            {}
            if args.edge is None
            else {"edge_id": self.client.find_edge(args.edge).id}
        )
        shards = self.client.shards(sort_key="host", sort_dir="asc", **query)
        return _TABLE.many(shards, args.long)


class DrainShard(base.Command):
    """Move a shard's projects to the other shards (admin only)."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("shard", metavar="<shard>", help="The shard (host or ID)")
        parser.add_argument("--undo", action="store_true", help="Give them back")
        _add_edge(parser)

    def take_action(self, args: argparse.Namespace) -> None:
        self.client.drain_shard(_find(self.client, args.shard, args), not args.undo)


class DeleteShard(base.Delete):
    """Forget shards that have stopped for good (admin only)."""

    kind = FlowTapShard

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        _add_edge(parser)

    def delete(self, name: str, args: argparse.Namespace) -> None:
        self.client.delete_shard(_find(self.client, name, args))
