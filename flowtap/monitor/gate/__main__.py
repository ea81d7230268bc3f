"""The gate's command line."""

import argparse
import contextlib
import functools
import gc
import logging
import resource
import shutil
import signal
import sys
from pathlib import Path

from flowtap.monitor.gate import crew
from flowtap.monitor.gate.errors import GateError
from flowtap.monitor.gate.inspectors import base
from flowtap.monitor.gate.loop import Gate
from flowtap.monitor.gate.wire.quota import Quota
from flowtap.monitor.gate.zeek.inspection import Command

LOG = logging.getLogger("flowtap.monitor.gate")

# Files that a worker needs besides its streams' sockets: a few for each project.
_OTHER_FILES = 2048


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m flowtap.monitor.gate",
        description="Hand back the tagged traffic that the rules allow.",
    )
    add = parser.add_argument
    add("--interface", required=True, metavar="IF", help="where frames arrive")
    add("--return-interface", metavar="IF", help="where they go back, if elsewhere")
    add(
        "--directory",
        required=True,
        type=Path,
        metavar="DIR",
        help="has assignments.json, and gets status.json and the logs",
    )
    zeek = parser.add_mutually_exclusive_group().add_argument
    zeek("--zeek", metavar="PATH", help="Zeek 8.0 or later (default: any on PATH)")
    zeek("--no-zeek", action="store_true", help="run without Zeek")
    add(
        "--script",
        action="append",
        default=[],
        metavar="FILE",
        help="a Zeek script that may drop connections; may be repeated",
    )
    add(
        "--inspector",
        action="append",
        default=[],
        metavar="SPEC",
        help="an inspector that rules may name, such as waf; may be repeated",
    )
    add("--keys", type=Path, metavar="FILE", help="the keys with which to end TLS")
    for flag, default, text in (
        ("--workers", 1, "processes that share the ports"),
        ("--max-connections", 200_000, "connections of all projects together"),
        ("--max-buffer-mib", 512, "MiB kept for those connections"),
        ("--stall-seconds", 10, "how long Zeek or an inspector may be silent"),
    ):
        help_text = f"{text} (default: {default})"
        add(flag, type=_positive, default=default, metavar="N", help=help_text)
    return parser


def _absolute(name: str) -> str:
    """Zeek runs in another directory. Other names are for its own search path."""
    return str(Path(name).absolute()) if Path(name).exists() else name


def _zeek(args: argparse.Namespace) -> Command | None:
    if args.no_zeek and args.script:
        raise GateError("--script needs Zeek; leave out --no-zeek")
    name = args.zeek or "zeek"
    program = None if args.no_zeek else shutil.which(name)
    if program:
        scripts = [_absolute(script) for script in args.script]
        return Command(_absolute(program), scripts, args.stall_seconds)
    if args.zeek or args.script:
        raise GateError(f"cannot find {name}; install Zeek 8, or give --zeek")
    return None


def _streams(connections: int) -> int:
    """How many of a worker's connections can be read. Each needs two sockets."""
    wanted = 2 * connections + _OTHER_FILES
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(most, wanted),) * 2)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    if most >= wanted:
        return connections
    streams = max(most - _OTHER_FILES, most // 2) // 2
    LOG.warning(
        "the limit on open files leaves room to read %d connections; raise it to %d",
        *(streams, wanted),
    )
    return streams


def _run(args: argparse.Namespace) -> None:
    if not args.directory.is_dir():
        raise GateError(f"{args.directory} is not a directory")
    work = functools.partial(_work, args, _zeek(args))
    if args.workers == 1:
        work(crew.Seat(args.directory))
    else:
        crew.run(args.directory, args.workers, work)


def _work(args: argparse.Namespace, zeek: Command | None, seat: crew.Seat) -> None:
    quota = Quota()
    quota.resize(Quota(args.max_connections, args.max_buffer_mib << 20), seat.of)
    quota.max_streams = _streams(quota.max_connections)
    with contextlib.ExitStack() as undo:
        gate = Gate(
            interface=args.interface,
            return_interface=args.return_interface or args.interface,
            assignments=args.directory / "assignments.json",
            seat=seat,
            quota=quota,
            keys=args.keys,
            inspectors=[base.spec(text) for text in args.inspector],
            stall_seconds=args.stall_seconds,
            undo=undo,
        )
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: gate.stop())
        # Few cycles are made, and each collection visits what connections hold.
        gc.freeze()
        gc.set_threshold(5000)
        gate.run(zeek)


def main() -> int:
    args = build_parser().parse_args()
    logging.basicConfig(level=logging.INFO, format="gate: %(levelname)s %(message)s")
    try:
        _run(args)
    except (GateError, OSError) as error:
        LOG.error("%s", error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
