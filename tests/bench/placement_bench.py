"""Place the traffic of a simulated cloud with skewed load, until nothing moves.

The time is the processor time of the slowest decision. Exits with 1 if a target is
missed.
"""

import argparse
import sys
import time

from ftc.placement.decide import decide
from tests.unit.placement import simulation

SECONDS = 5
CROSSING = 1.2
ROUNDS = 12


def measure(cloud):
    """Returns the slowest time, and how many rounds moved and ports were moved."""
    slowest, moved = 0, set()
    for rounds in range(ROUNDS + 1):
        cloud.now += 100
        members, ports = cloud.report(), list(cloud.ports.values())
        began = time.process_time()
        moves = decide(members, ports, cloud.now).moves
        slowest = max(slowest, time.process_time() - began)
        if not moves:
            return slowest, rounds, len(moved)
        cloud.apply(moves)
        moved.update(move.port_id for move in moves)
    return slowest, ROUNDS + 1, len(moved)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--ports", type=int, default=100_000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--use", type=float, nargs="+", default=[0.6, 0.8])
    parser.add_argument("--skew", choices=simulation.SKEWS, action="append")
    options = parser.parse_args()

    print("skew         use seed seconds rounds  moved sliced overloaded crossing")
    missed = False
    for skew in options.skew or simulation.SKEWS:
        for use in options.use:
            for seed in range(options.seeds):
                cloud = simulation.generate(
                    skew, seed, options.nodes, options.ports, use
                )
                before = len(cloud.overloaded())
                seconds, rounds, moved = measure(cloud)
                after = len(cloud.overloaded())
                sliced = sum(bool(p.layout.slices) for p in cloud.ports.values())
                least = cloud.least_crossing()
                ratio = cloud.crossing() / least if least else 1 + cloud.crossing()
                miss = (
                    seconds >= SECONDS or after or ratio > CROSSING or rounds > ROUNDS
                )
                missed |= bool(miss)
                print(
                    f"{skew:12} {use:3} {seed:4} {seconds:7.2f} {rounds:6} {moved:6} "
                    f"{sliced:6} {before:4} -> {after:<2} {ratio:8.3f}",
                    *["MISSED"] * bool(miss),
                    flush=True,
                )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
