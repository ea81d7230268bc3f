"""``flowtap-edge plan``, against a table that is really built."""

import random

import numpy as np
import pytest

from flowtap.edge import main, tcam


def test_the_rates_are_those_of_a_simulated_table():
    width, lines, each, dice = 64, 3000, 4, random.Random(5)
    plan = tcam.plan(lines * each, 1, lines, width, 4)

    def chunk():
        return sum({1 << dice.randrange(width) for _ in range(plan.hashes)})

    chunks = np.array([[chunk() for _ in range(each)] for _ in range(lines)], "u8")
    zeros = ~np.bitwise_or.reduce(chunks, axis=1)
    matches = (chunks[:, :1] & zeros) == 0
    assert plan.wrong_lines == pytest.approx(matches.sum(axis=1).mean() - 1, rel=0.1)
    first_is_wrong = matches.argmax(axis=1) != np.arange(lines)
    assert plan.first_match_wrong == pytest.approx(first_is_wrong.mean(), rel=0.1)
    strays = [np.any(zeros & np.uint64(chunk()) == 0) for _ in range(3000)]
    assert plan.strays_passed == pytest.approx(np.mean(strays), rel=0.1)


def test_at_the_papers_scale_most_packets_go_wrong(capsys):
    assert main.main(["plan"]) == 0
    said = dict(line.split("  ", 1) for line in capsys.readouterr().out.splitlines())
    assert float(said["One line matches wrongly, by the paper"].strip(" %")) < 0.0004
    assert 80 < float(said["The first match is a wrong line"].strip(" %")) < 95


@pytest.mark.parametrize("addresses", ["1", "65,536", "1e30"])
def test_any_size_has_an_answer(addresses, capsys):
    assert main.main(["plan", "--addresses", addresses]) == 0
    assert ("never misroute" in capsys.readouterr().out) == (addresses != "1e30")


@pytest.mark.parametrize("value", ["0", "1.5", "many", "nan", "1e999999999"])
def test_a_bad_number_is_named(value, capsys):
    with pytest.raises(SystemExit):
        main.main(["plan", "--chunk", value])
    assert f"--chunk: '{value}' is not a whole number" in capsys.readouterr().err
