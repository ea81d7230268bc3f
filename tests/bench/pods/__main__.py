"""Measure pods' stacks: their traffic, and how they follow the cluster."""

import argparse
import signal

from tests.bench.pods import following, paths

PARTS = {
    "within": paths.within,
    "service": paths.service,
    "across": paths.across,
    "rules": paths.rules,
    "following": following.measure,
}

parser = argparse.ArgumentParser("tox -e bench-pods --", description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
parser.add_argument("--rounds", type=int, default=15)
args = parser.parse_args()
if unknown := set(args.parts) - PARTS.keys():
    parser.error(f"no part {min(unknown)!r}; choose from {', '.join(PARTS)}")
if args.rounds < 6:
    parser.error("it takes 6 rounds or more to decide a target")
signal.signal(signal.SIGTERM, signal.default_int_handler)
for name in args.parts or PARTS:
    print(f"{name}: {PARTS[name].__doc__}", flush=True)
    for figure in PARTS[name](args.rounds):
        print(f"  {figure}", flush=True)
