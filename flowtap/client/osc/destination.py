"""The options that say where a contract sends its frames."""

import argparse
from typing import Any

from osc_lib.exceptions import CommandError

from flowtap.client.api import Client
from flowtap.client.osc import files
from flowtap.client.osc.lookup import find_member, find_port
from flowtap.client.resources import FlowTap
from flowtap.model.contract import SENDING, Action
from flowtap.model.monitor import Mode

_ACTIONS: dict[str, Action] = {
    Mode.PASSIVE: Action.FORWARD,
    Mode.INLINE: Action.REDIRECT,
}


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--dst", metavar="<port>", help="Send to this port (name or ID)")
    group.add_argument(
        "--monitor",
        metavar="<monitor>",
        help="Send to this monitor, whose mode decides the action (name or ID)",
    )
    parser.add_argument(
        "--member",
        metavar="<member>",
        help="Prefer this member of the monitor (name or ID; admin only)",
    )
    parser.add_argument(
        "--rules",
        metavar="<file>",
        help="Rules for the monitor or the switch, as JSON; - reads standard input",
    )


def attributes(
    client: Client,
    args: argparse.Namespace,
    project_id: str | None,
    old: FlowTap | None = None,
) -> dict[str, Any]:
    """What the options ask of a new contract, or change in ``old``."""
    attrs: dict[str, Any] = {}
    monitor_id = old.monitor_id if old is not None else None
    if args.dst is not None:
        attrs["dst_port_id"] = find_port(client, args.dst, project_id).id
        monitor_id = None
    elif args.monitor is not None:
        monitor = client.find_monitor(args.monitor, project_id)
        attrs["monitor_id"] = monitor_id = monitor.id
        if args.action is None and monitor.mode in _ACTIONS:
            attrs["action"] = _ACTIONS[monitor.mode].value
    sends = (args.action or (old.action if old else Action.FORWARD)) in SENDING
    if sends and old is None and not attrs:
        raise CommandError("Say where the frames go: give --dst or --monitor")
    for option in ("member", "rules") if sends else ("member",):
        if getattr(args, option) is not None and monitor_id is None:
            raise CommandError(f"--{option} needs a monitor: give --monitor")
    if args.member is not None and monitor_id is not None:
        attrs["member_id"] = find_member(client, monitor_id, args.member).id
    if args.rules is not None:
        attrs["rules"] = files.read_rules(args.rules)
    return attrs
