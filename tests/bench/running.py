"""Run a benchmark on the lab that FLOWTAP_LAB names if it is up, or on its own."""

import argparse
import contextlib
import statistics

from flowtap.lab.lab import Lab


def show(name, samples):
    print(
        f"  {name:<24} {statistics.median(samples):6.2f}  {max(samples):6.2f}",
        flush=True,
    )


def run(measure, description, rounds=3):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rounds", type=int, default=rounds)
    rounds = parser.parse_args().rounds
    lab = Lab()
    with contextlib.ExitStack() as stack:
        if not lab.is_up():
            lab.up()
            stack.callback(lab.down)
        measure(lab, rounds)
