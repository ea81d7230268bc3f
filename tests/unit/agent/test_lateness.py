"""Which silence makes a member late, and what the probes for that cost."""

import pytest

from flowtap_agent.compile.features.member_probes import Check
from flowtap_agent.compile.members import Team
from flowtap_agent.health import lateness


class Wire:
    """The member "m" is in use, and "s" is its spare. A check's actions name it."""

    def __init__(self, *teams):
        teams = teams or [Team(frozenset("ms"), frozenset("m"))]
        self.judge = lateness.Lateness(0.4)
        checks = {id: Check(1, (id,)) for team in teams for id in team.members}
        self.judge.watch(teams, checks)
        self.next_round()

    def next_round(self, seconds=0.1):
        self.out = {id: frame for frame, (id,) in self.judge.next_round(seconds)}

    def run(self, answers, others="s", seconds=0.1):
        """After each round, L if "m" is late."""
        verdicts = ""
        for answer in answers:
            for id, frame in self.out.items():
                if id in others or (id, answer) == ("m", "+"):
                    self.judge.answered(frame)
            self.next_round(seconds)
            verdicts += "L" if "m" in self.judge.late else "."
        return verdicts


def test_a_member_is_late_after_three_misses_and_back_at_its_first_answer():
    assert Wire().run("+-+-+----+") == ".......LL."


def test_silence_counts_only_while_a_teammate_answers():
    assert "L" not in Wire().run("-" * 20, others="")
    strangers = Team(frozenset("xy"), frozenset("x"))
    wire = Wire(Team(frozenset("ms"), frozenset("m")), strangers)
    assert "L" not in wire.run("-" * 20, others="xy")


def test_a_teammates_answer_to_an_old_probe_proves_nothing():
    wire = Wire()
    wire.run("-")
    old = wire.out["s"]
    wire.next_round()
    for _ in range(10):
        wire.judge.answered(old)
        wire.next_round()
    assert not wire.judge.late


def test_a_round_in_which_we_stood_still_does_not_count():
    wire = Wire()
    assert "L" not in wire.run("-" * 20, seconds=0.2)
    assert wire.run("--") == ".L"


def test_a_member_whose_answers_lag_is_not_late():
    wire, queue = Wire(), []
    for _ in range(50):
        queue.append(wire.out["m"])
        if len(queue) > 2:
            wire.judge.answered(queue.pop(0))
        assert wire.run("-") == "."


def test_a_member_that_has_paused_gets_more_time_until_it_is_steady():
    wire = Wire()
    assert wire.run("----+" * 3) == "..LL." + "....." * 2
    assert wire.run("-" * 9) == "........L"
    wire.run("+" * lateness.STEADY)
    assert wire.run("---") == "..L"


def test_a_spare_is_probed_only_while_the_member_is_silent():
    wire = Wire()
    for answer, probed in (("+", "m"), ("-", "ms"), ("-", "ms"), ("+", "m")):
        wire.run(answer)
        assert wire.out.keys() == set(probed)


def test_a_spare_that_is_silent_too_is_late_too():
    wire = Wire(Team(frozenset("mst"), frozenset("m")))
    wire.run("----", others="t")
    assert wire.judge.late == {"m", "s"}


def test_a_member_that_leaves_its_team_is_forgotten():
    wire = Wire()
    assert wire.run("---").endswith("L")
    wire.judge.watch((), {})
    assert not wire.judge.late and not wire.judge.next_round(0.1)


@pytest.mark.parametrize("count", [2, 16, 200])
def test_the_probes_of_many_members_are_bounded(count):
    ids = frozenset(map(str, range(count)))
    wire = Wire(Team(ids, ids))
    assert len(wire.out) / wire.judge.interval == pytest.approx(10 * min(count, 16))


@pytest.mark.parametrize(("option", "seconds"), [(0.05, 0.1), (0.4, 0.1), (2, 0.5)])
def test_the_rounds_follow_member_probe_interval(option, seconds):
    assert lateness.Lateness(option).interval == seconds
