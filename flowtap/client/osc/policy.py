"""``openstack flowtap policy create``, ``list``, ``show``, ``set``, ``delete``."""

import argparse
import functools
import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from cliff import columns
from openstack import exceptions
from osc_lib.command import command
from osc_lib.exceptions import CommandError

from flowtap.client.api import Client
from flowtap.client.osc import deletion, options
from flowtap.client.osc.lookup import client_of, find_project_id
from flowtap.client.resources import FlowTapPolicy

_MODES = ("enforce", "audit")
_STATUSES = ("BUILD", "ACTIVE", "DEGRADED", "ERROR")
_COLUMNS = {"id": "ID", "name": "Name", "mode": "Mode", "status": "Status"}
_LONG_COLUMNS = {
    "status_detail": "Status Detail",
    "uncovered": "Uncovered",
    "description": "Description",
    "project_id": "Project",
}
_SHOWN = sorted(
    [*_COLUMNS, *_LONG_COLUMNS, "text", "revision_number", "created_at", "updated_at"]
)

_Shown = tuple[Sequence[str], Iterable[Any]]


class _Uncovered(columns.FormattableColumn[list[dict[str, str]]]):
    def human_readable(self) -> str:
        return "\n".join(f"{port['port_id']}: {port['reason']}" for port in self._value)


def _cells(policy: FlowTapPolicy, names: Iterable[str]) -> list[Any]:
    return [
        _Uncovered(policy.uncovered or [])
        if name == "uncovered"
        else getattr(policy, name)
        for name in names
    ]


def _add_attributes(parser: argparse.ArgumentParser, creating: bool) -> None:
    parser.add_argument(
        "--file",
        metavar="<file>",
        required=creating,
        help="The policy's text, Datalog or YAML; - reads standard input",
    )
    options.add_choice(
        parser,
        "--mode",
        _MODES,
        "With audit, redirects are applied as forwards, so nothing is blocked"
        + " (default: enforce)" * creating,
    )
    parser.add_argument(
        "--description", metavar="<description>", help="Description of the policy"
    )
    options.add_wait(parser, "Wait until the policy is ACTIVE")


def _add_policy_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policy", metavar="<policy>", help="The policy (name or ID)")


def _attributes(args: argparse.Namespace) -> dict[str, Any]:
    attrs = options.attributes(args)
    if args.mode is not None:
        attrs["mode"] = args.mode
    if getattr(args, "file", None) is not None:
        attrs["text"] = _read(args.file)
    return attrs


def _read(path: str) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark, as ftc reads."""
    where = "standard input" if path == "-" else path
    try:
        data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise CommandError(f"Cannot read {where}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding, "replace")
        line, column = before.count("\n") + 1, len(before) - before.rfind("\n")
        raise CommandError(
            f"{where}, line {line}, column {column}: byte "
            f"{error.object[error.start]:#04x} is not valid {error.encoding.upper()}; "
            "save the file as UTF-8"
        ) from None
    if not text.strip():
        raise CommandError(f"There is no policy in {where}: it is empty")
    return text


def _wait(
    client: Client, policy: FlowTapPolicy, timeout: float, done: str
) -> FlowTapPolicy:
    try:
        return client.wait_for_policy(policy, timeout)
    except (exceptions.ResourceFailure, exceptions.ResourceTimeout) as error:
        raise CommandError(
            f"The policy was {done}, but is not fully in force. {error}"
        ) from None


class CreatePolicy(command.ShowOne):
    """Store a policy, whose contracts the cloud then keeps up to date."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "name",
            metavar="<name>",
            nargs="?",
            help="Name of the policy (default: the file's, without its suffix)",
        )
        _add_attributes(parser, creating=True)
        options.add_project(parser, "The policy's project")
        return parser

    def take_action(self, args: argparse.Namespace) -> _Shown:
        attrs = _attributes(args)
        if args.file != "-":
            attrs.setdefault("name", Path(args.file).stem)
        client = client_of(self)
        if project_id := find_project_id(client, args):
            attrs["project_id"] = project_id
        policy = client.create_policy(**attrs)
        if args.wait:
            policy = _wait(client, policy, args.wait_timeout, "created")
        return _SHOWN, _cells(policy, _SHOWN)


class ListPolicy(command.Lister):
    """List stored policies."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "--long", action="store_true", help="List additional fields"
        )
        parser.add_argument("--name", metavar="<name>", help="Only those of this name")
        options.add_choice(parser, "--mode", _MODES, "Only those in this mode")
        options.add_choice(parser, "--status", _STATUSES, "Only those with this status")
        options.add_project(parser, "Only those of this project")
        return parser

    def take_action(self, args: argparse.Namespace) -> _Shown:
        client = client_of(self)
        filters = _attributes(args)
        if project_id := find_project_id(client, args):
            filters["project_id"] = project_id
        shown = _COLUMNS | _LONG_COLUMNS if args.long else _COLUMNS
        policies = client.policies(fields=list(shown), **filters)
        return list(shown.values()), [_cells(policy, shown) for policy in policies]


class ShowPolicy(command.ShowOne):
    """Show a stored policy."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        _add_policy_argument(parser)
        return parser

    def take_action(self, args: argparse.Namespace) -> _Shown:
        return _SHOWN, _cells(client_of(self).find_policy(args.policy), _SHOWN)


class SetPolicy(command.Command):
    """Change a stored policy."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        _add_policy_argument(parser)
        parser.add_argument("--name", metavar="<name>", help="New name of the policy")
        _add_attributes(parser, creating=False)
        return parser

    def take_action(self, args: argparse.Namespace) -> None:
        attrs = _attributes(args)
        client = client_of(self)
        policy = client.update_policy(client.find_policy(args.policy), **attrs)
        if args.wait:
            _wait(client, policy, args.wait_timeout, "changed")


class DeletePolicy(command.Command):
    """Delete stored policies and their contracts."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "policy", metavar="<policy>", nargs="+", help="The policies (name or ID)"
        )
        options.add_wait(parser, "Wait until the API no longer has their contracts")
        return parser

    def take_action(self, args: argparse.Namespace) -> None:
        client = client_of(self)

        def delete(name: str) -> None:
            policy = client.find_policy(name)
            client.delete_policy(policy)
            if args.wait:
                listing = functools.partial(
                    client.flowtaps,
                    owner=policy.id,
                    project_id=policy.project_id,
                    provider=False,
                )
                deletion.wait_until_none(listing, args.wait_timeout, "it has contracts")

        deletion.delete_each(args.policy, delete, "policy", "policies")
