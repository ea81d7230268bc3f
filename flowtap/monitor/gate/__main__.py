"""The gate's command line."""

import argparse
import contextlib
import functools
import logging
import resource
import shutil
import signal
import sys
from pathlib import Path

from flowtap.monitor.gate import crew
from flowtap.monitor.gate.errors import GateError
from flowtap.monitor.gate.loop import Gate
from flowtap.monitor.gate.quota import Quota
from flowtap.monitor.gate.zeek import Zeek

LOG = logging.getLogger("flowtap.monitor.gate")


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m flowtap.monitor.gate",
        description="Hold tagged frames until Zeek and the rules allow them.",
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
    add("--zeek", default="zeek", metavar="PATH", help="Zeek 8.0 or later")
    add(
        "--script",
        action="append",
        default=[],
        metavar="FILE",
        help="a Zeek script to load too; may be repeated",
    )
    for flag, default, text in (
        ("--workers", 1, "processes that share the ports, each with its own Zeek"),
        ("--max-connections", 200_000, "connections of all projects together"),
        ("--max-buffer-mib", 512, "MiB kept for those connections"),
        ("--stall-seconds", 10, "how long Zeek may be silent before the gate ends"),
    ):
        help_text = f"{text} (default: {default})"
        add(flag, type=_positive, default=default, metavar="N", help=help_text)
    return parser


def _absolute(name: str) -> str:
    """Zeek runs in another directory. Other names are for its own search path."""
    return str(Path(name).absolute()) if Path(name).exists() else name


def _run(args: argparse.Namespace) -> None:
    if not args.directory.is_dir():
        raise GateError(f"{args.directory} is not a directory")
    program = shutil.which(args.zeek)
    if program is None:
        raise GateError(f"cannot find {args.zeek}; install Zeek 8, or give --zeek")
    # Each project has a socket.
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8192), most))
    work = functools.partial(_work, args, program)
    if args.workers == 1:
        work(crew.Seat(args.directory))
    else:
        crew.run(args.directory, args.workers, work)


def _work(args: argparse.Namespace, program: str, seat: crew.Seat) -> None:
    quota = Quota()
    quota.resize(Quota(args.max_connections, args.max_buffer_mib << 20), seat.of)
    gate = Gate(
        interface=args.interface,
        return_interface=args.return_interface or args.interface,
        assignments=args.directory / "assignments.json",
        seat=seat,
        quota=quota,
        stall_seconds=args.stall_seconds,
    )
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: setattr(gate, "running", False))
    scripts = [_absolute(script) for script in args.script]
    zeek = Zeek(_absolute(program), scripts, seat.directory)
    try:
        gate.run(zeek)
    finally:
        zeek.stop(gently=not gate.running)


def main() -> int:
    args = _parser().parse_args()
    logging.basicConfig(level=logging.INFO, format="gate: %(levelname)s %(message)s")
    try:
        _run(args)
    except (GateError, OSError) as error:
        LOG.error("%s", error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
