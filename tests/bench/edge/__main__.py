"""Measure the edge: its packets, its tables, and how it follows the cloud."""

import argparse
import subprocess
import sys

from tests.bench.edge import following, loading, packets

PARTS = {"packets": packets, "loading": loading, "following": following}

parser = argparse.ArgumentParser("tox -e bench-edge --", description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
parser.add_argument("--rounds", type=int, default=9)
parser.add_argument("--apart", action="store_true", help=argparse.SUPPRESS)
args = parser.parse_args()
if unknown := set(args.parts) - PARTS.keys():
    parser.error(f"no part {min(unknown)!r}; choose from {', '.join(PARTS)}")
for name in args.parts or PARTS:
    if args.apart:
        for figure in PARTS[name].measure(args.rounds):
            print(f"  {figure}", flush=True)
        continue
    print(f"{name}: {PARTS[name].__doc__.splitlines()[0]}", flush=True)
    # Its devices and netfilter's rules end with its own network namespace.
    again = (
        sys.executable,
        "-m",
        __package__,
        name,
        f"--rounds={args.rounds}",
        "--apart",
    )
    subprocess.run(["unshare", "--net", *again], check=True)
