"""The difference between two versions of a policy."""

import difflib
import random

import pytest

from flowtap.client import difference


def applied(old, lines):
    old, new, at = old.splitlines(), [], 0
    for line in lines:
        if line[0] == "@":
            first, count = map(int, line.split()[1][1:].split(","))
            start = first - bool(count)
            new, at = new + old[at:start], start
            continue
        if line[0] != "+":
            assert old[at] == line[1:]
            at += 1
        if line[0] != "-":
            new.append(line[1:])
    return new + old[at:]


@pytest.mark.parametrize("steps", [0, 40, 10**6])
def test_it_leads_from_the_old_text_to_the_new(monkeypatch, steps):
    monkeypatch.setattr(difference, "_STEPS", steps)
    chance = random.Random(steps)
    for _ in range(200):
        old, new = (
            "".join(chance.choices("abc\n\n\n", k=chance.randrange(60))) for _ in "ab"
        )
        assert applied(old, difference.unified(old, new)) == new.splitlines()


def test_a_long_policy_shows_only_what_changed():
    old = "".join(f"fact({number})\n\n" for number in range(20_000))
    new = old.replace("(7)", "(-7)").replace("(19000)", "(-1)")
    changed = {line for line in difference.unified(old, new) if line[0] in "+-"}
    assert changed - {"+", "-"} == {
        "-fact(7)",
        "+fact(-7)",
        "-fact(19000)",
        "+fact(-1)",
    }


def test_lines_that_all_repeat_are_not_searched(monkeypatch):
    monkeypatch.delattr(difflib.SequenceMatcher, "find_longest_match")
    old = "".join(f"{number % 150}\n" for number in range(50_000))
    assert applied(old, difference.unified(old, old[::-1])) == old[::-1].splitlines()
