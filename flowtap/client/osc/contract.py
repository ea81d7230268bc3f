"""``openstack flowtap create``, ``list``, ``show``, ``set``, ``unset``, ``delete``."""

import argparse
import contextlib
import functools
from collections.abc import Iterable, Sequence
from typing import Any

from cliff import columns
from openstack import exceptions
from osc_lib.cli import format_columns
from osc_lib.command import command
from osc_lib.exceptions import CommandError
from osc_lib.utils import tags

from flowtap.client.api import Client
from flowtap.client.osc import deletion, options
from flowtap.client.osc.lookup import client_of, find_port, find_project_id
from flowtap.client.resources import FlowTap
from flowtap.model.contract import Action, Delivery, Direction, FailureMode, Status
from flowtap.model.flow import FlowError, parse

_COLUMNS = {
    "id": "ID",
    "name": "Name",
    "src_port_id": "Source Port",
    "dst_port_id": "Destination Port",
    "flow": "Flow",
    "action": "Action",
    "direction": "Direction",
    "status": "Status",
}
_LONG_COLUMNS = {
    "status_detail": "Status Detail",
    "admin_state_up": "Enabled",
    "exclude": "Exclude",
    "replies": "Replies",
    "order": "Order",
    "delivery": "Delivery",
    "vlan_id": "VLAN ID",
    "failure_mode": "Failure Mode",
    "snaplen": "Snaplen",
    "max_kbps": "Max Kbps",
    "provider": "Provider",
    "owner": "Owner",
    "project_id": "Project",
    "tags": "Tags",
}
_SHOWN = sorted(
    [
        *_COLUMNS,
        *_LONG_COLUMNS,
        "description",
        "revision_number",
        "created_at",
        "updated_at",
    ]
)

_Shown = tuple[Sequence[str], Iterable[Any]]


class _Filters(columns.FormattableColumn[list[str]]):
    """One a line, since a filter has commas of its own."""

    def human_readable(self) -> str:
        return "\n".join(self._value)


def _cells(flowtap: FlowTap, names: Iterable[str]) -> list[Any]:
    formats = {"exclude": _Filters, "tags": format_columns.ListColumn}
    return [
        formats[name](getattr(flowtap, name) or [])
        if name in formats
        else getattr(flowtap, name)
        for name in names
    ]


def add_flowtap_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "flowtap", metavar="<flowtap>", help="The contract (name or ID)"
    )


def _wait(client: Client, flowtap: FlowTap, timeout: float, done: str) -> FlowTap:
    try:
        return client.wait_for_flowtaps([flowtap], timeout)[0]
    except (exceptions.ResourceFailure, exceptions.ResourceTimeout) as error:
        raise CommandError(
            f"The contract was {done}, but is not in force. {error}"
        ) from None


class CreateFlowTap(command.ShowOne):
    """Create a contract that sends a port's traffic to a monitor."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "name", metavar="<name>", nargs="?", help="Name of the contract"
        )
        parser.add_argument(
            "--src",
            metavar="<port>",
            required=True,
            help="The port to watch (name or ID)",
        )
        parser.add_argument(
            "--dst",
            metavar="<port>",
            required=True,
            help="The monitor's port (name or ID)",
        )
        options.add_terms(parser, creating=True)
        parser.add_argument(
            "--provider",
            action="store_const",
            const=True,
            help="Watch any project's port, hidden from that project (admin only)",
        )
        parser.add_argument(
            "--owner",
            metavar="<owner>",
            help="A fixed label for the tool or policy that manages the contract",
        )
        options.add_project(parser, "The contract's project")
        tags.add_tag_option_to_parser_for_create(parser, "contract")
        options.add_wait(parser, "Wait until the contract is in force")
        return parser

    def take_action(self, args: argparse.Namespace) -> _Shown:
        client = client_of(self)
        attrs = options.attributes(args)
        if project_id := find_project_id(client, args):
            attrs["project_id"] = project_id
        if args.exclude:
            attrs["exclude"] = args.exclude
        if args.tags:
            attrs["tags"] = args.tags
        project_id = project_id or client.connection.current_project_id
        flowtap = client.create_flowtap(
            src_port_id=find_port(
                client, args.src, None if args.provider else project_id
            ).id,
            dst_port_id=find_port(client, args.dst, project_id).id,
            **attrs,
        )
        if args.wait:
            flowtap = _wait(client, flowtap, args.wait_timeout, "created")
        return _SHOWN, _cells(flowtap, _SHOWN)


class ListFlowTap(command.Lister):
    """List contracts."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "--long", action="store_true", help="List additional fields"
        )
        parser.add_argument(
            "--name", metavar="<name>", help="Only contracts of this name"
        )
        parser.add_argument(
            "--src",
            metavar="<port>",
            help="Only those that watch this port (name or ID)",
        )
        parser.add_argument(
            "--dst",
            metavar="<port>",
            help="Only those that send to this port (name or ID)",
        )
        parser.add_argument(
            "--owner", metavar="<owner>", help="Only those of this owner"
        )
        for name, choices in (
            ("action", Action),
            ("direction", Direction),
            ("delivery", Delivery),
            ("failure mode", FailureMode),
            ("status", Status),
        ):
            option = "--" + name.replace(" ", "-")
            options.add_choice(parser, option, choices, f"Only those with this {name}")
        options.add_switch(
            parser,
            "admin_state_up",
            ("--enable", "Only enabled contracts"),
            ("--disable", "Only disabled contracts"),
        )
        options.add_switch(
            parser,
            "provider",
            ("--provider", "Only provider contracts"),
            ("--no-provider", "No provider contracts"),
        )
        options.add_project(parser, "Only those of this project")
        tags.add_tag_filtering_option_to_parser(parser, "contracts")
        return parser

    def take_action(self, args: argparse.Namespace) -> _Shown:
        client = client_of(self)
        filters = options.attributes(args)
        if project_id := find_project_id(client, args):
            filters["project_id"] = project_id
        for end in ("src", "dst"):
            if (port := getattr(args, end)) is not None:
                filters[f"{end}_port_id"] = find_port(client, port, project_id).id
        tags.get_tag_filtering_args(args, filters)
        shown = _COLUMNS | _LONG_COLUMNS if args.long else _COLUMNS
        rows = [_cells(flowtap, shown) for flowtap in client.flowtaps(**filters)]
        return list(shown.values()), rows


class ShowFlowTap(command.ShowOne):
    """Show a contract."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        add_flowtap_argument(parser)
        return parser

    def take_action(self, args: argparse.Namespace) -> _Shown:
        return _SHOWN, _cells(client_of(self).find_flowtap(args.flowtap), _SHOWN)


class SetFlowTap(command.Command):
    """Change a contract."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        add_flowtap_argument(parser)
        parser.add_argument("--name", metavar="<name>", help="New name of the contract")
        parser.add_argument(
            "--dst", metavar="<port>", help="The monitor's port (name or ID)"
        )
        options.add_terms(parser, creating=False)
        parser.add_argument(
            "--no-exclude",
            action="store_true",
            help="Clear the excludes. Give --exclude as well to replace them",
        )
        tags.add_tag_option_to_parser_for_set(parser, "contract")
        options.add_wait(parser)
        return parser

    def take_action(self, args: argparse.Namespace) -> None:
        client = client_of(self)
        flowtap = client.find_flowtap(args.flowtap)
        attrs = options.attributes(args)
        if args.dst is not None:
            attrs["dst_port_id"] = find_port(client, args.dst, flowtap.project_id).id
        if args.no_exclude:
            attrs["exclude"] = args.exclude
        elif args.exclude:
            added = [e for e in args.exclude if _canonical(e) not in flowtap.exclude]
            attrs["exclude"] = [*flowtap.exclude, *added]
            attrs["if_revision"] = flowtap.revision_number
        client.update_flowtap(flowtap, **attrs)
        tags.update_tags_for_set(client, flowtap, args)
        if args.wait:
            _wait(client, flowtap, args.wait_timeout, "changed")


class UnsetFlowTap(command.Command):
    """Clear properties of a contract."""

    _CLEARED = {
        "name": ("", "Clear the name"),
        "description": ("", "Clear the description"),
        "flow": ("", "Take every frame"),
        "snaplen": (None, "Copy whole frames"),
        "max_kbps": (None, "Copy at any rate"),
    }

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        add_flowtap_argument(parser)
        for name, (_, text) in self._CLEARED.items():
            parser.add_argument(
                "--" + name.replace("_", "-"), action="store_true", help=text
            )
        group = parser.add_mutually_exclusive_group()
        group.add_argument(
            "--exclude",
            metavar="<filter>",
            action="append",
            default=[],
            help="Exclude to remove, in any spelling (repeat option to remove several)",
        )
        group.add_argument(
            "--all-exclude", action="store_true", help="Remove all excludes"
        )
        tags.add_tag_option_to_parser_for_unset(parser, "contract")
        options.add_wait(parser)
        return parser

    def take_action(self, args: argparse.Namespace) -> None:
        client = client_of(self)
        flowtap = client.find_flowtap(args.flowtap)
        attrs: dict[str, Any] = {
            name: empty
            for name, (empty, _) in self._CLEARED.items()
            if getattr(args, name)
        }
        if args.all_exclude:
            attrs["exclude"] = []
        elif args.exclude:
            removed = [_canonical(text) for text in args.exclude]
            if absent := [text for text in removed if text not in flowtap.exclude]:
                raise CommandError(
                    f"The contract has no exclude {absent[0]!r}; it has "
                    + (", ".join(map(repr, flowtap.exclude)) or "none")
                )
            attrs["exclude"] = [text for text in flowtap.exclude if text not in removed]
            attrs["if_revision"] = flowtap.revision_number
        client.update_flowtap(flowtap, **attrs)
        tags.update_tags_for_unset(client, flowtap, args)
        if args.wait:
            _wait(client, flowtap, args.wait_timeout, "changed")


def _canonical(text: str) -> str:
    # The server judges filters: it may know fields that this client does not.
    with contextlib.suppress(FlowError):
        return str(parse(text))
    return text


class DeleteFlowTap(command.Command):
    """Delete contracts."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "flowtap", metavar="<flowtap>", nargs="+", help="The contracts (name or ID)"
        )
        options.add_wait(parser, "Wait until the API no longer has the contracts")
        return parser

    def take_action(self, args: argparse.Namespace) -> None:
        client = client_of(self)

        def delete(name: str) -> None:
            flowtap = client.find_flowtap(name)
            client.delete_flowtap(flowtap)
            if args.wait:
                listing = functools.partial(client.flowtaps, id=flowtap.id)
                deletion.wait_until_none(listing, args.wait_timeout, "it still exists")

        deletion.delete_each(args.flowtap, delete, "flowtap", "flowtaps")
