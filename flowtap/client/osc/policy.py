"""The commands of ``openstack flowtap policy``."""

import argparse
import functools
import logging
from pathlib import Path
from typing import Any

from flowtap.client.api import Client
from flowtap.client.osc import base, deletion, files, options
from flowtap.client.osc.lookup import project_attribute
from flowtap.client.osc.output import Formatted
from flowtap.client.resources import FlowTapPolicy

LOG = logging.getLogger(__name__)

_MODES = ("enforce", "audit")
_STATUSES = ("BUILD", "ACTIVE", "DEGRADED", "ERROR")
_TABLE = base.Table(
    short={"id": "ID", "name": "Name", "mode": "Mode", "status": "Status"},
    long={
        "status_detail": "Status Detail",
        "uncovered": "Uncovered",
        "description": "Description",
        "project_id": "Project",
    },
    only_shown=["text", *base.STANDARD],
    in_words={
        "uncovered": lambda ports: "\n".join(
            f"{port['port_id']}: {port['reason']}" for port in ports
        )
    },
)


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
        "With audit, redirects become forwards and rules only raise alerts"
        + " (default: enforce)" * creating,
    )
    options.add_description(parser, "policy")
    options.add_wait(parser, "Wait until the policy is ACTIVE")


def _attributes(args: argparse.Namespace) -> dict[str, Any]:
    attrs = options.given(args, ("name", "description", "mode", "status"))
    if getattr(args, "file", None) is not None:
        attrs["text"] = files.read_text(args.file, "policy")
    return attrs


def _wait(
    client: Client, policy: FlowTapPolicy, timeout: float, done: str
) -> FlowTapPolicy:
    with base.waiting(f"The policy was {done}, but is not fully in force."):
        return client.wait_for_policy(policy, timeout)


class CreatePolicy(base.ShowOne):
    """Store a policy, whose contracts the cloud then keeps up to date."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "name",
            metavar="<name>",
            nargs="?",
            help="Name of the policy (default: the file's, without its suffix)",
        )
        _add_attributes(parser, creating=True)
        options.add_project(parser, "The policy's project")

    def take_action(self, args: argparse.Namespace) -> base.Shown:
        attrs = _attributes(args)
        if args.file != "-":
            attrs.setdefault("name", Path(args.file).stem)
        client = self.client
        policy = client.create_policy(**attrs | project_attribute(client, args))
        if args.wait:
            policy = _wait(client, policy, args.wait_timeout, "created")
        return _TABLE.one(policy)


class ListPolicy(base.Lister):
    """List stored policies."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        options.add_filters(parser, mode=_MODES, status=_STATUSES)

    def take_action(self, args: argparse.Namespace) -> base.Shown:
        query = _attributes(args) | project_attribute(self.client, args)
        policies = self.client.policies(fields=[*_TABLE.headings(args.long)], **query)
        return _TABLE.many(policies, args.long)


class ShowPolicy(base.ShowOne):
    """Show a stored policy."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        options.add_subject(parser, "policy")

    def take_action(self, args: argparse.Namespace) -> base.Shown:
        return _TABLE.one(self.client.find_policy(args.policy))


class SetPolicy(base.Command):
    """Change a stored policy."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        options.add_subject(parser, "policy")
        options.add_name(parser, "policy", creating=False)
        _add_attributes(parser, creating=False)

    def take_action(self, args: argparse.Namespace) -> None:
        attrs = _attributes(args)
        client = self.client
        policy = client.update_policy(client.find_policy(args.policy), **attrs)
        if args.wait:
            policy = _wait(client, policy, args.wait_timeout, "changed")
            # The first line counts its contracts, and the rest are warnings.
            if warnings := (policy.status_detail or "").partition("\n")[2]:
                LOG.warning("%s", warnings)


class ListHistory(base.Lister):
    """List who has changed a stored policy and when, the latest last."""

    long_help = "Also show what each version changed in the text"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        options.add_subject(parser, "policy")
        parser.add_argument(
            "--diff",
            metavar="<version>",
            type=options.positive,
            help="Only this version, with what it changed",
        )

    def take_action(self, args: argparse.Namespace) -> base.Shown:
        client = self.client
        policy = client.find_policy(args.policy)
        versions = client.policy_history(policy)
        if args.diff:
            versions = [client.policy_version(policy, args.diff)]
        headings = ["Version", "Time", "User", "Mode"]
        rows = [
            [v["version"], v["created_at"], v["user_name"] or v["user_id"], v["mode"]]
            for v in versions
        ]
        if not (args.long or args.diff):
            return headings, rows
        diffs = (client.policy_diff(policy, row[0]) for row in rows)
        cells = ([*row, Formatted(d, d)] for row, d in zip(rows, diffs, strict=True))
        return [*headings, "Diff"], cells


class RollBack(base.Command):
    """Give a stored policy an earlier text and mode, as a new version."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        options.add_subject(parser, "policy")
        parser.add_argument(
            "--to",
            metavar="<version>",
            type=options.positive,
            help="The version in its history (default: the one before the present)",
        )
        options.add_wait(parser, "Wait until the policy is ACTIVE")

    def take_action(self, args: argparse.Namespace) -> None:
        client = self.client
        before = client.find_policy(args.policy)
        policy = client.roll_back_policy(before, args.to)
        if policy.mode != before.mode:
            LOG.warning("The policy's mode is now %s", policy.mode)
        if args.wait:
            _wait(client, policy, args.wait_timeout, "rolled back")


class DeletePolicy(base.Delete):
    """Delete stored policies and their contracts."""

    kind = FlowTapPolicy
    wait_help = "Wait until the API no longer has their contracts"

    def delete(self, name: str, args: argparse.Namespace) -> None:
        policy = self.client.find_policy(name)
        self.client.delete_policy(policy)
        if args.wait:
            listing = functools.partial(
                self.client.flowtaps,
                owner=policy.id,
                project_id=policy.project_id,
                provider=False,
            )
            deletion.wait_until_none(listing, args.wait_timeout, "it has contracts")
