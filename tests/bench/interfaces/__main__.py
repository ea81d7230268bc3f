"""Time each feature through each interface, beside its nearest peer.

The figures are of a project with 4,000 contracts, alerts and links, and 100 of each
other resource. The usual project has a tenth of that. Exits with 1 if a target is
missed.
"""

import argparse
import compileall
import signal
import sys
import time

from tests.bench import cloud
from tests.bench.interfaces import api, compiler, daemons, pages, projects, table

#: Each takes the large project and whether all rows are wanted, and gives its rows.
PARTS = {
    "rest": lambda project, everything: api.rest(everything),
    "python": lambda project, everything: api.python(everything),
    "horizon": lambda project, everything: pages.horizon(
        project.tenant.lab, everything
    ),
    "cli": lambda project, everything: api.cli(everything),
    "ftc": lambda project, everything: compiler.ftc(everything),
    "starts": lambda project, everything: daemons.starts(project),
}
_SERVED = ("rest", "python", "horizon")


def parse():
    parser = argparse.ArgumentParser("tox -e bench-interfaces --", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--rounds", type=int, default=6, help="default: %(default)s")
    parser.add_argument(
        "--cpu",
        action="store_true",
        help="count the processor time of the caller and the API, for a busy machine",
    )
    parser.add_argument(
        "--all",
        action="store_true",
        help="every command, and all calls in the large project",
    )
    args = parser.parse_args()
    if unknown := set(args.parts) - PARTS.keys():
        parser.error(f"no part {min(unknown)!r}; choose from {', '.join(PARTS)}")
    if args.rounds < 1:
        parser.error("--rounds must be 1 or more")
    return args


def main():
    args, verdicts, began = parse(), set(), time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # As an installation does.
    for package in ("flowtap", "ftc"):
        compileall.compile_dir(package, quiet=1)
    with cloud.running(projects.OPTIONS) as lab:
        made = projects.both(lab)
        for name in args.parts or PARTS:
            print(f"{name}, after {time.monotonic() - began:.0f} s", flush=True)
            rows = PARTS[name](made[-1], args.all)
            # The time of a daemon's children is lost when they are killed.
            is_cpu = args.cpu and name != "starts"
            clock = table.processor_clock(lab) if is_cpu else time.perf_counter
            for figure in table.figures(
                rows, made, args.rounds, clock, name in _SERVED
            ):
                print(f"  {figure}", flush=True)
                verdicts.add(figure.verdict)
    print(f"It took {time.monotonic() - began:.0f} s")
    return "missed" in verdicts


if __name__ == "__main__":
    sys.exit(main())
