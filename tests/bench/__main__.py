"""Measure FlowTap against the paper, its peers and the switch's own limit."""

import argparse
import contextlib
import json
import pathlib
import sys
import time
import traceback

from tests.bench import cloud, plots
from tests.bench.rows import (
    agents,
    bystanders,
    chains,
    confinement,
    creation,
    filters,
    gate,
    placements,
    scale,
    web,
)

ROWS = {
    row.__name__.rpartition(".")[2]: row
    for row in (
        *(placements, web, bystanders, filters, chains),
        *(gate, confinement, creation, agents, scale),
    )
}
QUICK_ROWS = ("placements", "creation")


def parse():
    parser = argparse.ArgumentParser("tox -e bench --", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument(
        "--quick", action="store_true", help="two rows, three rounds and small sizes"
    )
    parser.add_argument("--rounds", type=int, help="default: 9")
    parser.add_argument("--json", type=pathlib.Path, metavar="FILE")
    parser.add_argument(
        "--plots", type=pathlib.Path, default="build/bench", metavar="DIRECTORY"
    )
    args = parser.parse_args()
    if unknown := set(args.rows) - ROWS.keys():
        parser.error(f"no row {min(unknown)!r}; choose from {', '.join(ROWS)}")
    if args.rounds is not None and args.rounds < 1:
        parser.error("--rounds must be 1 or more")
    args.rows = args.rows or (QUICK_ROWS if args.quick else list(ROWS))
    args.rounds = args.rounds or (3 if args.quick else 9)
    try:
        args.plots.mkdir(parents=True, exist_ok=True)
        if args.json:
            args.json.touch()
    except OSError as error:
        parser.error(f"cannot write {error.filename}: {error.strerror}")
    return args


def main():
    args, failed = parse(), []
    with cloud.running() as lab:
        results = {"machine": cloud.describe(lab), "rounds": args.rounds, "rows": {}}
        print(*(f"{k}: {v}" for k, v in results["machine"].items()), sep="\n")
        for name in args.rows:
            title, figures = ROWS[name].__doc__.splitlines()[0], []
            print(f"\n{name}: {title}", flush=True)
            began = time.monotonic()
            try:
                with contextlib.closing(cloud.Cloud(lab, args.rounds, args.quick)) as c:
                    for figure in ROWS[name].measure(c):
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
