"""``openstack flowtap edge create``, ``list``, ``show``, ``set``, ``delete``."""

import argparse

from flowtap.client.api import Client
from flowtap.client.osc import base, options
from flowtap.client.resources import FlowTapEdge
from flowtap.model.contract import FailureMode
from flowtap.model.rules import Mode

_TABLE = base.Table(
    short={
        "id": "ID",
        "name": "Name",
        "network_id": "Network",
        "mode": "Mode",
        "status": "Status",
    },
    long={"failure_mode": "Failure Mode", "status_detail": "Status Detail"},
)
_SETTABLE = ("name", "mode", "failure_mode")


def _add_options(parser: argparse.ArgumentParser, *, creating: bool) -> None:
    def default(value: str) -> str:
        return f" (default: {value})" if creating else ""

    options.add_name(parser, "edge", creating=creating)
    text = "Only count what no rule admits, or drop it" + default(Mode.AUDIT)
    options.add_choice(parser, "--mode", Mode, text)
    text = "While a shard cannot reach Neutron: keep to the last rules, or pass traffic"
    options.add_choice(
        parser, "--failure-mode", FailureMode, text + default(FailureMode.OPEN)
    )
    options.add_wait(parser, "Wait until the edge's shards have confirmed")


def _settled(
    client: Client, edge: FlowTapEdge, args: argparse.Namespace
) -> FlowTapEdge:
    if not args.wait:
        return edge
    with base.waiting("The edge was stored, but is not in force."):
        return client.wait_for_edge(edge, args.wait_timeout)


class CreateEdge(base.ShowOne):
    """Put an edge in front of an external network (admin only)."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--network",
            metavar="<network>",
            required=True,
            help="The external network (name or ID)",
        )
        _add_options(parser, creating=True)

    def take_action(self, args: argparse.Namespace) -> base.Shown:
        client = self.client
        network = client.connection.network.find_network(
            args.network, ignore_missing=False
        )
        edge = client.create_edge(
            network_id=network.id, **options.given(args, _SETTABLE)
        )
        return _TABLE.one(_settled(client, edge, args))


class ListEdge(base.Lister):
    """List edges (admin only)."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--name", metavar="<name>", help="Only those of this name")

    def take_action(self, args: argparse.Namespace) -> base.Shown:
        return _TABLE.many(
            self.client.edges(**options.given(args, ["name"])), args.long
        )


class ShowEdge(base.ShowOne):
    """Show an edge (admin only)."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        options.add_subject(parser, "edge")

    def take_action(self, args: argparse.Namespace) -> base.Shown:
        return _TABLE.one(self.client.find_edge(args.edge))


class SetEdge(base.Command):
    """Change an edge (admin only)."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        options.add_subject(parser, "edge")
        _add_options(parser, creating=False)

    def take_action(self, args: argparse.Namespace) -> None:
        client = self.client
        attrs = options.given(args, _SETTABLE)
        _settled(client, client.update_edge(client.find_edge(args.edge), **attrs), args)


class DeleteEdge(base.Delete):
    """Delete edges. Their shards then pass all traffic (admin only)."""

    kind = FlowTapEdge

    def delete(self, name: str, args: argparse.Namespace) -> None:
        self.client.delete_edge(self.client.find_edge(name))
