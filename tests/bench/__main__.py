"""Measure FlowTap against the paper, its peers and the switch's own limit."""

import argparse
import contextlib
import functools
import json
import pathlib
import shutil
import signal
import sys
import time
import traceback

from tests.bench import cloud, plots
from tests.bench.rows import (
    agents,
    bystanders,
    capture,
    chains,
    confinement,
    creation,
    filters,
    gate,
    idle,
    isolation,
    placements,
    replicas,
    scale,
    web,
)

LAB_ROWS = {
    row.__name__.rpartition(".")[2]: row
    for row in (
        *(placements, web, bystanders, filters, chains, isolation),
        *(confinement, creation, agents, scale, replicas, idle, capture),
    )
}
# The gate's are first, so that no lab runs beside them.
ROWS = gate.ROWS | LAB_ROWS
QUICK_ROWS = ("placements", "creation")


def parse():
    parser = argparse.ArgumentParser("tox -e bench --", description=__doc__)
    names = f"{', '.join(ROWS)}; gate is all of the gate's"
    parser.add_argument("rows", nargs="*", metavar="ROW", help=names)
    parser.add_argument(
        "--quick", action="store_true", help="two rows, three rounds and small sizes"
    )
    parser.add_argument("--rounds", type=int, help="default: 9")
    parser.add_argument("--json", type=pathlib.Path, metavar="FILE")
    parser.add_argument(
        "--plots", type=pathlib.Path, default="build/bench", metavar="DIRECTORY"
    )
    parser.add_argument(
        "--build",
        type=lambda name: pathlib.Path(name).resolve(),
        metavar="DIRECTORY",
        help="take the gate from here, and compile none; '.' is pure Python",
    )
    parser.add_argument(
        "--profile", action="store_true", help="show by perf where the gate's time goes"
    )
    args = parser.parse_args()
    if "gate" in args.rows:
        args.rows = [*gate.ROWS, *(name for name in args.rows if name != "gate")]
    if args.build and not (args.build / "flowtap").is_dir():
        parser.error(f"{args.build} has no flowtap; make it with tools/compile")
    if unknown := set(args.rows) - ROWS.keys():
        parser.error(f"no row {min(unknown)!r}; choose from {', '.join(ROWS)}")
    if args.rounds is not None and args.rounds < 1:
        parser.error("--rounds must be 1 or more")
    chosen = args.rows or (QUICK_ROWS if args.quick else ROWS)
    args.rows = [name for name in ROWS if name in chosen]
    needed = {"nginx", *(["perf"] if args.profile else [])}
    for name in args.rows:
        needed |= {"iperf3", "wrk"} if name in LAB_ROWS else {"clang", "haproxy"}
    if missing := [name for name in sorted(needed) if not shutil.which(name)]:
        parser.error(f"cannot find {', '.join(missing)}; see: tox -e bindep -- bench")
    args.rounds = args.rounds or (3 if args.quick else 9)
    try:
        args.plots.mkdir(parents=True, exist_ok=True)
        if args.json:
            args.json.touch()
    except OSError as error:
        parser.error(f"cannot write {error.filename}: {error.strerror}")
    return args


def measure(name, args, lab):
    if name in gate.ROWS:
        yield from gate.ROWS[name](args)
        return
    with contextlib.closing(cloud.Cloud(lab(), args.rounds, args.quick)) as made:
        yield from LAB_ROWS[name].measure(made)


def main():
    args, failed = parse(), []
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.ExitStack() as stack:
        lab = functools.cache(lambda: stack.enter_context(cloud.running()))
        results = {"machine": cloud.describe(), "rounds": args.rounds, "rows": {}}
        print(*(f"{k}: {v}" for k, v in results["machine"].items()), sep="\n")
        for name in args.rows:
            title, figures = ROWS[name].__doc__.splitlines()[0], []
            print(f"\n{name}: {title}", flush=True)
            began = time.monotonic()
            try:
                for figure in measure(name, args, lab):
                    print(f"  {figure}", flush=True)
                    figures.append(figure)
            except Exception:
                traceback.print_exc()
                failed.append(name)
            print(f"  ({time.monotonic() - began:.0f} s)", flush=True)
            plots.draw(title, figures, args.plots / f"{name}.svg")
            results["rows"][name] = [figure.to_json() for figure in figures]
            if args.json:
                args.json.write_text(json.dumps(results | {"failed": failed}, indent=1))
    print(f"\nThe plots are in {args.plots}")
    return f"Could not measure {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
