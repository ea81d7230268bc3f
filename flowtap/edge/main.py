"""The ``flowtap-edge`` command."""

import argparse
import decimal
import importlib.metadata
import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from keystoneauth1 import exceptions as keystone_errors
from oslo_config import cfg
from oslo_log import log

from flowtap import bpf
from flowtap.edge import config, daemon, devices, tcam, wire
from flowtap.edge.errors import EdgeError

_NAME = "flowtap-edge"
# The paper's table and cloud.
_PLAN = {
    "addresses": (10**12, 1, 2**128, "the cloud's public addresses"),
    "chunk": (16_000, 1, 2**128, "the addresses in a chunk, which has one owner"),
    "entries": (7_000_000, 1, 10**10, "the table's lines"),
    "forwarding": (900_000, 0, 10**10, "the lines that routes take"),
    "heavy-hitters": (0, 0, 10**10, "the lines that exported rules take"),
    "width": (288, 8, 640, "the bits of a line"),
    "shards": (100, 1, 10**6, "the shards among which the lines choose"),
}


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    # It can end at any instant, since the kernel keeps the wire.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        args.command(args)
    except (
        EdgeError,
        bpf.BpfError,
        cfg.Error,
        keystone_errors.AuthPluginException,
        OSError,
    ) as error:
        print(f"{_NAME}: error: {error}", file=sys.stderr)
        return 1
    return 0


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=_NAME, description="Drop what no security group would admit."
    )
    version = importlib.metadata.version("networking-flowtap")
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, command, text in (
        ("run", _run, "be a shard of an edge, between two devices"),
        ("remove", _remove, "take the wire off its devices, so that nothing crosses"),
    ):
        one = commands.add_parser(name, help=text, description=text)
        one.set_defaults(command=command)
        for side, what in (
            ("outside", "the provider's router"),
            ("inside", "the cloud"),
        ):
            one.add_argument(
                f"--{side}",
                required=True,
                metavar="IF",
                help=f"the device towards {what}",
            )
        one.add_argument(
            "--config-file",
            action="append",
            metavar="FILE",
            help=f"default: /etc/{_NAME}/{_NAME}.conf",
        )
    text = "size a router's ternary table of Bloom filters"
    plan = commands.add_parser("plan", help=text, description=text)
    plan.set_defaults(command=_plan)
    for name, (default, least, most, what) in _PLAN.items():
        plan.add_argument(
            f"--{name}",
            type=_count(least, most),
            default=default,
            metavar="N",
            help=f"{what}; default {default:,}",
        )
    return parser


def _count(least: int, most: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        try:
            number = decimal.Decimal(text.replace(",", ""))
            if least <= number <= most and number == int(number):
                return int(number)
        except decimal.InvalidOperation:
            pass
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a whole number from {least} to {most:.3g}"
        )

    return convert


def _configure(args: argparse.Namespace) -> cfg.ConfigOpts:
    if os.geteuid():
        raise EdgeError("only root can attach to a device; use sudo")
    conf = cfg.CONF
    config.register(conf)
    log.register_options(conf)
    conf([], project=_NAME, default_config_files=args.config_file)
    log.setup(conf, _NAME)
    # A bad value would otherwise show only when it is first read.
    dict(conf.edge)
    return conf


def _run(args: argparse.Namespace) -> None:
    daemon.Daemon(_configure(args), args.outside, args.inside).run()


def _remove(args: argparse.Namespace) -> None:
    daemon.claim(Path(_configure(args).edge.state_path))
    wire.remove(*devices.indexes(args.outside, args.inside))


def _plan(args: argparse.Namespace) -> None:
    lines = args.entries - args.forwarding - args.heavy_hitters
    if lines < 1:
        raise EdgeError("--forwarding and --heavy-hitters leave none of --entries")
    found = tcam.plan(args.addresses, args.chunk, lines, args.width, args.shards)
    for name, value in {
        "Chunks": f"{found.chunks:,}",
        "Lines in use": f"{found.lines:,} of {lines:,}",
        "Chunks in a line": f"{found.chunks_in_a_line:,.2f}",
        "Hashes": found.hashes,
        "One line matches wrongly, by the paper": _percent(found.papers_rate),
        "Wrong lines that an address matches": f"{found.wrong_lines:.3g}",
        "The first match is a wrong line": _percent(found.first_match_wrong),
        "Packets sent to a wrong shard": _percent(found.misrouted),
        "Other addresses that match a line": _percent(found.strays_passed),
    }.items():
        print(f"{name:<40}{value}")
    if found.exact_fits:
        print("Each chunk's own prefix would fit in a line, and never misroute.")


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"
