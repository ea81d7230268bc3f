"""Compare ftc's engine with pyDatalog and clingo, by processor time.

Every measurement runs in a process of its own, and covers the way from facts in
Python lists to the answer in a Python set. Exits with 1 if a target is missed.
"""

import argparse
import functools
import hashlib
import json
import random
import resource
import subprocess
import sys
import time

from tests.bench.figures import FEWEST_ROUNDS, Figure, compare, interleave

RULES = [
    ("web(P)", ['tag(P, "web")', "port(P, _, _)"]),
    ("exempt(P)", ["member(P, G)", "trusted(G)"]),
    ("reached(P)", ['tag(P, "public")']),
    ("reached(Q)", ["reached(P)", "calls(P, Q)"]),
    ("sensor(H, M)", ['tag(M, "monitor")', "port(M, _, H)"]),
    (
        "tap(P, M)",
        ["web(P)", "reached(P)", "not exempt(P)", "port(P, _, H)", "sensor(H, M)"],
    ),
]
ORDERS = 4
USUAL = 10_000


def cloud(ports):
    """50 ports a host, one of them its monitor; each port calls two others."""
    chance = random.Random(ports)
    ids = [f"{chance.getrandbits(128):032x}" for _ in range(ports)]
    tables = {name: [] for name in ("port", "tag", "member", "calls")}
    for number, port in enumerate(ids):
        tables["port"].append((port, f"net{number % 97}", f"host{number // 50}"))
        role = chance.choice(["web", "web", "db"]) if number % 50 else "monitor"
        tables["tag"].append((port, role))
        if chance.random() < 0.02:
            tables["tag"].append((port, "public"))
        tables["member"].append((port, f"group{chance.randrange(20)}"))
        tables["calls"] += [(port, other) for other in chance.sample(ids, 2)]
    tables["trusted"] = [("group0",), ("group1",)]
    return tables


def program(order):
    """Order 0 is as written, 1 is reversed, and the others are shuffled."""
    lines = []
    for head, written in RULES:
        body = written[::-1] if order == 1 else list(written)
        if order > 1:
            random.Random(order).shuffle(body)
        lines.append(f"{head} :- {', '.join(body)}.")
    return "\n".join(lines)


def with_ftc(order):
    from ftc import policy
    from ftc.engine.evaluation import Model

    policy.from_text("")  # Builds the parser, as importing does for the others.

    def solve(tables):
        checked = policy.from_text(program(order))
        return Model(checked, tables).rows(checked.find("tap"))

    return solve


def with_clingo(order):
    import clingo

    def solve(tables):
        # As text, which clingo takes faster than symbols through its backend.
        facts = "".join(
            name + '("' + '","'.join(row) + '").'
            for name, rows in tables.items()
            for row in rows
        )
        control = clingo.Control()
        control.add("base", [], facts + program(order))
        control.ground([("base", [])])
        atoms = control.symbolic_atoms.by_signature("tap", 2)
        return {tuple(a.string for a in atom.symbol.arguments) for atom in atoms}

    return solve


def with_pydatalog(_):
    from pyDatalog import pyDatalog

    def solve(tables):
        for name, rows in tables.items():
            for row in rows:
                pyDatalog.assert_fact(name, *row)
        # It runs a body from left to right, so it gets the order that suits it.
        pyDatalog.load(
            "exempt(P) <= member(P, G) & trusted(G)\n"
            "web(P) <= tag(P, 'web') & port(P, N, H)\n"
            "reached(P) <= tag(P, 'public')\n"
            "reached(Q) <= reached(P) & calls(P, Q)\n"
            "sensor(H, M) <= port(M, N, H) & tag(M, 'monitor')\n"
            "tap(P, M) <= reached(P) & web(P) & ~exempt(P) & port(P, N, H)"
            " & sensor(H, M)\n"
        )
        return set(pyDatalog.ask("tap(P, M)").answers)

    return solve


ENGINES = {"ftc": with_ftc, "clingo": with_clingo, "pyDatalog": with_pydatalog}


def measure_here(engine, ports, order):
    solve, tables = ENGINES[engine](order), cloud(ports)
    start = time.process_time()
    rows = solve(tables)
    return {
        "seconds": time.process_time() - start,
        "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "rows": len(rows),
        "digest": hashlib.sha256(repr(sorted(rows)).encode()).hexdigest(),
    }


def measure(engine, ports, order):
    one = ["--one", engine, str(ports), str(order)]
    return json.loads(
        subprocess.check_output([sys.executable, "-m", __spec__.name, *one])
    )


def fairest_order(engine):
    """Of the rules' bodies: the worst for ftc, and the best for the others."""
    orders = range(1 if engine == "pyDatalog" else ORDERS)
    choose = max if engine == "ftc" else min
    return choose(orders, key=lambda order: measure(engine, USUAL, order)["seconds"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    if one := parser.parse_args().one:
        print(json.dumps(measure_here(one[0], int(one[1]), int(one[2]))))
        return 0

    orders, large = {engine: fairest_order(engine) for engine in ENGINES}, "ten times"
    runs = {engine: (engine, USUAL, order) for engine, order in orders.items()}
    runs[large] = "ftc", 10 * USUAL, orders["ftc"]
    variants = {name: functools.partial(measure, *run) for name, run in runs.items()}
    found = interleave(variants, FEWEST_ROUNDS)
    answers = {digest for engine in ENGINES for digest in found["digest"][engine]}
    seconds, name = found["seconds"], f"{USUAL:,} ports"
    figures = [
        Figure("different answers", "", [len(answers)], most=1, is_count=True),
        compare(name, "s", seconds, "pyDatalog", "ftc", most=1 / 50),
        compare(name, "s", seconds, "clingo", "ftc", most=1),
        compare(f"{large} the ports", "s", seconds, "ftc", large, most=25),
        Figure(f"peak memory, {name}", "MB", found["megabytes"]["ftc"]),
        Figure(f"peak memory, {large}", "MB", found["megabytes"][large], most=400),
    ]
    print(*figures, sep="\n")
    return any(figure.verdict == "missed" for figure in figures)


if __name__ == "__main__":
    sys.exit(main())
