"""The command line's grammar."""

import argparse
import math
import sys
from collections.abc import Callable
from typing import NoReturn

from ftc.cli import commands
from ftc.cli.status import Exit
from ftc.engine.limits import Limits
from ftc.placement.model import SETTLE_SECONDS
from ftc.stored.policies import Mode

_EPILOG = (
    "exit status: 0 done, 1 error, 2 the plan has changes, "
    "3 some ports or pods are uncovered"
)
_CLOUD_HELP = (
    "Credentials come from OS_* variables, --os-cloud or the other usual --os-* "
    "options, which --os-help lists."
)
# The API takes 255, and an owner may get a suffix.
_NAME_CHARACTERS = 240
_PLANNING = ("name", "mode", "cloud", "cluster", "limits")
_READING = ("facts", "format", "cloud", "cluster", "limits")
_CHANGING = ("format", "place", "unprotect")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # argparse's own status, 2, would read as pending changes.
        self.print_usage(sys.stderr)
        self.exit(Exit.ERROR, f"{self.prog}: error: {message}\n")


def parse(argv: list[str]) -> argparse.Namespace:
    """The result's ``cloud`` is a function that parses the cloud's options."""
    if argv[:1] == ["serve"]:  # Its options are oslo.config's.
        return argparse.Namespace(run=commands.serve, arguments=argv[1:])
    cloud_parser = _Parser(
        prog="ftc COMMAND", usage="%(prog)s [options]", add_help=False
    )
    ours, theirs = _split(argv)

    def cloud() -> argparse.Namespace:
        from ftc.cloud import session

        session.add_options(cloud_parser, theirs)
        cloud_parser.add_argument("--os-help", action="help")
        return cloud_parser.parse_args(theirs)

    if "--os-help" in theirs:
        cloud()
    options = build_parser().parse_args(ours)
    options.cloud, options.has_cloud_options = cloud, bool(theirs)
    return options


def _split(argv: list[str]) -> tuple[list[str], list[str]]:
    """Set the cloud's options aside: knowing them takes a slow import."""
    ours: list[str] = []
    theirs: list[str] = []
    words = iter(argv)
    for word in words:
        if word in ("--insecure", "--os-help"):
            theirs.append(word)
        elif word.startswith("--os-"):
            theirs += [word] if "=" in word else [word, next(words, "")]
        else:
            ours.append(word)
    return ours, theirs


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="ftc",
        description="Compile Datalog policies into FlowTap contracts.",
        epilog=_EPILOG,
    )
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)

    def command(
        name: str, run: Callable[[argparse.Namespace], Exit], files: str, *groups: str
    ) -> argparse.ArgumentParser:
        summary = (run.__doc__ or "").strip()
        sub = subparsers.add_parser(
            name, help=summary, description=summary, epilog=_EPILOG, allow_abbrev=False
        )
        sub.set_defaults(
            run=run, facts=None, name=None, no_placement=True, kubeconfig=None
        )
        if files:
            sub.add_argument(
                "files", nargs=files, metavar="FILE", help="Datalog or YAML"
            )
        for group in groups:
            _GROUPS[group](sub)
        return sub

    command("check", commands.check, "+", "format")
    sub = command("eval", commands.eval_, "+", *_READING)
    sub.add_argument("--query", required=True, metavar="TABLE", help="the table")
    sub = command("snapshot", commands.snapshot_, "*", "cloud", "cluster")
    sub.add_argument("-o", "--output", metavar="FACTS.json", help="default: print it")
    command("plan", commands.plan_, "+", *_PLANNING, "facts", *_CHANGING)
    sub = command("apply", commands.apply_, "+", *_PLANNING, *_CHANGING)
    sub.add_argument(
        "--wait", action="store_true", help="wait until every contract is ACTIVE"
    )
    sub.add_argument(
        "--timeout",
        type=_positive,
        default=60,
        metavar="SECONDS",
        help="how long to wait for contracts (default: %(default)s)",
    )
    command("destroy", commands.destroy, "*", "name", "format", "cloud")
    sub = command("explain", commands.explain, "+", *_PLANNING, "facts")
    subject = sub.add_mutually_exclusive_group(required=True)
    subject.add_argument("--port", help="a port's name or id")
    subject.add_argument("--pod", metavar="NAMESPACE/NAME", help="a pod, or its uid")
    subject.add_argument("--contract", metavar="ID", help="a contract's id")
    _suggest(command("suggest", commands.suggest, "", *_READING))
    sub = command("fields", commands.fields, "")
    sub.add_argument("descriptors", metavar="FILE", help="a descriptor set from protoc")
    subparsers.add_parser("serve", help=commands.serve.__doc__)
    return parser


def _suggest(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "logs",
        nargs="*",
        metavar="LOG",
        help="flowtap_requests.log, Zeek's conn.log or http.log, Suricata's eve.json, "
        "a node's links.json, or a directory of them (default: the logs of --monitor, "
        "or else the links that the cloud and the cluster have seen)",
    )
    parser.add_argument(
        "--namespace",
        default="flowtap",
        help="where the cluster's nodes keep their links (default: %(default)s)",
    )
    parser.add_argument(
        "--policy",
        dest="files",
        action="append",
        metavar="FILE",
        help="the policy that names the services; repeat it for those that it reads",
    )
    parser.add_argument(
        "--compare",
        action="store_true",
        help="list the policy's legitimate, missing and excess rules instead",
    )
    parser.add_argument(
        "--monitor",
        help="the monitor whose logs to fetch, if none are given; and the one to "
        "write, if no policy names one (default: guard)",
    )
    parser.add_argument("--svg", metavar="FILE", help="draw the service graph")
    parser.add_argument("-o", "--output", metavar="FILE", help="default: print it")


def _facts(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--facts", metavar="FACTS.json", help="work offline, from a snapshot"
    )


def _format(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-f", "--format", choices=("text", "json"), default="text")


def _name(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--name",
        type=_policy_name,
        help="the contracts' owner (default: the file's stem, or the YAML name)",
    )


def _mode(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--mode",
        choices=list(map(str, Mode)),
        help="audit logs what enforce would block (default: enforce)",
    )


def _unprotect(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow-unprotect",
        action="store_true",
        help="delete redirects even if their rule now selects nothing at all",
    )


def _place(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-placement",
        action="store_true",
        help="admin only: move no traffic between a monitor's members",
    )
    parser.set_defaults(no_placement=False)
    parser.add_argument(
        "--settle-time",
        type=_positive,
        default=SETTLE_SECONDS,
        metavar="SECONDS",
        help="admin only: move no port whose contracts have changed within this time "
        "(default: %(default)s)",
    )


def _cloud(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("cloud", _CLOUD_HELP)
    scope = group.add_mutually_exclusive_group()
    scope.add_argument(
        "--project", type=_policy_name, help="admin only: work in this project"
    )
    scope.add_argument(
        "--all-projects", action="store_true", help="admin only: see every project"
    )


def _cluster(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--kubeconfig",
        metavar="FILE",
        help="the cluster of the kubernetes: tables (default: $KUBECONFIG)",
    )


def _limits(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("limits of evaluation")
    for name, meaning in (
        ("seconds", "of processor time"),
        ("megabytes", "of memory, beyond the facts"),
        ("rows", "derived, or in one join"),
    ):
        group.add_argument(
            f"--max-{name}",
            type=_positive,
            default=getattr(Limits, name),
            metavar="N",
            help=f"{name} {meaning} (default: %(default)s)",
        )


def _positive(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"'{text}' is not a positive number")


def _policy_name(text: str) -> str:
    if not 0 < len(text.strip()) <= _NAME_CHARACTERS:
        raise argparse.ArgumentTypeError(f"give 1 to {_NAME_CHARACTERS} characters")
    return text.strip()


_GROUPS = {
    "facts": _facts,
    "format": _format,
    "name": _name,
    "mode": _mode,
    "place": _place,
    "unprotect": _unprotect,
    "cloud": _cloud,
    "cluster": _cluster,
    "limits": _limits,
}
