"""Compatibility with Congress 11. The cases are model-written."""

import json
import os
from pathlib import Path

import pytest

from ftc import policy
from ftc.language import builtins

LINES = Path(__file__).with_name("congress_cases.jsonl").read_text().splitlines()
CASES = {case["name"]: case for case in map(json.loads, LINES)}

# Where ftc goes beyond Congress, as docs/reference/policy-language.rst says.
EXTENSIONS = {
    "quirk-underscore-is-a-named-variable": [["differs"], ["same"]],
    "quirk-unsafe-negated-underscore": [[1]],
    "quirk-unsafe-negated-omitted-columns": [],
    "quirk-recursion": [["a", "b"]],
    "quirk-negative-literal": [[-1]],
    "quirk-networks-overlap-is-asymmetric": [["big-small"], ["small-big"]],
    "quirk-comment-at-eof-without-newline": [[1]],
}
# Refused, with these words.
REFUSED = {
    "quirk-builtin-wrong-arity-is-empty": "Congress would read an empty table",
    "quirk-unknown-datasource-table-is-empty": "Congress would read it as empty",
    "quirk-local-arity-shrinks": "has 1 column here, and 2 at",
    "named-column-unknown-table": "its columns are unknown",
}
# Kept, but too surprising to pass without a word.
WARNED = {
    "quirk-prefixed-string-keeps-quote",
    "quirk-adjacent-strings",
    "quirk-short-local-atom-is-padded",
    "quirk-builtin-any-prefix",
    "quirk-hyphen-splits-name",
    "quirk-dot-joins-next-name",
    "unknown-service-is-empty",
    "empty-policy",
}


@pytest.mark.parametrize("name", CASES)
def test_case(ftc, name):
    case = CASES[name]
    result = ftc(
        *("eval", "p.dl", "--query", case.get("query", "out"), "--format", "json"),
        files={"p.dl": case["policy"]},
        facts=case.get("facts"),
    )
    if name in EXTENSIONS:
        assert result.json == EXTENSIONS[name]
    elif name in REFUSED:
        assert (result.status, result.out) == (1, "")
        assert REFUSED[name] in result.err
    elif "error" in case:
        assert (result.status, result.out) == (1, "")
        assert f"[{case['error']}]" in result.err
    else:
        # As text, since Python holds 1 and 1.0 to be equal.
        assert sorted(map(repr, result.json)) == sorted(map(repr, case["rows"]))
        assert ("warning" in result.err) == (name in WARNED)


def test_there_are_42_builtins():
    assert len(builtins.CONGRESS) == 42


def test_library():
    directory = os.environ.get("FLOWTAP_CONGRESS_LIBRARY")
    if not directory:
        pytest.skip("FLOWTAP_CONGRESS_LIBRARY names no copy of Congress's library")
    sources = policy.read_files(sorted(Path(directory).glob("*.yaml")))
    together = policy.from_sources(sources)
    assert len(together.policies) == 11
    assert {w.message.split("'")[1] for w in together.warnings} == {
        "glancev2",
        "cinder",
    }
    for source in sources:
        assert {w.code for w in policy.from_sources([source]).warnings} <= {
            "datasource"
        }
