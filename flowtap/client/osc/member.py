"""``openstack flowtap monitor member add``, ``list``, ``show``, ``set``, ``remove``."""

import argparse
import logging
from collections.abc import Mapping
from typing import Any

from flowtap.client.api import Client
from flowtap.client.osc import base, options
from flowtap.client.osc.lookup import find_member, find_port
from flowtap.client.resources import FlowTapMember, FlowTapMonitor
from flowtap.model.alert import printable
from flowtap.model.monitor import Health

LOG = logging.getLogger(__name__)


def _load(load: Mapping[str, Any]) -> str:
    return printable(
        f"{load['engine']}: {load['cpu']:.0%} CPU, "
        f"{load['packets_per_second']:,.0f} packets/s, "
        f"{load['bits_per_second'] / 1e6:,.1f} Mbit/s, "
        f"{load['drops_per_second']:,.0f} drops/s at {load['reported_at']}"
    )


_TABLE = base.Table(
    short={
        "id": "ID",
        "name": "Name",
        "port_id": "Port",
        "weight": "Weight",
        "admin_state_up": "Enabled",
        "health": "Health",
        "sources": "Sources",
    },
    long={
        "health_detail": "Health Detail",
        "return_port_id": "Return Port",
        "host": "Host",
        "load": "Load",
        "remote": "Remote",
    },
    only_shown=["monitor_id"],
    in_words={"load": _load},
)
_ATTRIBUTES = ("name", "weight", "admin_state_up")


def _add_subjects(parser: argparse.ArgumentParser) -> None:
    options.add_subject(parser, "monitor")
    parser.add_argument(
        "member", metavar="<member>", help="The member or its port (name or ID)"
    )


def _add_attributes(parser: argparse.ArgumentParser, *, creating: bool) -> None:
    parser.add_argument("--name", metavar="<name>", help="Name of the member")
    parser.add_argument(
        "--weight",
        metavar="<weight>",
        type=int,
        help="Its share of the traffic, from 1 to 256" + " (default: 1)" * creating,
    )
    options.add_switch(
        parser,
        "admin_state_up",
        ("--undrain", "Let it take traffic" + " (default)" * creating),
        ("--drain", "Send its traffic to the other members"),
    )
    options.add_wait(
        parser, "Wait until it is UP or, if drained, until no port sends to it"
    )


def _warn_if_last(
    client: Client, monitor: FlowTapMonitor, member: FlowTapMember
) -> None:
    if not member.admin_state_up or member.health == Health.DOWN:
        return
    enabled = client.members(monitor, admin_state_up=True)
    if not any(each.id != member.id and each.health == Health.UP for each in enabled):
        LOG.warning(
            "Warning: %s is the last usable member of %s. Without it no copies are "
            "delivered, and redirects drop their traffic or, if they fail open, pass "
            "it uninspected.",
            member.label,
            monitor.label,
        )


def _wait(
    client: Client, member: FlowTapMember, timeout: float, done: str
) -> FlowTapMember:
    state = "usable" if member.admin_state_up else "drained yet"
    with base.waiting(f"The member was {done}, but is not {state}."):
        return client.wait_for_member(member.monitor_id, member, timeout)


class AddMember(base.ShowOne):
    """Add an appliance's port, or a sensor outside the cloud, to a monitor."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        options.add_subject(parser, "monitor")
        port = parser.add_mutually_exclusive_group(required=True)
        port.add_argument(
            "port",
            metavar="<port>",
            nargs="?",
            help="The port at which frames enter the appliance (name or ID)",
        )
        port.add_argument(
            "--port", dest="port_option", metavar="<port>", help="The same as <port>"
        )
        port.add_argument(
            "--remote",
            metavar="<kind>:<address>[,key=<key>]",
            help="A sensor outside the cloud, reached by vxlan, gre or erspan",
        )
        parser.add_argument(
            "--return-port",
            metavar="<port>",
            help="The port by which a two-armed appliance hands them back (name or ID)",
        )
        _add_attributes(parser, creating=True)

    def take_action(self, args: argparse.Namespace) -> base.Shown:
        client = self.client
        monitor = client.find_monitor(args.monitor)
        attrs = options.given(args, (*_ATTRIBUTES, "remote"))
        for name, port in (
            ("port_id", args.port_option if args.port is None else args.port),
            ("return_port_id", args.return_port),
        ):
            if port is not None:
                attrs[name] = find_port(client, port, monitor.project_id).id
        member = client.create_member(monitor, **attrs)
        if args.wait:
            member = _wait(client, member, args.wait_timeout, "added")
        return _TABLE.one(member)


class ListMember(base.Lister):
    """List a monitor's members, with their health."""

    long_help = "List additional fields, such as the load"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        options.add_subject(parser, "monitor")
        options.add_choice(parser, "--health", Health, "Only those with this health")

    def take_action(self, args: argparse.Namespace) -> base.Shown:
        members = self.client.members(self.client.find_monitor(args.monitor))
        wanted = (member for member in members if args.health in (None, member.health))
        return _TABLE.many(wanted, args.long)


class ShowMember(base.ShowOne):
    """Show a member of a monitor."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_subjects(parser)

    def take_action(self, args: argparse.Namespace) -> base.Shown:
        monitor = self.client.find_monitor(args.monitor)
        return _TABLE.one(find_member(self.client, monitor, args.member))


class SetMember(base.Command):
    """Change, drain or undrain a member of a monitor."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_subjects(parser)
        _add_attributes(parser, creating=False)

    def take_action(self, args: argparse.Namespace) -> None:
        client = self.client
        monitor = client.find_monitor(args.monitor)
        member = find_member(client, monitor, args.member)
        if args.admin_state_up is False:
            _warn_if_last(client, monitor, member)
        attrs = options.given(args, _ATTRIBUTES)
        member = client.update_member(monitor, member, **attrs)
        if args.wait:
            _wait(client, member, args.wait_timeout, "changed")


class RemoveMember(base.Delete):
    """Remove members from a monitor. Their ports stay."""

    kind = FlowTapMember
    wait_help = "The same as --drain"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        options.add_subject(parser, "monitor")
        parser.add_argument(
            "--drain",
            action="store_true",
            help="Drain each first, and remove it only once no port sends to it",
        )
        super().add_arguments(parser)

    def take_action(self, args: argparse.Namespace) -> None:
        self._monitor = self.client.find_monitor(args.monitor)
        super().take_action(args)

    def delete(self, name: str, args: argparse.Namespace) -> None:
        client, monitor = self.client, self._monitor
        member = find_member(client, monitor, name)
        _warn_if_last(client, monitor, member)
        if args.drain or args.wait:
            client.update_member(monitor, member, admin_state_up=False)
            with base.waiting("It stays, and is being drained."):
                client.wait_for_member(monitor, member, args.wait_timeout)
        client.delete_member(monitor, member)
