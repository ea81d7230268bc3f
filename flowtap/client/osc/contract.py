"""``openstack flowtap create``, ``list``, ``show``, ``set``, ``unset``, ``delete``."""

import argparse
import contextlib
import functools
import json
from typing import Any

from osc_lib.exceptions import CommandError
from osc_lib.utils import format_list, tags

from flowtap.client.api import Client
from flowtap.client.osc import base, deletion, destination, options
from flowtap.client.osc.lookup import find_member, find_port, project_attribute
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
    "member_id": "Member",
}
_TABLE = base.Table(
    _COLUMNS,
    _LONG_COLUMNS,
    last={"monitor_id": "Monitor"},
    last_long={"offload": "Offload", "expires_at": "Expires At"},
    only_shown=["rules", *base.STANDARD],
    in_words={
        # One a line, since a filter has commas of its own.
        "exclude": "\n".join,
        "tags": lambda tags: format_list(tags) or "",
        "rules": lambda rules: json.dumps(rules, indent=1),
    },
)


def add_flowtap_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "flowtap", metavar="<flowtap>", help="The contract (name or ID)"
    )


def _wait(client: Client, flowtap: FlowTap, timeout: float, done: str) -> FlowTap:
    with base.waiting(f"The contract was {done}, but is not in force."):
        return client.wait_for_flowtaps([flowtap], timeout)[0]


class CreateFlowTap(base.ShowOne):
    """Create a contract that sends a port's traffic to a monitor, or isolates it."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        options.add_name(parser, "contract", creating=True)
        parser.add_argument(
            "--src",
            metavar="<port>",
            required=True,
            help="The port to watch (name or ID)",
        )
        destination.add_options(parser)
        options.add_terms(parser, creating=True)
        options.add_provider(parser)
        parser.add_argument(
            "--owner",
            metavar="<owner>",
            help="A fixed label for the tool or policy that manages the contract",
        )
        options.add_project(parser, "The contract's project")
        tags.add_tag_option_to_parser_for_create(parser, "contract")
        options.add_wait(parser, "Wait until the contract is in force")

    def take_action(self, args: argparse.Namespace) -> base.Shown:
        client = self.client
        attrs = options.attributes(args) | project_attribute(client, args)
        if args.exclude:
            attrs["exclude"] = args.exclude
        if args.tags:
            attrs["tags"] = args.tags
        project_id = attrs.get("project_id", client.connection.current_project_id)
        flowtap = client.create_flowtap(
            src_port_id=find_port(
                client, args.src, None if args.provider else project_id
            ).id,
            **attrs | destination.attributes(client, args, project_id),
        )
        if args.wait:
            flowtap = _wait(client, flowtap, args.wait_timeout, "created")
        return _TABLE.one(flowtap)


class ListFlowTap(base.Lister):
    """List contracts."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        options.add_filters(
            parser,
            action=Action,
            direction=Direction,
            delivery=Delivery,
            failure_mode=FailureMode,
            status=Status,
        )
        for option, noun, text in (
            ("--src", "port", "that watch this port (name or ID)"),
            ("--dst", "port", "that send to this port (name or ID)"),
            ("--monitor", "monitor", "that send to this monitor (name or ID)"),
            ("--member", "member", "that prefer this member (ID; name with --monitor)"),
            ("--owner", "owner", "of this owner"),
        ):
            parser.add_argument(option, metavar=f"<{noun}>", help=f"Only those {text}")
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
        tags.add_tag_filtering_option_to_parser(parser, "contracts")

    def take_action(self, args: argparse.Namespace) -> base.Shown:
        client = self.client
        filters = options.attributes(args) | project_attribute(client, args)
        project_id = filters.get("project_id")
        for end in ("src", "dst"):
            if (port := getattr(args, end)) is not None:
                filters[f"{end}_port_id"] = find_port(client, port, project_id).id
        if args.member is not None:
            filters["member_id"] = args.member
        if args.monitor is not None:
            monitor = client.find_monitor(args.monitor, project_id)
            filters["monitor_id"] = monitor.id
            if args.member is not None:
                filters["member_id"] = find_member(client, monitor, args.member).id
        tags.get_tag_filtering_args(args, filters)
        fields = list(_TABLE.headings(args.long))
        return _TABLE.many(client.flowtaps(fields=fields, **filters), args.long)


class ShowFlowTap(base.ShowOne):
    """Show a contract."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_flowtap_argument(parser)

    def take_action(self, args: argparse.Namespace) -> base.Shown:
        return _TABLE.one(self.client.find_flowtap(args.flowtap))


class SetFlowTap(base.Command):
    """Change a contract."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_flowtap_argument(parser)
        options.add_name(parser, "contract", creating=False)
        destination.add_options(parser)
        options.add_terms(parser, creating=False)
        parser.add_argument(
            "--no-exclude",
            action="store_true",
            help="Clear the excludes. Give --exclude as well to replace them",
        )
        parser.add_argument(
            "--together",
            action="store_true",
            help="Give the new action and order to all of the source's contracts to "
            "this destination, in one step",
        )
        tags.add_tag_option_to_parser_for_set(parser, "contract")
        options.add_wait(parser)

    def take_action(self, args: argparse.Namespace) -> None:
        client = self.client
        flowtap = client.find_flowtap(args.flowtap)
        attrs = options.attributes(args)
        attrs |= destination.attributes(client, args, flowtap.project_id, flowtap)
        if args.no_exclude:
            attrs["exclude"] = args.exclude
        elif args.exclude:
            added = [e for e in args.exclude if _canonical(e) not in flowtap.exclude]
            attrs["exclude"] = [*flowtap.exclude, *added]
            attrs["if_revision"] = flowtap.revision_number
        if args.together:
            attrs["together_with"] = client.bound_to(flowtap, attrs)
        client.update_flowtap(flowtap, **attrs)
        tags.update_tags_for_set(client, flowtap, args)
        if args.wait:
            _wait(client, flowtap, args.wait_timeout, "changed")


class UnsetFlowTap(base.Command):
    """Clear properties of a contract."""

    _CLEARING: options.Clearing = {
        **options.LABELS,
        "--flow": ("flow", "", "Take every frame"),
        "--snaplen": ("snaplen", None, "Copy whole frames"),
        "--max-kbps": ("max_kbps", None, "Copy at any rate"),
        "--member": ("member_id", None, "Prefer no member of the monitor"),
        "--expires": ("expires_at", None, "Keep the contract until it is deleted"),
        "--rules": ("rules", None, "Remove the rules"),
    }

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_flowtap_argument(parser)
        options.add_clearing(parser, self._CLEARING)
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

    def take_action(self, args: argparse.Namespace) -> None:
        client = self.client
        flowtap = client.find_flowtap(args.flowtap)
        attrs: dict[str, Any] = dict(args.cleared)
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


class DeleteFlowTap(base.Delete):
    """Delete contracts."""

    kind = FlowTap
    wait_help = "Wait until the API no longer has the contracts"

    def delete(self, name: str, args: argparse.Namespace) -> None:
        flowtap = self.client.find_flowtap(name)
        self.client.delete_flowtap(flowtap)
        if args.wait:
            listing = functools.partial(self.client.flowtaps, id=flowtap.id)
            deletion.wait_until_none(listing, args.wait_timeout, "it still exists")
