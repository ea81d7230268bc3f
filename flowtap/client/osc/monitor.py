"""``openstack flowtap monitor create``, ``list``, ``show``, ``set`` and the rest."""

import argparse

from flowtap.client.osc import base, options
from flowtap.client.osc.lookup import project_attribute
from flowtap.client.resources import FlowTapMonitor
from flowtap.model.contract import Delivery
from flowtap.model.monitor import MemberSelection, Mode

_TABLE = base.Table(
    short={
        "id": "ID",
        "name": "Name",
        "mode": "Mode",
        "selection": "Selection",
        "shared": "Shared",
    },
    long={
        "delivery": "Delivery",
        "description": "Description",
        "project_id": "Project",
    },
    only_shown=base.STANDARD,
)
_ATTRIBUTES = ("name", "description", "mode", "selection", "delivery", "shared")


def _add_attributes(parser: argparse.ArgumentParser, *, creating: bool) -> None:
    options.add_name(parser, "monitor", creating=creating)
    options.add_description(parser, "monitor")
    options.add_choice(
        parser,
        "--selection",
        MemberSelection,
        "Send a port's traffic to one member, on its node if there is one, or spread "
        "it over the members by weight" + " (default: local)" * creating,
    )
    options.add_choice(
        parser,
        "--delivery",
        Delivery,
        "The form in which frames reach the members"
        + " (default: plain; vlan if inline or shared)" * creating,
    )
    options.add_switch(
        parser,
        "shared",
        ("--share", "Let every project use the monitor (admin only)"),
        ("--no-share", "Keep the monitor to its project" + " (default)" * creating),
    )


class CreateMonitor(base.ShowOne):
    """Create a monitor: a pool of appliances that contracts can send to."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_attributes(parser, creating=True)
        options.add_choice(
            parser,
            "--mode",
            Mode,
            "Whether members get copies, or the frames themselves to hand back "
            "(default: passive)",
        )
        options.add_project(parser, "The monitor's project")

    def take_action(self, args: argparse.Namespace) -> base.Shown:
        attrs = options.given(args, _ATTRIBUTES) | project_attribute(self.client, args)
        return _TABLE.one(self.client.create_monitor(**attrs))


class ListMonitor(base.Lister):
    """List monitors, shared ones included."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        options.add_filters(
            parser, mode=Mode, selection=MemberSelection, delivery=Delivery
        )
        options.add_switch(
            parser,
            "shared",
            ("--share", "Only shared monitors"),
            ("--no-share", "No shared monitors"),
        )

    def take_action(self, args: argparse.Namespace) -> base.Shown:
        query = options.given(args, _ATTRIBUTES) | project_attribute(self.client, args)
        return _TABLE.many(self.client.monitors(**query), args.long)


class ShowMonitor(base.ShowOne):
    """Show a monitor."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        options.add_subject(parser, "monitor")

    def take_action(self, args: argparse.Namespace) -> base.Shown:
        return _TABLE.one(self.client.find_monitor(args.monitor))


class SetMonitor(base.Command):
    """Change a monitor."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        options.add_subject(parser, "monitor")
        _add_attributes(parser, creating=False)

    def take_action(self, args: argparse.Namespace) -> None:
        monitor = self.client.find_monitor(args.monitor)
        self.client.update_monitor(monitor, **options.given(args, _ATTRIBUTES))


class UnsetMonitor(base.Command):
    """Clear properties of a monitor."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        options.add_subject(parser, "monitor")
        options.add_clearing(parser, options.LABELS)

    def take_action(self, args: argparse.Namespace) -> None:
        monitor = self.client.find_monitor(args.monitor)
        self.client.update_monitor(monitor, **dict(args.cleared))


class DeleteMonitor(base.Delete):
    """Delete monitors that no contract uses, with their members."""

    kind = FlowTapMonitor

    def delete(self, name: str, args: argparse.Namespace) -> None:
        self.client.delete_monitor(self.client.find_monitor(name))
