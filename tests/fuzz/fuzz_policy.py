"""Any text checks or is refused with a place, and then evaluates or is refused."""

import contextlib
import json
from pathlib import Path

import atheris
import fuzzing

with atheris.instrument_imports(include=["ftc"]):
    from ftc import policy
    from ftc.compile import verdict
    from ftc.compile.explain import Explainer
    from ftc.engine.evaluation import Model
    from ftc.engine.limits import Limits
    from ftc.errors import FtcError
    from ftc.language import builtins, schema
    from ftc.language.diagnostics import PolicyError

ROOT = Path(__file__).parents[2]
LIMITS = Limits(seconds=1, rows=2000, characters=1000, rounds=30)
FACTS = {
    table: [(value,) * len(columns) for value in ("a", 1)]
    for table, columns in schema.TABLES.items()
}
YAML = """\
name: a
kind: z3
rules:
  - &r {rule: "p(1)", comment: c}
  - *r
  - rule: >
      q(x) :- p(x),
        not b:t(x)
---
name: b
rules: []
"""
FORMS = """\
insert[p(x) :- q(x); "policy"] delete[p(x) :- q(x)] q(-1.5) t+(1)
execute[flowtap:tap("a", "b", "", "forward", "name = 'x''y'; exclude = tcp")]
n(0) n(y) :- n(x), plus(x, 1, y), lt(y, 5), !q(y)
"""


def target(data):
    text = data.decode(errors="surrogateescape")
    try:
        program = policy.from_text(text)
    except PolicyError as refusal:
        assert refusal.errors
        for error in refusal.errors:
            assert 1 <= error.line <= text.count("\n") + text.count("\r") + 1
            assert error.column >= 1
            assert str(error).count("\n") == 3
        return
    with contextlib.suppress(FtcError):
        model = Model(program, FACTS, LIMITS, keep_history=True)
        model.compute(program.widths)
        verdict.of_model(model, {name: name for name in program.policies})
        explainer = Explainer(model)
        explainer.why_no_tap("nowhere")
        for table, row in list(model.history)[-2:]:
            explainer.why(table, row)


if __name__ == "__main__":
    cases = (ROOT / "tests/unit/ftc/congress_cases.jsonl").read_text().splitlines()
    fuzzing.run(
        target,
        seeds=[
            *(YAML, FORMS),
            *(json.loads(case)["policy"] for case in cases),
            *(path.read_text() for path in (ROOT / "policies").glob("*.dl")),
        ],
        words=[
            *(":-", "not ", "execute[", "insert[", "builtin:", "/*", "*/", "\u201c"),
            *("- rule: ", "---\n", "1e308", '""', ", _"),
            *builtins.ALL,
            *schema.TABLES,
        ],
    )
