"""The engine against two others: clingo, and pyDatalog."""

import itertools
import random

import clingo
import pytest

from ftc import policy
from ftc.engine import proof
from ftc.engine.calls import Calls
from ftc.engine.evaluation import Model
from ftc.engine.limits import LimitMeter, Limits
from ftc.language import builtins
from ftc.language.program import Atom, needs, variables
from ftc.language.syntax import ANYTHING, Variable
from tests.unit.ftc.samples import POLICIES, SHOP

FACTS = SHOP | {
    "kubernetes:pods": [
        ("u1", "shop", "a", "n1", "None"),
        ("u2", "x", "b", "n1", "None"),
    ],
    "kubernetes:pod_labels": [("u1", "app", "web"), ("u2", "app", "web")],
    "kubernetes:endpoints": [("default", "kubernetes", "10.9.0.1", 6443, "tcp")],
}

pytestmark = pytest.mark.slow

CONSTANTS = ["0", "1", "2", "3", "-1"]
TESTS = {"lt": "<", "lteq": "<=", "gt": ">", "gteq": ">=", "equal": "="}
SUMS = {"plus": "+", "minus": "-", "mul": "*"}


def random_program(chance):
    """The same stratified program, in our syntax and in clingo's."""
    width = {f"t{n}": chance.choice([0, 1, 1, 2, 2, 2, 3]) for n in range(7)}
    level = {table: chance.randrange(3) for table in width}

    def atom(table, choices):
        terms = [chance.choice(choices) for _ in range(width[table])]
        return (f"{table}({', '.join(terms)})" if terms else table), terms

    ours, theirs = [], []
    for table in width:
        for _ in range(chance.randrange(1 + 4 * width[table] ** 2 + 1)):
            ours.append(atom(table, CONSTANTS)[0] + " .")
            theirs.append(ours[-1])
    for _ in range(chance.randrange(3, 12)):
        head = chance.choice(list(width))
        body, bound = [], []
        for _ in range(chance.randint(1, 4)):
            table = chance.choice([t for t in width if level[t] <= level[head]])
            text, terms = atom(table, [*"XYZWXYZ_", chance.choice(CONSTANTS)])
            body.append((text, text))
            bound += [term for term in terms if term.isalpha()]
        known = [*bound, *bound, chance.choice(CONSTANTS)]
        if chance.random() < 0.3:
            name, (a, b) = chance.choice(list(SUMS)), chance.choices(known, k=2)
            out = chance.choice(["S", "S", *known])
            body.append((f"{name}({a}, {b}, {out})", f"{out} = ({a}){SUMS[name]}({b})"))
            body += [(f"lt({out}, 5)", f"{out} < 5"), (f"gt({out}, -3)", f"{out} > -3")]
            known += [out, out]
        if chance.random() < 0.4:
            name, (a, b) = chance.choice(list(TESTS)), chance.choices(known, k=2)
            sign = chance.choice(["", "not "])
            body.append((f"{sign}{name}({a}, {b})", f"{sign}{a} {TESTS[name]} {b}"))
        lower = [t for t in width if level[t] < level[head]]
        for table in chance.sample(lower, min(len(lower), chance.randrange(3))):
            body.append(("not " + atom(table, [*known, "_"])[0],) * 2)
        chance.shuffle(body)
        text = atom(head, known)[0]
        for side, lines in enumerate((ours, theirs)):
            lines.append(f"{text} :- {', '.join(pair[side] for pair in body)} .")
    return "\n".join(ours), "\n".join(theirs)


def by_clingo(text):
    control = clingo.Control(["--warn=none"])
    control.add("base", [], text)
    control.ground([("base", [])])
    with control.solve(yield_=True) as models:
        symbols = next(iter(models)).symbols(atoms=True)
        return {(s.name, tuple(a.number for a in s.arguments)) for s in symbols}


@pytest.mark.parametrize("first_seed", (0, 250))
def test_random_programs_give_clingos_rows_and_have_proofs(first_seed):
    derived = 0
    for seed in range(first_seed, first_seed + 250):
        ours, theirs = random_program(random.Random(seed))
        program = policy.from_text(ours)
        model = Model(program, {}, keep_history=True)
        found = {(t.name, row) for t in program.widths for row in model.rows([t])}
        assert found == by_clingo(theirs), f"seed {seed}:\n{ours}"
        for table, row in itertools.islice(reversed(model.history), 3):
            attempt = proof.prove(model, table, row)
            assert len(attempt.held) == len(attempt.rule.body), f"seed {seed}"
        derived += len(model.history)
    assert derived > 500


def by_pydatalog(program, tables):
    """Joins, negation and recursion are pyDatalog's; builtins are ours, as facts."""
    from pyDatalog import pyDatalog

    pyDatalog.clear()
    names = {}

    def name(table, width):
        if (table, width) not in names:
            names[table, width] = f"p{len(names)}"
            # It refuses a table without rows, and one without columns.
            pyDatalog.assert_fact(names[table, width], "unused", *[""] * width)
        return names[table, width]

    fresh = (f"F{n}" for n in itertools.count())

    def write(table, terms):
        written = [
            (next(fresh) if t == ANYTHING else f"V{t.name}")
            if isinstance(t, Variable)
            else repr(t)
            for t in terms
        ]
        return f"{name(table, len(terms))}({', '.join(['0', *written])})"

    given = {t: FACTS[t.name] for t in program.widths if not t.policy}
    given |= {t: [row for row, _ in rows] for t, rows in program.facts.items()}
    for table, rows in given.items():
        for row in rows:
            pyDatalog.assert_fact(name(table, len(row)), 0, *row)
    domain = {value for rows in given.values() for row in rows for value in row}
    calls = Calls(LimitMeter(Limits()))

    clauses = []
    for rule in itertools.chain(*program.rules.values()):
        body = []
        # It runs a body from left to right.
        for c in sorted(rule.body, key=lambda c: (c.negated, bool(needs(c)))):
            if isinstance(c, Atom):
                text = write(c.table, c.terms)
            else:
                text = write(c.builtin, c.terms)
                choices = [domain if type(t) is Variable else [t] for t in c.inputs]
                for inputs in itertools.product(*choices):
                    if (outputs := calls.function(c.builtin)(inputs)) is not None:
                        width = sum(builtins.ALL[c.builtin][:2])
                        pyDatalog.assert_fact(
                            name(c.builtin, width), 0, *inputs, *outputs
                        )
            if c.negated:
                helper = write(c.span, tuple(variables(c.terms)))
                clauses.append(f"{helper} <= {text}")
                text = f"~{helper}"
            body.append(text)
        clauses.append(
            f"{write(rule.head.table, rule.head.terms)} <= {' & '.join(body)}"
        )
    pyDatalog.load("\n".join(clauses))
    for table in tables:
        terms = [Variable(str(n)) for n in range(program.widths[table])]
        answer = pyDatalog.ask(write(table, terms))
        yield set(answer.answers) if answer else set()


@pytest.mark.parametrize("path", sorted(POLICIES.glob("*.dl")), ids=lambda p: p.stem)
def test_examples_give_pydatalogs_rows(path):
    program = policy.from_sources(policy.read_files([path]), admin=True)
    model, tables = Model(program, FACTS), list(program.rules)
    assert model.rows(table for table in tables if table.is_action)
    assert list(by_pydatalog(program, tables)) == [model.rows([t]) for t in tables]
